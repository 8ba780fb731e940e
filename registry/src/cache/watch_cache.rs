//! One scope, kept up to date for one reader: list, then watch, and list again when in doubt.

use std::sync::Arc;

use fleet_link::retry;
use fleet_model::RecordChange;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::audit::{Audit, audit};
use crate::error::Error;
use crate::etcd::watch::{Batch, Watch, WatchEvent};
use crate::kinds::cluster::ClusterRecord;
use crate::kinds::text::TextRecord;
use crate::records::Records;
use crate::registry::Registry;
use crate::schema::kind::Kind;
use crate::scope::{Pass, Scope};

pub struct WatchCache {
    registry: Registry,
    scope: Scope,
    records: Records,
    state: State,
    alarm: Option<Instant>,
    waker: Arc<Notify>,
}

/// Why [`WatchCache::advance`] has returned.
#[derive(Debug, PartialEq, Eq)]
pub enum CacheUpdate {
    /// Everything has been read again, so anything may have changed.
    Listed,
    /// The watch has brought these changes.
    Changed(Vec<RecordChange>),
    /// A resync has found that the watch has lost nothing.
    Audited,
    /// The alarm has rung, or the waker has been notified.
    Woken,
}

enum State {
    /// The next advance lists at once.
    Unlisted,
    /// The next advance pauses, and then lists.
    Failed,
    Watching(Box<Watching>),
}

struct Watching {
    watch: Watch,
    list_at: Option<Instant>,
    audit_at: Option<Instant>,
    /// The audit that is under way, if one is. It ends when this is dropped.
    audit: JoinSet<Audit>,
}

async fn until(time: Option<Instant>) {
    match time {
        Some(time) => sleep_until(time).await,
        None => std::future::pending().await,
    }
}

impl Registry {
    /// Nothing is read until the cache is first advanced.
    pub fn watch_cache(&self, scope: Scope) -> WatchCache {
        WatchCache {
            registry: self.clone(),
            scope,
            records: Records::default(),
            state: State::Unlisted,
            alarm: None,
            waker: Arc::default(),
        }
    }
}

impl WatchCache {
    /// The records are whole and current only after an advance that succeeded.
    pub fn records(&mut self) -> &mut Records {
        &mut self.records
    }

    /// Makes the next advance pause, and then read everything again.
    pub fn distrust(&mut self) {
        self.state = State::Failed;
    }

    /// Has everything read again by then, for a caller that must judge on fresh records.
    pub fn list_again_by(&mut self, deadline: std::time::Instant) {
        let deadline = Instant::from_std(deadline);
        if let State::Watching(watching) = &mut self.state {
            watching.list_at = Some(watching.list_at.map_or(deadline, |due| due.min(deadline)));
        }
    }

    /// Makes an advance return at that time, even if nothing has changed.
    pub fn set_alarm(&mut self, at: Option<std::time::Instant>) {
        self.alarm = at.map(Instant::from_std);
    }

    /// Lets another task make an advance return, even if nothing has changed.
    pub fn waker(&self) -> Arc<Notify> {
        self.waker.clone()
    }

    /// Waits for changes, and takes in all that have arrived. After an error, call it again.
    pub async fn advance(&mut self) -> Result<CacheUpdate, Error> {
        // If this call is dropped halfway, the records may be half updated, so the next one lists.
        let state = std::mem::replace(&mut self.state, State::Unlisted);
        let outcome = match state {
            State::Unlisted => self.list().await,
            State::Failed => {
                retry::pause().await;
                self.list().await
            }
            State::Watching(watching) => self.follow(watching).await,
        };
        if outcome.is_err() {
            self.state = State::Failed;
        }
        outcome
    }

    async fn list(&mut self) -> Result<CacheUpdate, Error> {
        self.records.keep_only::<TextRecord>();
        self.records = self.registry.read_again(&self.scope, &self.records).await?;
        self.start_watch().await?;
        Ok(CacheUpdate::Listed)
    }

    async fn start_watch(&mut self) -> Result<(), Error> {
        let watch = self.registry.watch(&self.scope.watched(), self.records.revision).await?;
        let mut watching = Watching { watch, list_at: None, audit_at: None, audit: JoinSet::new() };
        // The whole cluster takes seconds to list and to plan again, and nothing is scheduled
        // meanwhile. So that scope is audited in the background instead.
        if matches!(self.scope, Scope::Everything) {
            watching.audit_at = Some(self.registry.next_resync());
        } else {
            watching.list_at = Some(self.registry.next_resync());
        }
        self.state = State::Watching(Box::new(watching));
        Ok(())
    }

    async fn follow(&mut self, mut watching: Box<Watching>) -> Result<CacheUpdate, Error> {
        let update = loop {
            let batch = tokio::select! {
                batch = watching.watch.next() => batch?,
                () = until(watching.list_at) => return self.list().await,
                () = until(watching.audit_at) => {
                    watching.audit_at = None;
                    let Records { revision, digest, .. } = self.records;
                    watching.audit.spawn(audit(self.registry.clone(), revision, digest));
                    continue;
                }
                Some(verdict) = watching.audit.join_next() => {
                    return self.after_audit(verdict.unwrap_or(Audit::Failed)).await;
                }
                () = self.waker.notified() => break CacheUpdate::Woken,
                () = until(self.alarm) => {
                    self.alarm = None;
                    break CacheUpdate::Woken;
                }
            };
            if batch.events().any(|event| self.calls_for_listing(&event)) {
                return self.list().await;
            }
            let changes = self.apply(&batch);
            if !changes.is_empty() {
                self.registry
                    .fetch_references(&self.scope, &mut self.records, Pass::Watched)
                    .await?;
                if !self.scope.lists_texts() {
                    self.records.drop_unused_texts();
                }
                break CacheUpdate::Changed(changes);
            }
        };
        self.state = State::Watching(watching);
        Ok(update)
    }

    async fn after_audit(&mut self, verdict: Audit) -> Result<CacheUpdate, Error> {
        if verdict == Audit::Failed {
            return self.list().await;
        }
        // The audit was of the past. If the watch has died since, a new one brings what it missed.
        self.start_watch().await?;
        Ok(CacheUpdate::Audited)
    }

    fn calls_for_listing(&self, event: &WatchEvent) -> bool {
        // An agent's watches are not in step with each other, and a deletion stops a workload. So
        // the agent acts on a fresh listing, which is of one moment.
        let may_stop_a_unit = matches!(self.scope, Scope::Agent { .. }) && event.record.is_none();
        // The cluster's own record changes when all the others may have, as in a restore.
        may_stop_a_unit || event.path == ClusterRecord::FOLDER
    }

    fn apply(&mut self, batch: &Batch) -> Vec<RecordChange> {
        let mut changes = Vec::new();
        for event in batch.events() {
            self.records.revision = self.records.revision.max(event.revision);
            if self.scope.keeps(event.path) {
                self.records.apply(event.path, event.record, Some(&mut changes));
            }
        }
        changes
    }
}
