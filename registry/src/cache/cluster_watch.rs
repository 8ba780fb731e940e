//! The engine's view of the shared cache: all records, and every change to them.

use std::sync::{Arc, PoisonError};

use fleet_link::retry;
use fleet_model::RecordChange;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use super::contents::Backlog;
use super::generation::Generation;
use super::shared::SharedCache;
use crate::clock::until;
use crate::error::Error;
use crate::kinds::cluster::ClusterRecord;
use crate::records::Records;
use crate::schema::ids::Singleton;

/// Its records stand still between two advances, while the shared cache goes on.
pub struct ClusterWatch {
    cache: SharedCache,
    records: Records,
    feed: Option<Feed>,
    is_distrusted: bool,
    catch_up_at: Option<Instant>,
    alarm: Option<Instant>,
    waker: Arc<Notify>,
}

/// Why [`ClusterWatch::advance`] has returned.
#[derive(Debug, PartialEq, Eq)]
pub enum ClusterUpdate {
    /// The records are current, and anything may have changed.
    Listed,
    /// The records are current, after these changes.
    CaughtUp(Vec<RecordChange>),
    /// The watch has brought these changes.
    Changed(Vec<RecordChange>),
    /// A resync has found that the watch has lost nothing.
    Audited,
    /// The alarm has rung, or the waker has been notified.
    Woken,
}

impl ClusterUpdate {
    /// Whether the records have just been shown to have every write that etcd has acknowledged.
    pub fn is_current(&self) -> bool {
        matches!(self, Self::Listed | Self::CaughtUp(_))
    }

    /// Whether the records have just been checked against etcd. A controller then looks at all of
    /// them, which makes up for anything that it has missed or failed to store.
    pub fn is_resync(&self) -> bool {
        self.is_current() || *self == Self::Audited
    }
}

/// A hold on one generation.
struct Feed {
    generation: Arc<Generation>,
    backlog: Arc<Backlog>,
    revision: watch::Receiver<i64>,
    audits: watch::Receiver<()>,
}

impl Feed {
    fn open(generation: Arc<Generation>) -> Self {
        let backlog = generation.contents().open_backlog();
        let mut audits = generation.audits.clone();
        audits.mark_unchanged();
        Self { backlog, revision: generation.revision.clone(), audits, generation }
    }

    /// Brings the records up to date, and gives the changes. Both are taken under one lock.
    fn update(&self, records: &mut Records) -> Vec<RecordChange> {
        let mut outdated = Records::default();
        // Freeing what the cache has replaced takes time, so that is done after the lock has gone.
        outdated.replace_with(records);
        let contents = self.generation.contents();
        records.replace_with(&contents.records);
        std::mem::take(&mut *self.backlog.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl SharedCache {
    /// Nothing is read until the watch is first advanced.
    pub fn watch_cluster(&self) -> ClusterWatch {
        ClusterWatch {
            cache: self.clone(),
            records: Records::default(),
            feed: None,
            is_distrusted: false,
            catch_up_at: None,
            alarm: None,
            waker: Arc::default(),
        }
    }
}

impl ClusterWatch {
    /// The records are whole and current only after an advance that succeeded.
    pub fn records(&mut self) -> &mut Records {
        &mut self.records
    }

    /// Makes the next advance pause, and then catch up with etcd.
    pub fn distrust(&mut self) {
        self.is_distrusted = true;
    }

    /// Has the records catch up with etcd by then, for a caller that must judge on fresh ones.
    pub fn catch_up_by(&mut self, deadline: std::time::Instant) {
        let deadline = Instant::from_std(deadline);
        self.catch_up_at = Some(self.catch_up_at.map_or(deadline, |due| due.min(deadline)));
    }

    /// Makes an advance return at that time, even if nothing has changed.
    pub fn set_alarm(&mut self, at: Option<std::time::Instant>) {
        self.alarm = at.map(Instant::from_std);
    }

    /// Lets another task make an advance return, even if nothing has changed.
    pub fn waker(&self) -> Arc<Notify> {
        self.waker.clone()
    }

    /// Waits for changes, and takes in all that have arrived. After an error, call it again. If the
    /// call is dropped, no change is lost.
    pub async fn advance(&mut self) -> Result<ClusterUpdate, Error> {
        let outcome = self.next_update().await;
        self.is_distrusted = outcome.is_err();
        outcome
    }

    async fn next_update(&mut self) -> Result<ClusterUpdate, Error> {
        if self.is_distrusted {
            retry::pause().await;
            return self.catch_up().await;
        }
        let is_due = self.catch_up_at.is_some_and(|at| at <= Instant::now());
        let Some(feed) = self.feed.as_mut().filter(|_| !is_due) else {
            return self.catch_up().await;
        };
        tokio::select! {
            changed = feed.revision.changed() => match changed {
                Ok(()) => self.take_changes(ClusterUpdate::Changed),
                Err(_generation_has_ended) => self.catch_up().await,
            },
            Ok(()) = feed.audits.changed() => Ok(ClusterUpdate::Audited),
            () = until(self.catch_up_at) => self.catch_up().await,
            () = self.waker.notified() => Ok(ClusterUpdate::Woken),
            () = until(self.alarm) => {
                self.alarm = None;
                Ok(ClusterUpdate::Woken)
            }
        }
    }

    async fn catch_up(&mut self) -> Result<ClusterUpdate, Error> {
        if self.feed.take_if(|feed| feed.generation.has_ended()).is_some() {
            // The old records go first, so that they never sit in memory beside a new listing.
            self.records.clear_tables();
        }
        let generation = self.cache.whole_generation().await?;
        self.catch_up_at = None;
        if self.feed.as_ref().is_some_and(|feed| Arc::ptr_eq(&feed.generation, &generation)) {
            return self.take_changes(ClusterUpdate::CaughtUp);
        }
        self.feed = Some(Feed::open(generation));
        self.take_changes(|_| ClusterUpdate::Listed)
    }

    fn take_changes(
        &mut self,
        as_update: fn(Vec<RecordChange>) -> ClusterUpdate,
    ) -> Result<ClusterUpdate, Error> {
        let header_revision = |it: &Records| it.table::<ClusterRecord>().written_at(&Singleton);
        let header_before = header_revision(&self.records);
        let changes = self.feed.as_ref().map(|feed| feed.update(&mut self.records));
        // The changes are not passed on after an error, so the next advance must start afresh.
        self.records.check_usable().inspect_err(|_| self.feed = None)?;

        // The cluster's own record changes when all the others may have, as in a restore.
        let update = match changes {
            Some(changes) if header_revision(&self.records) == header_before => as_update(changes),
            _ => ClusterUpdate::Listed,
        };
        self.forget_specs_of_destroyed_units(&update);
        Ok(update)
    }

    fn forget_specs_of_destroyed_units(&mut self, update: &ClusterUpdate) {
        let mut specs = std::mem::take(&mut self.records.specs);
        match update {
            ClusterUpdate::Changed(changes) | ClusterUpdate::CaughtUp(changes) => {
                for change in changes {
                    if let RecordChange::Unit(name) | RecordChange::Assignment(name) = change
                        && !self.records.has_unit(name)
                    {
                        specs.remove(name);
                    }
                }
            }
            _ => specs.retain(|name, _| self.records.has_unit(name)),
        }
        self.records.specs = specs;
    }
}
