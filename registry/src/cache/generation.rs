//! The contents of the shared cache, for as long as one watch lasts.
//!
//! A generation starts empty, with a watch on all of the cluster's keys. Records get into it in two
//! ways: the watch brings every change, and a reader lists whatever else it needs. So a question
//! about one unit never waits for a listing of the whole cluster.
//!
//! The two cannot disagree. A listing is made at a revision that the watch has reached, and it skips
//! the keys that the watch has brought. Any other key has not changed since the generation began.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use etcd_client::KeyValue;
use tokio::sync::broadcast;
use tokio::time::{Instant, interval, sleep_until};

use crate::error::Error;
use crate::etcd::list::ListOptions;
use crate::etcd::watch::{Batch, Watch};
use crate::kinds::status::StatusRecord;
use crate::records::Records;
use crate::registry::Registry;
use crate::schema::ids::UnitOnMachine;
use crate::schema::key::Selection;
use crate::schema::kind::Kind;
use crate::scope::{Pass, Scope};

/// A generation ends after this long at most, which limits the harm of a lost event.
const LONGEST_LIFE: Duration = Duration::from_secs(60);
/// It also ends when nobody has used it for this long, so that an idle daemon holds nothing.
const LONGEST_IDLE: Duration = Duration::from_secs(5);
/// A subscriber that falls further behind than this takes it that anything may have changed.
const BATCHES_BUFFERED: usize = 32;

pub(super) struct Generation {
    registry: Registry,
    contents: Mutex<Contents>,
    /// The task that follows the watch holds the sender, so the channel closes when that ends.
    batches: broadcast::WeakSender<Arc<Batch>>,
    /// Held while the whole cluster is listed, so that readers who come together list it once.
    listing_everything: tokio::sync::Mutex<()>,
}

struct Contents {
    records: Records,
    /// Ranges of which `records` has every key.
    listed: Vec<Selection>,
    /// Other keys whose state is known, even if that state is that they do not exist.
    known: HashSet<String>,
    last_used: Instant,
}

impl Contents {
    fn knows(&self, selection: &Selection) -> bool {
        let is_known = matches!(selection, Selection::One(key) if self.known.contains(key.path()));
        is_known || self.listed.iter().any(|listed| listed.covers(selection))
    }

    fn unknown(&self, selections: &[Selection]) -> Vec<Selection> {
        selections.iter().filter(|selection| !self.knows(selection)).cloned().collect()
    }

    /// Copies out a scope's records. If they refer to some that are not known, it gives those.
    fn copy(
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
            // Sharing this large and busy table would soon force the cache to copy all of it.
            if named_units.is_none() || *selection != all_statuses {
                copy.copy_selected(&self.records, selection);
            }
        }
        if let Some(units) = named_units {
            copy.edit::<StatusRecord>(|statuses| {
                let source = self.records.table::<StatusRecord>();
                for unit in units {
                    for (machine, entry) in source.of_unit(unit) {
                        statuses.entries.insert(UnitOnMachine::new(unit, machine), entry.clone());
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

impl Generation {
    /// Opens the watch, and starts the task that follows it. That task keeps the generation alive.
    pub async fn start(registry: &Registry) -> Result<Arc<Self>, Error> {
        let (watch, revision) = registry.watch_all_from_now().await?;
        let mut records = Records::default();
        records.revision = revision;
        let contents = Contents {
            records,
            listed: Vec::new(),
            known: HashSet::new(),
            last_used: Instant::now(),
        };
        let batches = broadcast::Sender::new(BATCHES_BUFFERED);
        let generation = Arc::new(Self {
            registry: registry.clone(),
            contents: Mutex::new(contents),
            batches: batches.downgrade(),
            listing_everything: tokio::sync::Mutex::default(),
        });
        tokio::spawn(generation.clone().follow(watch, batches));
        Ok(generation)
    }

    /// The revision up to which the watch has brought every change.
    pub fn revision(&self) -> i64 {
        self.contents().records.revision
    }

    /// Gives each later batch once it has been applied. It is `None` if the generation has ended.
    pub fn subscribe(&self) -> Option<broadcast::Receiver<Arc<Batch>>> {
        Some(self.batches.upgrade()?.subscribe())
    }

    /// The scope's records, listing first what is not known yet. `selections` are the scope's.
    pub async fn view(
        &self,
        scope: &Scope,
        selections: &[Selection],
        pass: Pass,
    ) -> Result<Records, Error> {
        if pass == Pass::First {
            let _turn = match scope {
                Scope::Everything => Some(self.listing_everything.lock().await),
                _ => None,
            };
            let unknown = self.contents().unknown(selections);
            self.load(unknown).await?;
        }
        loop {
            let copy = {
                let mut contents = self.contents();
                contents.last_used = Instant::now();
                contents.copy(scope, selections, pass)
            };
            match copy {
                Ok(records) => return Ok(records),
                Err(unknown) => self.load(unknown).await?,
            }
        }
    }

    async fn load(&self, selections: Vec<Selection>) -> Result<(), Error> {
        let options = ListOptions { revision: Some(self.revision()), keys_only: false };
        let insert_unless_known = |path: &str, kv: &KeyValue| {
            let mut contents = self.contents();
            if !contents.known.contains(path) {
                contents.records.insert(path, kv.into());
            }
        };
        self.registry.list_with(options, &selections, insert_unless_known).await?;
        let mut contents = self.contents();
        for selection in selections {
            match selection {
                Selection::One(key) => {
                    contents.known.insert(key.path().to_owned());
                }
                range => contents.listed.push(range),
            }
        }
        Ok(())
    }

    async fn follow(self: Arc<Self>, mut watch: Watch, batches: broadcast::Sender<Arc<Batch>>) {
        let end = self.registry.next_resync().min(Instant::now() + LONGEST_LIFE);
        let mut idle_checks = interval(LONGEST_IDLE);
        loop {
            let batch = tokio::select! {
                batch = watch.next() => batch,
                () = sleep_until(end) => return,
                _ = idle_checks.tick() => {
                    let has_readers = Arc::strong_count(&self) > 1;
                    if !has_readers && self.contents().last_used.elapsed() >= LONGEST_IDLE {
                        return;
                    }
                    continue;
                }
            };
            let batch = match batch {
                Ok(batch) => batch,
                // The next reader starts a new generation, and is told if that fails.
                Err(error) => return tracing::debug!("the shared cache starts again: {error}"),
            };
            self.apply(&batch);
            // This fails only if nobody is subscribed.
            batches.send(Arc::new(batch)).ok();
        }
    }

    fn apply(&self, batch: &Batch) {
        let mut contents = self.contents();
        for event in batch.events() {
            contents.records.apply(event.path, event.record, None);
            contents.records.revision = contents.records.revision.max(event.revision);
            contents.known.insert(event.path.to_owned());
        }
    }

    fn contents(&self) -> MutexGuard<'_, Contents> {
        self.contents.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
