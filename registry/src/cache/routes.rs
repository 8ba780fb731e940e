//! Handing each event of the shared watch to the few readers that it concerns.
//!
//! A control host has a stream for each of thousands of workers. So an event is looked up by its
//! path, and costs nothing for the readers of other paths.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use fleet_model::{Machine, UnitSpec};
use tokio::sync::mpsc;

use crate::etcd::watch::{Batch, WatchEvent};
use crate::schema::key::Selection;

/// A reader that falls further behind than this loses its route, and lists again.
const BATCHES_BUFFERED: usize = 64;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct RouteId(u64);

/// Which of the readers that follow its path an event is for.
pub(super) enum Audience {
    Everyone,
    /// The event changes a global, and these are its versions before and after.
    SelectedBy(Vec<Arc<UnitSpec>>),
}

impl Audience {
    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::SelectedBy(ours), Self::SelectedBy(theirs)) => {
                Self::SelectedBy([ours, theirs].concat())
            }
            _ => Self::Everyone,
        }
    }

    fn includes(&self, route: &Route) -> bool {
        match (self, &route.machine) {
            (Self::SelectedBy(specs), Some(machine)) => {
                specs.iter().any(|spec| machine.is_selected_by(spec))
            }
            _ => true,
        }
    }
}

struct Route {
    paths: Vec<String>,
    /// If this is set, the reader hears only of the globals that select it.
    machine: Option<Machine>,
    /// The revision of the reader's listing, once it has made that.
    listed_at: Option<i64>,
    batches: mpsc::Sender<Batch>,
}

#[derive(Default)]
pub(super) struct Routes {
    last_id: RouteId,
    routes: HashMap<RouteId, Route>,
    /// The routes that follow each key or folder.
    by_path: HashMap<String, BTreeSet<RouteId>>,
    collected: HashMap<RouteId, Batch>,
}

impl Routes {
    /// The answer is `None` unless each selection is one key or one folder.
    pub fn add(&mut self, selections: &[Selection]) -> Option<(RouteId, mpsc::Receiver<Batch>)> {
        let paths: Vec<_> = selections.iter().map(path_of).collect::<Option<_>>()?;
        self.last_id.0 += 1;
        let id = self.last_id;
        for path in &paths {
            self.by_path.entry(path.clone()).or_default().insert(id);
        }
        let (batches, receiver) = mpsc::channel(BATCHES_BUFFERED);
        self.routes.insert(id, Route { paths, machine: None, listed_at: None, batches });
        Some((id, receiver))
    }

    pub fn count(&self) -> usize {
        self.routes.len()
    }

    pub fn narrow_to(&mut self, id: RouteId, machine: Machine) {
        if let Some(route) = self.routes.get_mut(&id) {
            route.machine = Some(machine);
        }
    }

    pub fn note_listing(&mut self, id: RouteId, revision: i64) {
        if let Some(route) = self.routes.get_mut(&id) {
            route.listed_at = Some(revision);
        }
    }

    /// Ends the routes whose readers have listed after that revision, or are still listing.
    pub fn keep_listed_by(&mut self, revision: i64) {
        let is_later = |route: &Route| route.listed_at.is_none_or(|at| at > revision);
        let later = self.routes.iter().filter(|(_, route)| is_later(route));
        for id in Vec::from_iter(later.map(|(id, _)| *id)) {
            self.remove(id);
        }
    }

    pub fn remove(&mut self, id: RouteId) {
        let Some(route) = self.routes.remove(&id) else { return };
        for path in route.paths {
            let Some(ids) = self.by_path.get_mut(&path) else { continue };
            ids.remove(&id);
            if ids.is_empty() {
                self.by_path.remove(&path);
            }
        }
    }

    /// Ends every route, so that its reader lists again.
    pub fn clear(&mut self) {
        *self = Self { last_id: self.last_id, ..Self::default() };
    }

    /// Sets an event of `batch` aside for each reader that it concerns.
    pub fn collect(&mut self, batch: &Batch, event: &WatchEvent, audience: &Audience) {
        let followers = paths_that_cover(event.path).filter_map(|path| self.by_path.get(path));
        for id in followers.flatten() {
            if self.routes.get(id).is_some_and(|route| audience.includes(route)) {
                self.collected.entry(*id).or_insert_with(|| batch.empty_like()).push(event);
            }
        }
    }

    /// Sends each reader what has been set aside for it, as one batch.
    pub fn deliver(&mut self) {
        for (id, batch) in std::mem::take(&mut self.collected) {
            let route = self.routes.get(&id);
            if route.is_some_and(|route| route.batches.try_send(batch).is_err()) {
                self.remove(id);
            }
        }
    }
}

fn path_of(selection: &Selection) -> Option<String> {
    match selection {
        Selection::One(key) => Some(key.path().to_owned()),
        Selection::Under(folder) if !folder.is_empty() => Some(folder.clone()),
        Selection::Under(_) | Selection::Before(_) => None,
    }
}

/// The folders that a path is in, and then the path itself.
fn paths_that_cover(path: &str) -> impl Iterator<Item = &str> {
    path.match_indices('/').map(|(slash, _)| &path[..=slash]).chain([path])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_looked_up_under_each_of_its_folders() {
        let found: Vec<_> = paths_that_cover("assignment/m1/a.service").collect();
        assert_eq!(found, ["assignment/", "assignment/m1/", "assignment/m1/a.service"]);
    }

    #[test]
    fn a_route_that_is_removed_leaves_nothing_and_its_reader_is_told() {
        let mut routes = Routes::default();
        let selections = [Selection::folder("global/"), Selection::folder("cluster")];
        let (id, receiver) = routes.add(&selections).unwrap();
        assert_eq!(routes.by_path.len(), 2);
        routes.remove(id);
        assert!(routes.by_path.is_empty() && receiver.is_closed());
    }

    #[test]
    fn only_readers_whose_listings_are_within_the_checked_history_keep_their_routes() {
        let mut routes = Routes::default();
        let receivers = [Some(6), Some(7), Some(8), None].map(|listed_at| {
            let (id, receiver) = routes.add(&[Selection::folder("global/")]).unwrap();
            if let Some(revision) = listed_at {
                routes.note_listing(id, revision);
            }
            receiver
        });
        routes.keep_listed_by(7);
        assert_eq!(receivers.map(|it| it.is_closed()), [false, false, true, true]);
    }
}
