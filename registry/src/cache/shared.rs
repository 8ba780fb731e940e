//! One watch cache for all of a daemon's readers.
//!
//! However many clients list or follow, the daemon holds one watch on etcd and one copy of each
//! record. An answer is never older than the question: each reader first asks etcd for its current
//! revision, and uses the cache only once that has caught up. So a client sees its own writes, even
//! those made through another daemon, and a daemon that is cut off from etcd says so.

use std::sync::{Arc, Weak};
use std::time::Duration;

use fleet_link::retry;
use tokio::sync::broadcast::{Receiver, error::RecvError};
use tokio::sync::{Mutex, watch};
use tokio::time::timeout;

use super::generation::Generation;
use crate::error::Error;
use crate::etcd::watch::Batch;
use crate::records::Records;
use crate::registry::Registry;
use crate::schema::key::Selection;
use crate::scope::{Pass, Scope};

/// A reader waits this long for the cache, and then reads etcd itself. The cache may never catch up,
/// because writes by other users of the same etcd raise its revision too.
const CATCH_UP_LIMIT: Duration = Duration::from_millis(10);

/// It holds nothing until it is first used, and lets go again when it is idle. Clones share it.
#[derive(Clone)]
pub struct SharedCache {
    registry: Registry,
    current: watch::Sender<Weak<Generation>>,
    /// Held while a generation starts, so that readers who come together start only one.
    starting: Arc<Mutex<()>>,
}

/// A reader's hold on a generation.
struct Attachment {
    generation: Arc<Generation>,
    batches: Receiver<Arc<Batch>>,
    /// `Watched` once the generation has listed the reader's scope.
    pass: Pass,
}

impl Attachment {
    fn to(generation: Arc<Generation>) -> Option<Self> {
        Some(Self { batches: generation.subscribe()?, generation, pass: Pass::First })
    }

    /// Whether the generation reaches the revision soon enough.
    async fn catches_up_with(&mut self, revision: i64) -> bool {
        let catch_up = async {
            while self.generation.revision() < revision {
                if matches!(self.batches.recv().await, Err(RecvError::Closed)) {
                    return false;
                }
            }
            true
        };
        timeout(CATCH_UP_LIMIT, catch_up).await.unwrap_or(false)
    }
}

impl SharedCache {
    pub fn new(registry: Registry) -> Self {
        Self { registry, current: watch::Sender::default(), starting: Arc::default() }
    }

    /// The scope's records, with every write that etcd had acknowledged before this call.
    pub async fn view(&self, scope: &Scope) -> Result<Records, Error> {
        self.read_current(scope, &scope.selections(), &mut None).await
    }

    /// Follows a scope. Nothing is read until [`Subscription::next`] is called.
    pub fn subscribe(&self, scope: Scope) -> Subscription {
        Subscription {
            cache: self.clone(),
            selections: scope.selections(),
            watched: scope.watched(),
            scope,
            attachment: None,
            records: Records::default(),
            has_started: false,
        }
    }

    /// Reads from the cache if that is current, and otherwise from etcd. It leaves in `attachment`
    /// the generation whose batches will tell of later changes, unless no watch can be opened.
    async fn read_current(
        &self,
        scope: &Scope,
        selections: &[Selection],
        attachment: &mut Option<Attachment>,
    ) -> Result<Records, Error> {
        let cached_revision = self.current.borrow().upgrade().map(|current| current.revision());
        let revision = self.registry.current_revision().await?;
        if cached_revision.is_some_and(|cached| cached > revision) {
            // etcd has gone back in time, so the cache holds records that no longer exist.
            self.retire();
        }
        *attachment = self.attach().await;
        if let Some(attached) = attachment
            && attached.catches_up_with(revision).await
        {
            if let Some(records) = self.read_cached(attached, scope, selections).await? {
                return Ok(records);
            }
            *attachment = None;
        }
        self.registry.read(scope).await
    }

    /// The answer is `None` if etcd will not list for this generation, as after a compaction.
    async fn read_cached(
        &self,
        attached: &mut Attachment,
        scope: &Scope,
        selections: &[Selection],
    ) -> Result<Option<Records>, Error> {
        match attached.generation.view(scope, selections, attached.pass).await {
            Ok(records) => {
                attached.pass = Pass::Watched;
                records.check_usable()?;
                Ok(Some(records))
            }
            Err(Error::Refused(why)) => {
                tracing::debug!("the shared cache starts again: {why}");
                self.retire();
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    async fn attach(&self) -> Option<Attachment> {
        let _turn = self.starting.lock().await;
        let current = self.current.borrow().upgrade();
        if let Some(attachment) = current.and_then(Attachment::to) {
            return Some(attachment);
        }
        match Generation::start(&self.registry).await {
            Ok(generation) => {
                self.current.send_replace(Arc::downgrade(&generation));
                Attachment::to(generation)
            }
            // An account may lack the right to watch everything. Reading etcd will show any real fault.
            Err(error) => {
                tracing::debug!("the shared cache cannot start: {error}");
                None
            }
        }
    }

    /// Makes the next reader start a new generation.
    fn retire(&self) {
        self.current.send_replace(Weak::new());
    }
}

/// One scope of a [`SharedCache`], followed through its changes.
pub struct Subscription {
    cache: SharedCache,
    scope: Scope,
    selections: Vec<Selection>,
    watched: Vec<Selection>,
    attachment: Option<Attachment>,
    records: Records,
    has_started: bool,
}

impl Subscription {
    /// Gives the current records at the first call. Each later call waits until they may have
    /// changed. Changes that come close together are seen as one, and time never goes back.
    pub async fn next(&mut self) -> Result<&mut Records, Error> {
        // While these tables are shared, each change to them would make the cache copy them.
        self.records.clear_tables();
        let mut records = match self.read_next_change().await? {
            Some(records) => records,
            None => {
                self.cache.read_current(&self.scope, &self.selections, &mut self.attachment).await?
            }
        };
        self.has_started = true;
        // Parsed options are kept from one answer to the next, for the units that still exist.
        let mut specs = std::mem::take(&mut self.records.specs);
        specs.retain(|name, _| records.has_unit(name));
        records.specs = specs;
        self.records = records;
        Ok(&mut self.records)
    }

    /// The records that [`Self::next`] last gave.
    pub fn records(&mut self) -> &mut Records {
        &mut self.records
    }

    /// The answer is `None` if there is no generation to follow, or if it has ended.
    async fn read_next_change(&mut self) -> Result<Option<Records>, Error> {
        // If this call is dropped after it has taken a batch, the next one must not wait for another.
        let Some(mut attached) = self.attachment.take() else {
            if self.has_started {
                retry::pause().await;
            }
            return Ok(None);
        };
        loop {
            let has_changed = match attached.batches.recv().await {
                Ok(batch) => self.is_changed_by(&batch),
                Err(RecvError::Lagged(_)) => attached.generation.revision() > self.records.revision,
                Err(RecvError::Closed) => return Ok(None),
            };
            if has_changed {
                break;
            }
        }
        let records = self.cache.read_cached(&mut attached, &self.scope, &self.selections).await?;
        self.attachment = Some(attached);
        Ok(records)
    }

    fn is_changed_by(&self, batch: &Batch) -> bool {
        let mut unseen = batch.events().filter(|event| event.revision > self.records.revision);
        unseen.any(|event| {
            let is_watched = self.watched.iter().any(|watched| watched.contains(event.path));
            is_watched && self.scope.keeps(event.path)
        })
    }
}
