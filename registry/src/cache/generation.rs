//! The shared cache, for as long as one watch lasts. This is the side that readers use.
//!
//! A generation starts empty, with a watch on all of the cluster's keys. `follower.rs` keeps it up to
//! date, and ends it when it is not needed or cannot be trusted. The next reader starts another.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use etcd_client::KeyValue;
use fleet_model::Machine;
use tokio::sync::{Notify, broadcast, mpsc, watch};
use tokio::time::{Instant, timeout};

use super::contents::Contents;
use super::routes::RouteId;
use crate::error::Error;
use crate::etcd::list::ListOptions;
use crate::etcd::watch::Batch;
use crate::kinds::text::TextRecord;
use crate::records::Records;
use crate::registry::Registry;
use crate::schema::key::Selection;
use crate::schema::kind::Kind;
use crate::scope::{Pass, Scope};

/// A subscriber that falls further behind than this takes it that anything may have changed.
const BATCHES_BUFFERED: usize = 32;
/// A reader gives up on a watch that is behind and has brought nothing for this long. It may never
/// catch up, because writes by other users of the same etcd raise its revision too.
const PATIENCE: Duration = Duration::from_millis(10);
/// The more records it would have to list instead, the longer it waits.
const PATIENCE_PER_RECORD: Duration = Duration::from_micros(2);

pub(super) struct Generation {
    pub registry: Registry,
    contents: Mutex<Contents>,
    pub last_used: watch::Sender<Instant>,
    /// The revision up to which the watch has brought every change. The follower holds the senders
    /// of this channel and of the next two, so they close when the generation ends.
    pub revision: watch::Receiver<i64>,
    /// It changes whenever an audit has been passed.
    pub audits: watch::Receiver<()>,
    batches: broadcast::WeakSender<Arc<Batch>>,
    /// Tells the follower to end.
    pub retirement: Notify,
    /// Held while the whole cluster is listed, so that readers who come together list it once.
    listing_everything: tokio::sync::Mutex<()>,
}

/// The sending ends of a generation's channels. It has ended once they are dropped.
pub(super) struct Senders {
    pub revision: watch::Sender<i64>,
    pub audits: watch::Sender<()>,
    pub batches: broadcast::Sender<Arc<Batch>>,
}

impl Generation {
    pub fn new(registry: &Registry, first_revision: i64) -> (Arc<Self>, Senders) {
        let mut contents = Contents::default();
        contents.records.revision = first_revision;
        let revision = watch::Sender::new(first_revision);
        let audits = watch::Sender::new(());
        let batches = broadcast::Sender::new(BATCHES_BUFFERED);
        let generation = Arc::new(Self {
            registry: registry.clone(),
            contents: Mutex::new(contents),
            last_used: watch::Sender::new(Instant::now()),
            revision: revision.subscribe(),
            audits: audits.subscribe(),
            batches: batches.downgrade(),
            retirement: Notify::new(),
            listing_everything: tokio::sync::Mutex::default(),
        });
        (generation, Senders { revision, audits, batches })
    }

    pub fn revision(&self) -> i64 {
        *self.revision.borrow()
    }

    pub fn has_ended(&self) -> bool {
        self.revision.has_changed().is_err()
    }

    pub fn is_listing_everything(&self) -> bool {
        self.listing_everything.try_lock().is_err()
    }

    /// Whether the watch reaches the revision sooner than it would be worth listing the selections.
    pub async fn catches_up_with(&self, revision: i64, selections: &[Selection]) -> bool {
        let mut reached = self.revision.clone();
        if *reached.borrow_and_update() >= revision {
            return true;
        }
        let patience = self.patience_for(selections);
        while let Ok(Ok(())) = timeout(patience, reached.changed()).await {
            if *reached.borrow_and_update() >= revision {
                return true;
            }
        }
        false
    }

    /// While etcd is busy its watches are slow too, and a listing would make that worse.
    fn patience_for(&self, selections: &[Selection]) -> Duration {
        let for_size = PATIENCE_PER_RECORD * self.count_records(selections);
        PATIENCE + for_size + self.registry.etcd.pause_for_load()
    }

    /// About how many of the selected records it holds.
    pub fn count_records(&self, selections: &[Selection]) -> u32 {
        let contents = self.contents();
        let count: usize = selections.iter().map(|it| contents.records.count_selected(it)).sum();
        count.try_into().unwrap_or(u32::MAX)
    }

    /// Gives each later batch once it has been applied. It is `None` if the generation has ended.
    pub fn subscribe(&self) -> Option<broadcast::Receiver<Arc<Batch>>> {
        Some(self.batches.upgrade()?.subscribe())
    }

    /// Gives the later events of these keys and folders. It is `None` if the generation has ended.
    pub fn route(self: &Arc<Self>, selections: &[Selection]) -> Option<RoutedWatch> {
        let (id, batches) = self.contents().routes.add(selections)?;
        let watch = RoutedWatch { generation: self.clone(), id, batches };
        (!self.has_ended()).then_some(watch)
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
        self.last_used.send_replace(Instant::now());
        loop {
            let copy = self.contents().copy(scope, selections, pass);
            match copy {
                Ok(records) => return Ok(records),
                Err(unknown) => self.load(unknown).await?,
            }
        }
    }

    async fn load(&self, selections: Vec<Selection>) -> Result<(), Error> {
        let revision = self.contents().records.revision;
        let options = ListOptions { revision: Some(revision), keys_only: false };
        let insert = |path: &str, kv: &KeyValue| self.contents().insert_listed(path, kv.into());
        self.registry.list_with(options, &selections, insert).await?;
        let mut contents = self.contents();
        for selection in selections {
            contents.mark_listed(selection);
        }
        Ok(())
    }

    pub fn contents(&self) -> MutexGuard<'_, Contents> {
        self.contents.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// One reader's share of a generation's watch.
pub(super) struct RoutedWatch {
    generation: Arc<Generation>,
    id: RouteId,
    batches: mpsc::Receiver<Batch>,
}

impl RoutedWatch {
    /// Waits for events, and gives all that have arrived. After `None`, the reader must list again.
    pub async fn next(&mut self) -> Option<Batch> {
        let mut batch = self.batches.recv().await?;
        while let Ok(later) = self.batches.try_recv() {
            batch.append(later);
        }
        Some(batch)
    }

    /// How many readers share the watch.
    pub fn count_readers(&self) -> usize {
        self.generation.contents().routes.count()
    }

    /// Notes the revision of the reader's listing.
    pub fn note_listing(&self, revision: i64) {
        self.generation.contents().routes.note_listing(self.id, revision);
    }

    /// Leaves out the changes to globals that do not select the machine.
    pub fn narrow_to(&self, machine: Machine) {
        self.generation.contents().routes.narrow_to(self.id, machine);
    }

    /// The texts that the shared cache has. A text never changes, so their age does not matter.
    pub fn texts(&self) -> Records {
        let mut texts = Records::default();
        texts.copy_selected(&self.generation.contents().records, &TextRecord::all());
        texts
    }
}

impl Drop for RoutedWatch {
    fn drop(&mut self) {
        self.generation.contents().routes.remove(self.id);
    }
}
