//! One small scope, kept up to date for one reader: list, then watch, and list again when in doubt.

use fleet_link::retry;
use fleet_model::{Machine, RecordChange};
use tokio::time::{Instant, sleep_until};

use super::generation::RoutedWatch;
use super::shared::SharedCache;
use crate::clock::until;
use crate::error::{Error, WatchEnd};
use crate::etcd::watch::{Batch, Watch, WatchEvent};
use crate::kinds::cluster::ClusterRecord;
use crate::kinds::machine_settings::SettingsRecord;
use crate::kinds::staged::StagedRecord;
use crate::kinds::text::TextRecord;
use crate::records::Records;
use crate::registry::Registry;
use crate::schema::key::folder_of;
use crate::schema::kind::Kind;
use crate::scope::{Pass, Scope};

/// A shared watch is audited, so its readers need to list again less often than one that is alone.
/// However many they are, only about this many do in one `resync_interval`.
const LISTINGS_PER_INTERVAL: usize = 100;

/// Where a watch cache gets its listings and its events.
#[derive(Clone)]
pub struct WatchSource {
    pub(crate) registry: Registry,
    shared: Option<SharedCache>,
}

impl WatchSource {
    /// Each cache opens a watch of its own on etcd.
    pub fn own(registry: Registry) -> Self {
        Self { registry, shared: None }
    }

    /// All caches take their events from the shared cache's one watch.
    pub fn shared(registry: Registry, cache: SharedCache) -> Self {
        Self { registry, shared: Some(cache) }
    }

    /// Nothing is read until the cache is first advanced.
    pub(crate) fn watch_cache(&self, scope: Scope) -> WatchCache {
        WatchCache {
            registry: self.registry.clone(),
            shared: self.shared.clone(),
            scope,
            records: Records::default(),
            state: State::Unlisted,
            alarm: None,
        }
    }
}

pub struct WatchCache {
    registry: Registry,
    shared: Option<SharedCache>,
    scope: Scope,
    records: Records,
    state: State,
    alarm: Option<Instant>,
}

/// Why [`WatchCache::advance`] has returned.
#[derive(Debug, PartialEq, Eq)]
pub enum CacheUpdate {
    /// Everything has been read again, so anything may have changed.
    Listed,
    /// The watch has brought these changes.
    Changed(Vec<RecordChange>),
    /// The alarm has rung.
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
    events: Events,
    /// A shared watch may bring events that the listing has already.
    listed_revision: i64,
    list_at: Instant,
    /// Whether the watch leaves out the globals that are meant for other machines.
    is_narrowed: bool,
}

/// Where a cache's events come from.
enum Events {
    Own(Box<Watch>),
    Shared(RoutedWatch),
}

impl Events {
    /// The answer is `None` if a shared watch can no longer be relied on.
    async fn next(&mut self) -> Result<Option<Batch>, Error> {
        match self {
            Self::Own(watch) => watch.next().await.map(Some),
            Self::Shared(watch) => Ok(watch.next().await),
        }
    }
}

impl Registry {
    /// Nothing is read until the cache is first advanced.
    pub fn watch_cache(&self, scope: Scope) -> WatchCache {
        WatchSource::own(self.clone()).watch_cache(scope)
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

    /// Makes an advance return at that time, even if nothing has changed.
    pub fn set_alarm(&mut self, at: Option<std::time::Instant>) {
        self.alarm = at.map(Instant::from_std);
    }

    /// Spares a shared watch's reader the changes to globals that do not select the machine, until
    /// the next listing. Its records of those globals grow stale meanwhile.
    pub(crate) fn narrow_to(&mut self, machine: Machine) {
        // A staged version may select a machine that the global's own record does not.
        let has_staged = self.records.table::<StagedRecord>().all_ids().next().is_some();
        if let State::Watching(watching) = &mut self.state
            && let Events::Shared(watch) = &watching.events
            && !(has_staged || watching.is_narrowed)
        {
            watch.narrow_to(machine);
            watching.is_narrowed = true;
        }
    }

    /// Waits for changes, and takes in all that have arrived. After an error, call it again.
    pub async fn advance(&mut self) -> Result<CacheUpdate, Error> {
        // If this call is dropped halfway, the records may be half updated, so the next one lists.
        let state = std::mem::replace(&mut self.state, State::Unlisted);
        let outcome = match state {
            State::Unlisted => self.list().await,
            State::Failed => self.pause_and_list().await,
            State::Watching(watching) => self.follow(watching).await,
        };
        if outcome.is_err() {
            self.state = State::Failed;
        }
        outcome
    }

    async fn pause_and_list(&mut self) -> Result<CacheUpdate, Error> {
        retry::pause().await;
        self.list().await
    }

    async fn list(&mut self) -> Result<CacheUpdate, Error> {
        let events = match self.shared.clone() {
            Some(shared) => self.list_and_share_watch(&shared).await?,
            None => self.list_and_watch().await?,
        };
        let intervals = match &events {
            Events::Own(_) => 1,
            Events::Shared(watch) => watch.count_readers().div_ceil(LISTINGS_PER_INTERVAL),
        };
        let intervals = intervals.try_into().unwrap_or(u32::MAX).max(1);
        self.state = State::Watching(Box::new(Watching {
            events,
            listed_revision: self.records.revision,
            list_at: retry::next_resync(self.registry.resync_interval.saturating_mul(intervals)),
            is_narrowed: false,
        }));
        Ok(CacheUpdate::Listed)
    }

    async fn list_and_watch(&mut self) -> Result<Events, Error> {
        self.records = self.registry.read_again(&self.scope, &self.records).await?;
        let watch = self.registry.watch(&self.scope.watched(), self.records.revision).await?;
        Ok(Events::Own(Box::new(watch)))
    }

    /// The shared watch keeps no history, so it is joined before the listing is made.
    async fn list_and_share_watch(&mut self, shared: &SharedCache) -> Result<Events, Error> {
        let watch = shared.generation().await?.route(&self.scope.watched());
        let watch = watch.ok_or(Error::WatchEnded(WatchEnd::Closed))?;
        self.records.copy_selected(&watch.texts(), &TextRecord::all());
        self.records = self.registry.read_again(&self.scope, &self.records).await?;
        watch.note_listing(self.records.revision);
        Ok(Events::Shared(watch))
    }

    async fn follow(&mut self, mut watching: Box<Watching>) -> Result<CacheUpdate, Error> {
        loop {
            let batch = tokio::select! {
                batch = watching.events.next() => batch?,
                () = sleep_until(watching.list_at) => return self.list().await,
                () = until(self.alarm) => {
                    self.alarm = None;
                    self.state = State::Watching(watching);
                    return Ok(CacheUpdate::Woken);
                }
            };
            let Some(batch) = batch else { return self.pause_and_list().await };
            let unseen = || batch.events().filter(|it| it.revision > watching.listed_revision);
            if unseen().any(|event| self.calls_for_listing(&event, &watching)) {
                return self.list().await;
            }
            let changes = self.apply(unseen());
            if changes.is_empty() {
                continue;
            }
            if let Events::Shared(watch) = &watching.events {
                self.records.inherit_texts(&watch.texts());
            }
            self.registry.fetch_references(&self.scope, &mut self.records, Pass::Watched).await?;
            self.records.drop_unused_texts();
            self.state = State::Watching(watching);
            return Ok(CacheUpdate::Changed(changes));
        }
    }

    fn calls_for_listing(&self, event: &WatchEvent, watching: &Watching) -> bool {
        // An agent's watches are not in step with each other, and a deletion stops a workload. So
        // the agent acts on a fresh listing, which is of one moment.
        let may_stop_a_unit = matches!(self.scope, Scope::Agent { .. }) && event.record.is_none();
        let may_select_other_globals = watching.is_narrowed
            && [SettingsRecord::FOLDER, StagedRecord::FOLDER].contains(&folder_of(event.path));
        // The cluster's own record changes when all the others may have, as in a restore.
        may_stop_a_unit || may_select_other_globals || event.path == ClusterRecord::FOLDER
    }

    fn apply<'a>(&mut self, events: impl Iterator<Item = WatchEvent<'a>>) -> Vec<RecordChange> {
        let mut changes = Vec::new();
        for event in events {
            self.records.revision = self.records.revision.max(event.revision);
            if self.scope.keeps(event.path) {
                self.records.apply(event.path, event.record, Some(&mut changes));
            }
        }
        changes
    }
}
