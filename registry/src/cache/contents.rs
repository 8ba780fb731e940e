//! What the shared cache holds, and who is told of its changes.
//!
//! Records get in two ways: the watch brings every change, and a reader lists whatever else it needs.
//! So a question about one unit never waits for a listing of the whole cluster.
//!
//! The two cannot disagree. A listing is made at a revision that the watch has reached, and it skips
//! the keys that the watch has brought. Any other key has not changed since the watch began.

use std::collections::HashSet;
use std::iter::repeat_n;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use fleet_model::{RecordChange, UnitName};

use super::routes::{Audience, Routes};
use crate::etcd::watch::{Batch, WatchEvent};
use crate::kinds::global::GlobalRecord;
use crate::kinds::status::StatusRecord;
use crate::records::Records;
use crate::schema::ids::UnitOnMachine;
use crate::schema::key::Selection;
use crate::schema::kind::Kind;
use crate::schema::table::RawRecord;
use crate::scope::{ALL_BUT_EVENTS, Pass, Scope};

/// The changes that an engine has yet to take.
pub(super) type Backlog = Mutex<Vec<RecordChange>>;

#[derive(Default)]
pub(super) struct Contents {
    pub records: Records,
    /// Ranges of which `records` has every key.
    listed: Vec<Selection>,
    /// Other keys whose state is known, even if that state is that they do not exist.
    known: HashSet<String>,
    pub routes: Routes,
    backlogs: Vec<Weak<Backlog>>,
}

impl Contents {
    /// Whether it has the records of `Scope::Everything`.
    pub fn is_whole(&self) -> bool {
        self.listed.contains(&ALL_BUT_EVENTS)
    }

    fn has_listed(&self, path: &str) -> bool {
        self.listed.iter().any(|listed| listed.contains(path))
    }

    fn knows(&self, selection: &Selection) -> bool {
        let is_known = matches!(selection, Selection::One(key) if self.known.contains(key.path()));
        is_known || self.listed.iter().any(|listed| listed.covers(selection))
    }

    pub fn unknown(&self, selections: &[Selection]) -> Vec<Selection> {
        selections.iter().filter(|selection| !self.knows(selection)).cloned().collect()
    }

    /// Takes in a record that has been listed, unless what is here may be newer.
    pub fn insert_listed(&mut self, path: &str, raw: RawRecord) {
        if !self.known.contains(path) && !self.has_listed(path) {
            self.records.insert(path, raw);
        }
    }

    /// Notes that every record of the selection has been taken in.
    pub fn mark_listed(&mut self, selection: Selection) {
        match selection {
            Selection::One(key) => {
                self.known.insert(key.path().to_owned());
            }
            all if all == ALL_BUT_EVENTS => {
                self.listed = vec![ALL_BUT_EVENTS];
                self.known = HashSet::new();
            }
            range => self.listed.push(range),
        }
    }

    /// Collects every later change, for as long as the result is kept.
    pub fn open_backlog(&mut self) -> Arc<Backlog> {
        let backlog = Arc::default();
        self.backlogs.push(Arc::downgrade(&backlog));
        backlog
    }

    /// Takes in what the watch has brought, and passes it on to the routes and the backlogs.
    pub fn apply(&mut self, batch: &Batch) {
        self.backlogs.retain(|backlog| backlog.strong_count() > 0);
        let mut changes = (!self.backlogs.is_empty()).then(Vec::new);
        for event in batch.events() {
            let audience = self.apply_event(&event, changes.as_mut());
            self.routes.collect(batch, &event, &audience);
        }
        self.routes.deliver();

        let copies = repeat_n(changes.unwrap_or_default(), self.backlogs.len());
        for (backlog, changes) in self.backlogs.iter().filter_map(Weak::upgrade).zip(copies) {
            backlog.lock().unwrap_or_else(PoisonError::into_inner).extend(changes);
        }
    }

    fn apply_event(
        &mut self,
        event: &WatchEvent,
        changes: Option<&mut Vec<RecordChange>>,
    ) -> Audience {
        let global = GlobalRecord::id_in(event.path);
        let before = self.audience_of(global.as_ref());
        self.records.apply(event.path, event.record, changes);
        self.records.revision = self.records.revision.max(event.revision);
        if !self.is_whole() {
            self.known.insert(event.path.to_owned());
        }
        before.and(self.audience_of(global.as_ref()))
    }

    /// The machines that a global is for, as it is now. In any doubt that is all of them.
    fn audience_of(&self, global: Option<&UnitName>) -> Audience {
        match global.filter(|_| self.is_whole()).map(|name| self.records.global_spec(name)) {
            Some(Ok(spec)) => Audience::SelectedBy(Vec::from_iter(spec)),
            Some(Err(_)) | None => Audience::Everyone,
        }
    }

    /// Copies out a scope's records. If they refer to some that are not known, it gives those.
    pub fn copy(
        &self,
        scope: &Scope,
        selections: &[Selection],
        pass: Pass,
    ) -> Result<Records, Vec<Selection>> {
        let mut copy = Records::default();
        copy.revision = self.records.revision;
        let all_statuses = StatusRecord::all();
        let named_units = scope.named_units();
        for selection in selections {
            // Only the statuses of the named units belong to such a scope.
            if named_units.is_none() || *selection != all_statuses {
                copy.copy_selected(&self.records, selection);
            }
        }
        if let Some(units) = named_units {
            copy.edit::<StatusRecord>(|statuses| {
                let source = self.records.table::<StatusRecord>();
                for unit in units {
                    for (machine, entry) in source.of_unit(unit) {
                        statuses
                            .entries
                            .insert(UnitOnMachine::new(unit, machine), Arc::clone(entry));
                    }
                }
            });
        }

        let references = scope.missing_references(&copy, pass);
        let references: Vec<_> = references.into_iter().map(Selection::One).collect();
        let unknown = self.unknown(&references);
        if !unknown.is_empty() {
            return Err(unknown);
        }
        for reference in &references {
            copy.copy_selected(&self.records, reference);
        }
        Ok(copy)
    }
}
