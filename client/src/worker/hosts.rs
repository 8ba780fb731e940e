//! Choosing the control host that a worker talks to, and failing over to another.
//!
//! A connection is given up only if it has broken, or if another host has answered first. So a
//! cluster that is merely slow does not make all its workers connect again.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use fleet_link::{Heartbeat, heartbeat_timeout, retry};
use fleet_model::{Rotation, RotationProgress, UnitName};
use fleet_pki::{CONTROL_NAME, Identity, api_url};
use fleet_proto::v1;
use fleet_proto::workers::workers_client::WorkersClient;
use fleet_proto::workers::{Empty, ProbeResponse, Session};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout};
use tonic::transport::Channel;
use tonic::{Response, Status};

use super::error::WorkerError;
use crate::tls::Tls;

/// The longest that a host has for a call that any may answer. It may have to try each of etcd's
/// members meanwhile. After that, its connection counts as broken.
const CALL_TIMEOUT: Duration = Duration::from_secs(15);
/// The same for a call to the current host, which may wait in its queue behind thousands of others.
/// Its connection is kept, because the heartbeats show whether the host is alive.
const QUEUED_CALL_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a call that is not urgent waits for one host before it asks the next too.
pub(super) const DEFAULT_PATIENCE: Duration = Duration::from_secs(2);
/// A worker that has failed over tries the first host of its list again about this often, so that workers do not
/// stay heaped on the hosts that were restarted first.
const RETURN_INTERVAL: Duration = Duration::from_secs(5 * 60);
/// How long connections to the other hosts are kept after the last call that needed them. In a busy
/// cluster the next call will be late too, and new handshakes would make the cluster busier still.
const SPARE_TIME: Duration = Duration::from_secs(20);
/// A machine's first update has all its texts.
const MAX_RESPONSE_BYTES: usize = 1024 * 1024 * 1024;

pub(super) type Stub = WorkersClient<Channel>;

/// The control hosts, as one worker sees them. Clones share the connection.
#[derive(Clone)]
pub struct ControlHosts {
    /// It lists the hosts, in the order to try them. The list is read when it is needed, because
    /// `fleetd join` and a control host that has moved may rewrite it at any time.
    identity: Identity,
    state: Arc<Mutex<State>>,
    switched: Arc<Notify>,
    /// The latest step of a rotation that a control host has told of.
    rotation: watch::Sender<Option<Rotation>>,
}

struct State {
    current: Option<IpAddr>,
    /// The host whose connection broke last. It is tried last, as it may have gone silent.
    broken: Option<IpAddr>,
    /// Besides the current host's, these are spare connections, on which calls have failed or lost to
    /// another host's. They are kept so that a slow or absent etcd costs no handshakes.
    connections: BTreeMap<IpAddr, Stub>,
    /// When a call last went to a host other than the current one.
    spare_used_at: Instant,
    /// When to try the first host of the list again.
    return_at: Instant,
    /// It counts the calls of [`ControlHosts::reconnect`].
    generation: u64,
    /// Whether the machine has asked for any lock, and so needs a permit for its fence.
    has_locks: bool,
    session: KnownSession,
}

/// What the heartbeats have shown of the machine's session.
#[derive(Clone, Copy)]
enum KnownSession {
    /// No heartbeat has been answered yet.
    Unknown,
    Renewed(Session),
    Ended,
}

impl ControlHosts {
    /// It connects on first use.
    pub fn new(identity: Identity) -> Self {
        let state = State {
            current: None,
            broken: None,
            connections: BTreeMap::new(),
            spare_used_at: Instant::now(),
            return_at: Instant::now(),
            generation: 0,
            has_locks: false,
            session: KnownSession::Unknown,
        };
        Self {
            identity,
            state: Arc::new(Mutex::new(state)),
            switched: Arc::default(),
            rotation: watch::Sender::default(),
        }
    }

    /// Asks whether workers may do without etcd, and whether this one is registered.
    pub async fn probe(&self) -> Result<ProbeResponse, WorkerError> {
        self.call_any(DEFAULT_PATIENCE, |mut stub| async move { stub.probe(Empty {}).await }).await
    }

    /// Follows the steps of rotations that the control hosts have taken.
    pub fn rotation(&self) -> watch::Receiver<Option<Rotation>> {
        self.rotation.subscribe()
    }

    /// Takes in a control host's step, unless another has told of a later one.
    pub fn learn_rotation(&self, told: Rotation) {
        self.rotation.send_if_modified(|known| {
            let is_later = known.as_ref().is_none_or(|known| known.position < told.position);
            if is_later {
                *known = Some(told);
            }
            is_later
        });
    }

    pub async fn report_rotation(&self, progress: &RotationProgress) -> Result<(), WorkerError> {
        let call = |mut stub: Stub| async move {
            stub.report_rotation(v1::RotationProgress::from(progress.clone())).await
        };
        self.call_any(DEFAULT_PATIENCE, call).await?;
        Ok(())
    }

    /// Whether some control host has answered, and its connection has not broken since.
    pub fn is_connected(&self) -> bool {
        self.state().current.is_some()
    }

    pub(super) fn note_locks(&self, locks: &BTreeSet<UnitName>) {
        self.state().has_locks = !locks.is_empty();
    }

    /// How long a call about the session waits for one host before it asks the next too.
    ///
    /// A fence's permit runs out meanwhile, long before the session does. A machine without one can
    /// wait longer, which spares a cluster that is only busy the handshakes of all its workers.
    pub(super) fn patience_for_session(&self, ttl: Duration) -> Duration {
        let for_permit = heartbeat_timeout(ttl);
        if self.state().has_locks { for_permit } else { for_permit.max(ttl / 4) }
    }

    /// Gives up every connection and the calls on it, because this host's keys or authorities have
    /// changed.
    pub fn reconnect(&self) {
        let mut state = self.state();
        state.connections.clear();
        state.generation += 1;
        self.switched.notify_waiters();
    }

    /// Makes a call that is safe to repeat. Whenever a host fails or lets `patience` pass, the next
    /// is asked as well. The first to succeed becomes the current host.
    pub(super) async fn call_any<T, F: Future<Output = Result<Response<T>, Status>>>(
        &self,
        patience: Duration,
        call: impl Fn(Stub) -> F,
    ) -> Result<T, WorkerError> {
        let mut untried = self.in_order_to_try()?.into_iter();
        let mut attempts = FuturesUnordered::new();
        let mut failures = BTreeMap::new();
        loop {
            if let Some(address) = untried.next() {
                let answer = self.attempt_or_hang_up(address, &call);
                attempts.push(async move { (address, answer.await) });
            }
            let ended = tokio::select! {
                ended = attempts.next() => ended,
                () = sleep(patience), if untried.len() > 0 => continue,
            };
            match ended {
                Some((address, Ok(answer))) => {
                    self.switch_to(address);
                    return Ok(answer);
                }
                Some((address, Err(error))) => {
                    failures.insert(address, error);
                }
                None => return Err(most_telling(failures)),
            }
        }
    }

    /// Makes a call to the current host alone, and gives it up if another becomes the current one.
    pub(super) async fn call_current<T, F: Future<Output = Result<Response<T>, Status>>>(
        &self,
        call: impl FnOnce(Stub) -> F,
    ) -> Result<T, WorkerError> {
        let address = self.current().await?;
        self.while_current(address, self.attempt(address, call)).await
    }

    /// The current host. If the connection to that has broken, it finds one that answers.
    pub(super) async fn current(&self) -> Result<IpAddr, WorkerError> {
        loop {
            let switched = self.switched.notified();
            if let Some(address) = self.state().current {
                return Ok(address);
            }
            tokio::select! {
                found = self.find_host() => found?,
                () = switched => {}
            }
        }
    }

    /// After a control host's restart, thousands of workers look for a host at once. A heartbeat costs
    /// etcd less than a probe does, and keeps the session from ending while they take turns.
    async fn find_host(&self) -> Result<(), WorkerError> {
        let session = self.state().session;
        match session {
            KnownSession::Renewed(session) => self.heartbeat(session).await.map(drop),
            KnownSession::Unknown | KnownSession::Ended => self.probe().await.map(drop),
        }
    }

    /// Renews the session through any host.
    pub(super) async fn heartbeat(&self, session: Session) -> Result<Heartbeat, WorkerError> {
        let patience = self.patience_for_session(Duration::from_millis(session.ttl_millis));
        let call = |mut stub: Stub| async move { stub.heartbeat(session).await };
        if self.call_any(patience, call).await?.renewed {
            self.state().session = KnownSession::Renewed(session);
            Ok(Heartbeat::Renewed)
        } else {
            self.state().session = KnownSession::Ended;
            Ok(Heartbeat::SessionEnded)
        }
    }

    /// Whether the last heartbeat has found the session ended.
    pub(super) fn has_session_ended(&self) -> bool {
        matches!(self.state().session, KnownSession::Ended)
    }

    /// Runs `work` for as long as the host is the current one.
    pub(super) async fn while_current<T>(
        &self,
        address: IpAddr,
        work: impl Future<Output = Result<T, WorkerError>>,
    ) -> Result<T, WorkerError> {
        let generation = self.state().generation;
        let is_replaced = || {
            let state = self.state();
            state.generation != generation
                || state.current.is_some_and(|current| current != address)
        };
        let replaced = async {
            loop {
                let switched = self.switched.notified();
                if is_replaced() {
                    return;
                }
                switched.await;
            }
        };
        tokio::select! {
            outcome = work => outcome,
            () = replaced => Err(WorkerError::ChangedHosts),
        }
    }

    async fn attempt_or_hang_up<T, F: Future<Output = Result<Response<T>, Status>>>(
        &self,
        address: IpAddr,
        call: impl FnOnce(Stub) -> F,
    ) -> Result<T, WorkerError> {
        timeout(CALL_TIMEOUT, self.attempt(address, call)).await.unwrap_or_else(|_| {
            let error = WorkerError::no_answer(address);
            self.note_failure(&error);
            Err(error)
        })
    }

    /// One call to one host.
    pub(super) async fn attempt<T, F: Future<Output = Result<Response<T>, Status>>>(
        &self,
        address: IpAddr,
        call: impl FnOnce(Stub) -> F,
    ) -> Result<T, WorkerError> {
        let generation = self.state().generation;
        let stub = self.stub(address)?;
        let error = match timeout(QUEUED_CALL_TIMEOUT, call(stub)).await {
            Ok(Ok(response)) => return Ok(response.into_inner()),
            // A key that has just been replaced is refused, which must not pass for a removal.
            _ if self.state().generation != generation => WorkerError::ChangedHosts,
            Ok(Err(status)) => WorkerError::of_call(address, status),
            Err(_) => WorkerError::Busy(address),
        };
        self.note_failure(&error);
        Err(error)
    }

    /// Drops a connection that has broken. The next one reads the certificate again, too.
    pub(super) fn note_failure(&self, error: &WorkerError) {
        if let WorkerError::Unreachable { address, .. } = error {
            let mut state = self.state();
            state.connections.remove(address);
            state.broken = state.current.take_if(|current| current == address).or(state.broken);
        }
    }

    /// Takes in the cluster's list of control hosts. A new list gets a new random order, so that the
    /// workers spread over all of its hosts.
    pub(super) fn learn(&self, listed: BTreeSet<IpAddr>) -> Result<(), WorkerError> {
        let known: BTreeSet<_> = self.identity.controls()?.into_iter().collect();
        if listed.is_empty() || listed == known {
            return Ok(());
        }
        let mut controls = Vec::from_iter(listed);
        fastrand::shuffle(&mut controls);
        self.identity.store_controls(&controls)?;
        self.state().return_at = Instant::now();
        tracing::info!("the control hosts are now {controls:?}");
        Ok(())
    }

    fn in_order_to_try(&self) -> Result<Vec<IpAddr>, WorkerError> {
        let mut addresses = self.identity.controls()?;
        let mut state = self.state();
        let mut first = None;
        if Instant::now() >= state.return_at {
            state.return_at = retry::next_resync(RETURN_INTERVAL);
            first = addresses.first().copied();
        }
        // The sorts are stable, so the last one counts most.
        addresses.sort_by_key(|address| Some(*address) == state.broken);
        addresses.sort_by_key(|address| Some(*address) != state.current);
        addresses.sort_by_key(|address| Some(*address) != first);
        Ok(addresses)
    }

    fn switch_to(&self, address: IpAddr) {
        let mut state = self.state();
        if state.spare_used_at.elapsed() >= SPARE_TIME {
            state.connections.retain(|other, _| *other == address);
        }
        if state.current.replace(address) != Some(address) {
            tracing::debug!("connected to the control host at {address}");
            self.switched.notify_waiters();
        }
    }

    fn stub(&self, address: IpAddr) -> Result<Stub, WorkerError> {
        let mut state = self.state();
        if state.current != Some(address) {
            state.spare_used_at = Instant::now();
        }
        if let Some(stub) = state.connections.get(&address) {
            return Ok(stub.clone());
        }
        // Workers have certificates from the same authority, but none has this name.
        let tls = Tls { server_name: Some(CONTROL_NAME.into()), ..Tls::from(&self.identity) };
        let channel = tls.probing_channel(&api_url(address))?;
        let stub = WorkersClient::new(channel).max_decoding_message_size(MAX_RESPONSE_BYTES);
        state.connections.insert(address, stub.clone());
        Ok(stub)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// One host's refusal says more than an outage at the others, and any answer more than silence.
fn most_telling(failures: BTreeMap<IpAddr, WorkerError>) -> WorkerError {
    let is_silence = |error: &WorkerError| matches!(error, WorkerError::Unreachable { .. });
    let most_telling = failures.into_values().min_by_key(|it| (it.is_outage(), is_silence(it)));
    most_telling.unwrap_or(WorkerError::NoControlHosts)
}
