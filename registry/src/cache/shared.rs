//! One watch cache for all of a daemon's readers.
//!
//! However many clients list or follow, the daemon holds one watch on etcd and one copy of each
//! record. An answer is never older than the question: each reader first asks etcd for its current
//! revision, and uses the cache only once that has caught up. So a client sees its own writes, even
//! those made through another daemon, and a daemon that is cut off from etcd says so.

use std::convert::Infallible;
use std::sync::{Arc, Weak};
use std::time::Duration;

use fleet_link::{Registration, SessionId, retry};
use fleet_model::MachineId;
use tokio::sync::broadcast::Receiver;
use tokio::sync::{Mutex, watch};

use super::follower::start_generation;
use super::generation::Generation;
use crate::error::{Error, WatchEnd};
use crate::etcd::watch::Batch;
use crate::kinds::presence::PresenceRecord;
use crate::records::Records;
use crate::registry::Registry;
use crate::schema::key::Selection;
use crate::scope::{Pass, Scope};

/// It holds nothing until it is first used, and lets go again when it is idle. Clones share it.
#[derive(Clone)]
pub struct SharedCache {
    registry: Registry,
    current: watch::Sender<Weak<Generation>>,
    /// Held while a generation starts, so that readers who come together start only one.
    starting: Arc<Mutex<()>>,
}

/// A reader's hold on a generation.
pub(super) struct Attachment {
    pub generation: Arc<Generation>,
    pub batches: Receiver<Arc<Batch>>,
    /// `Watched` once the generation has listed the reader's scope.
    pass: Pass,
}

impl Attachment {
    fn to(generation: Arc<Generation>) -> Option<Self> {
        Some(Self { batches: generation.subscribe()?, generation, pass: Pass::First })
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

    /// Keeps the whole cluster in the cache, until it is dropped.
    pub async fn keep_whole(&self) -> Infallible {
        loop {
            match self.fill_sessions_first().await {
                Ok(generation) => {
                    let mut audits = generation.audits.clone();
                    while audits.changed().await.is_ok() {}
                }
                // The heartbeat reports an etcd that cannot be reached.
                Err(error) => tracing::debug!("the shared cache cannot be filled: {error}"),
            }
            retry::pause().await;
        }
    }

    /// Until the sessions are in the cache, each of the workers' heartbeats costs etcd a read.
    async fn fill_sessions_first(&self) -> Result<Arc<Generation>, Error> {
        let selections = Scope::Machines.selections();
        self.generation().await?.view(&Scope::Machines, &selections, Pass::First).await?;
        self.whole_generation().await
    }

    /// The machine's registration, if the cache has it and it belongs to this session. The answer may
    /// be a moment old, and `None` says nothing of what etcd has.
    pub fn known_registration(
        &self,
        machine: &MachineId,
        session: SessionId,
        ttl: Duration,
    ) -> Option<Registration> {
        let generation = self.running_generation()?;
        let stored =
            generation.contents().records.table::<PresenceRecord>().entries.get(machine)?.clone();
        let presence = (stored.session == session).then(|| stored.value.clone())?;
        Some(Registration { id: machine.clone(), presence, ttl })
    }

    /// Reads from the cache if that is current, and otherwise from etcd. It leaves in `attachment`
    /// the generation whose batches will tell of later changes, unless no watch can be opened.
    pub(super) async fn read_current(
        &self,
        scope: &Scope,
        selections: &[Selection],
        attachment: &mut Option<Attachment>,
    ) -> Result<Records, Error> {
        let revision = self.revision_to_reach().await?;
        // An account may lack the right to watch everything. Reading etcd will show any real fault.
        let no_watch = |error: &Error| tracing::debug!("the shared cache cannot start: {error}");
        *attachment = self.generation().await.inspect_err(no_watch).ok().and_then(Attachment::to);
        if let Some(attached) = attachment
            && attached.generation.catches_up_with(revision, selections).await
        {
            if let Some(records) = self.read_cached(attached, scope, selections).await? {
                return Ok(records);
            }
            *attachment = None;
        }
        self.registry.read(scope).await
    }

    /// The answer is `None` if etcd will not list for this generation, as after a compaction.
    pub(super) async fn read_cached(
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
                self.retire(&attached.generation);
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    /// A generation that has all records, with every write that etcd had acknowledged before this
    /// call. One that does not catch up is replaced.
    pub(super) async fn whole_generation(&self) -> Result<Arc<Generation>, Error> {
        let selections = Scope::Everything.selections();
        let revision = self.revision_to_reach().await?;
        let mut generation = self.generation().await?;
        if !generation.catches_up_with(revision, &selections).await {
            self.retire(&generation);
            generation = self.generation().await?;
        }
        if !generation.catches_up_with(revision, &selections).await {
            return Err(Error::WatchEnded(WatchEnd::FallenBehind));
        }
        generation.view(&Scope::Everything, &selections, Pass::First).await?;
        Ok(generation)
    }

    /// etcd's revision now.
    async fn revision_to_reach(&self) -> Result<i64, Error> {
        let cached = self.running_generation().map(|it| (it.revision(), it));
        let revision = self.registry.current_revision().await?;
        if let Some((cached_revision, generation)) = cached
            && cached_revision > revision
        {
            // etcd has gone back in time, so the cache holds records that no longer exist.
            self.retire(&generation);
        }
        Ok(revision)
    }

    fn running_generation(&self) -> Option<Arc<Generation>> {
        self.current.borrow().upgrade().filter(|generation| !generation.has_ended())
    }

    /// The generation that is running, or else a new one.
    pub(super) async fn generation(&self) -> Result<Arc<Generation>, Error> {
        let _turn = self.starting.lock().await;
        if let Some(generation) = self.running_generation() {
            return Ok(generation);
        }
        let generation = start_generation(&self.registry).await?;
        self.current.send_replace(Arc::downgrade(&generation));
        Ok(generation)
    }

    /// Ends the generation, so that its readers go on with a new one.
    fn retire(&self, generation: &Arc<Generation>) {
        generation.retirement.notify_one();
        self.current.send_modify(|current| {
            if current.ptr_eq(&Arc::downgrade(generation)) {
                *current = Weak::new();
            }
        });
    }
}
