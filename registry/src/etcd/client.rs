//! Requests to etcd, each with a deadline, that move on to the next member when one fails.
//!
//! etcd-client would balance requests over dead members too. So this keeps one connection, to one
//! member, and replaces it when it fails.

use std::collections::BTreeMap;
use std::iter::repeat_n;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use etcd_client::{Client, ConnectOptions, GetOptions, GetResponse, Txn, TxnResponse};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, sleep};
use tonic::Code;

use super::backpressure::Backpressure;
use super::settings::{EtcdSettings, LONG_ATTEMPT, Login};
use crate::error::{AttemptFailure, Error, EtcdError, NoAnswer, Refusal};
use crate::metrics::METRICS;

pub(super) const MAX_RESPONSE_BYTES: usize = 256 * 1024 * 1024;
const TIMEOUTS_FOR_BUSY_MEMBER: usize = 5;

#[derive(Clone, Default)]
pub(crate) struct Connection {
    /// Each new connection has a higher number, and the number picks its member.
    number: usize,
    /// `None` until it is first used.
    client: Option<Arc<Client>>,
}

impl Connection {
    fn unopened(number: usize) -> Self {
        Self { number, client: None }
    }
}

/// How one attempt at a request has ended.
enum Attempt<T> {
    /// The member has answered, and every other would answer the same.
    Answered(Result<T, Error>),
    Failed {
        connection: usize,
        cause: EtcdError,
    },
}

#[derive(Clone)]
pub(crate) struct EtcdClient {
    pub settings: Arc<EtcdSettings>,
    /// Those of the settings, until the members change.
    endpoints: watch::Sender<Vec<String>>,
    /// A limit on the time that the first attempt at a request is given.
    first_attempt_limit: Duration,
    /// Whether a request stays with a member that is late with it, but is answering others.
    waits_for_busy_member: bool,
    /// Requests wait here for their turn, before their time begins to run.
    turns: Arc<Semaphore>,
    has_queue: bool,
    /// Whether a member that has no leader should refuse requests and end its streams.
    needs_leader: bool,
    backpressure: watch::Sender<Backpressure>,
    /// Its receivers are notified only when a connection is given up.
    connection: watch::Sender<Connection>,
    /// The clients that attempts are using, by the number of their connection. When etcd is slow, many
    /// requests turn to the next member together, and each must not shake hands with it anew.
    in_use: Arc<Mutex<BTreeMap<usize, Weak<Client>>>>,
}

impl EtcdClient {
    pub fn new(settings: EtcdSettings) -> Self {
        Self {
            endpoints: watch::Sender::new(settings.endpoints.clone()),
            settings: Arc::new(settings),
            first_attempt_limit: Duration::MAX,
            waits_for_busy_member: true,
            turns: Arc::new(Semaphore::new(Semaphore::MAX_PERMITS)),
            has_queue: false,
            needs_leader: true,
            backpressure: watch::Sender::default(),
            connection: watch::Sender::default(),
            in_use: Arc::default(),
        }
    }

    /// A client on the same connection that tries the next member after this long at most.
    pub fn impatient(&self, first_attempt_limit: Duration) -> Self {
        // A client with a queue acts for many, who would all turn to the next member together.
        Self { first_attempt_limit, waits_for_busy_member: self.has_queue, ..self.clone() }
    }

    /// A client on the same connection that makes at most so many requests at once, with its clones.
    pub fn limited_to(&self, requests: usize) -> Self {
        Self { turns: Arc::new(Semaphore::new(requests)), has_queue: true, ..self.clone() }
    }

    /// A client with a new connection to the same members, for requests that take this long.
    pub fn with_timeout(&self, request_timeout: Duration) -> Self {
        let endpoints = self.endpoints.borrow().clone();
        Self::new(EtcdSettings {
            endpoints,
            request_timeout,
            ..EtcdSettings::clone(&self.settings)
        })
    }

    pub fn set_endpoints(&self, endpoints: Vec<String>) {
        if !endpoints.is_empty() {
            self.endpoints.send_replace(endpoints);
        }
    }

    /// A client for each member alone, which is answered whatever state that member is in.
    pub fn each_member(&self) -> Vec<Self> {
        let alone = |endpoint: &String| {
            let settings = EtcdSettings {
                endpoints: vec![endpoint.clone()],
                ..EtcdSettings::clone(&self.settings)
            };
            Self { needs_leader: false, ..Self::new(settings) }
        };
        self.endpoints.borrow().iter().map(alone).collect()
    }

    /// The endpoint of a client that has only one, such as those of [`Self::each_member`].
    pub fn only_endpoint(&self) -> String {
        self.endpoint_of(0)
    }

    /// A channel to the member of a client that has only one, for a call that etcd-client lacks.
    pub fn bare_channel(&self) -> std::io::Result<tonic::transport::Channel> {
        self.settings.tls.channel(&self.only_endpoint(), self.settings.dialer.clone())
    }

    /// It is zero unless etcd is busy, and grows with the delay that the last request has met.
    pub fn pause_for_load(&self) -> Duration {
        self.backpressure.borrow().pause(Instant::now())
    }

    /// Waits for a while if etcd is busy. A request that can wait calls this first.
    pub async fn yield_if_busy(&self) {
        let pause = self.pause_for_load();
        if !pause.is_zero() {
            tokio::time::sleep(pause.mul_f64(1.0 - fastrand::f64() / 2.0)).await;
        }
    }

    /// Takes account of a batch of workers' heartbeats that took this long.
    pub fn observe_heartbeats(&self, took: Duration) {
        self.backpressure.send_modify(|load| load.observe_heartbeats(took, Instant::now()));
    }

    /// Waits for a while if heartbeats are late. A large request calls this first.
    pub async fn yield_to_heartbeats(&self) {
        let pause = self.backpressure.borrow().pause_for_heartbeats(Instant::now());
        if !pause.is_zero() {
            tracing::debug!("heartbeats are late, so a large request waits {pause:?}");
            sleep(pause).await;
        }
    }

    /// Changes when the connection is given up, which a stream on it might never notice.
    pub fn connection_changes(&self) -> watch::Receiver<Connection> {
        self.connection.subscribe()
    }

    /// A transaction that timed out may have committed, so it must be harmless to repeat.
    pub async fn txn(&self, txn: Txn) -> Result<TxnResponse, Error> {
        self.call(|client| {
            let mut kv = client.kv_client().max_decoding_message_size(MAX_RESPONSE_BYTES);
            let txn = txn.clone();
            async move { kv.txn(txn).await }
        })
        .await
    }

    pub async fn get(&self, key: &[u8], options: GetOptions) -> Result<GetResponse, Error> {
        let request = self.call(|client| {
            let mut kv = client.kv_client().max_decoding_message_size(MAX_RESPONSE_BYTES);
            let key = key.to_vec();
            let options = options.clone();
            async move { kv.get(key, Some(options)).await }
        });
        METRICS.time("get", request).await
    }

    /// Makes a request of one member after another, until one answers.
    ///
    /// A member that is late may only be busy, so its answer is still awaited while the next is
    /// asked. Hanging up on it would end its watches, and their listings would make it busier still.
    pub async fn call<T, F>(&self, request: impl Fn(Client) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, etcd_client::Error>>,
    {
        // The semaphore is never closed, so this always holds a permit.
        let _turn = self.turns.acquire().await;
        let mut attempts = FuturesUnordered::new();
        let mut failures = NoAnswer::default();
        let mut untried = 0;
        for timeout in self.attempt_timeouts() {
            let connection = self.connection_from(untried);
            let latest = connection.number;
            untried = latest + 1;
            failures.0.insert(self.endpoint_of(latest), AttemptFailure::TimedOut(timeout));
            // etcd-client's futures are large, and every caller's would grow by their size.
            attempts.push(Box::pin(self.attempt(connection, &request)));

            let mut patience = Box::pin(self.run_out_of_patience(timeout));
            while let Some(attempt) = tokio::select! {
                biased;
                attempt = attempts.next() => attempt,
                () = &mut patience => None,
            } {
                let (failed, cause) = match attempt {
                    Attempt::Answered(answer) => return answer,
                    Attempt::Failed { connection, cause } => (connection, cause),
                };
                tracing::debug!("etcd at {} failed: {cause}", self.endpoint_of(failed));
                failures.0.insert(self.endpoint_of(failed), AttemptFailure::Failed(cause));
                self.replace_if(|current| current == failed, Connection::unopened(failed + 1));
                if failed == latest {
                    break;
                }
            }
        }
        self.replace_if(|current| current < untried, Connection::unopened(untried));
        Err(Error::Unreachable(failures))
    }

    /// Returns when it is time to ask the next member. While etcd is answering other requests, this one
    /// is only waiting its turn, and a second copy of it would make that wait longer for all.
    async fn run_out_of_patience(&self, timeout: Duration) {
        for _ in 0..TIMEOUTS_FOR_BUSY_MEMBER {
            sleep(timeout).await;
            let is_busy =
                self.backpressure.borrow().has_answered_within(timeout / 2, Instant::now());
            if !(is_busy && self.waits_for_busy_member) {
                return;
            }
        }
    }

    /// How long each attempt has before the next is made. Every member gets a short one and then a
    /// long one. While etcd is known to be slow, the long one comes first.
    fn attempt_timeouts(&self) -> impl Iterator<Item = Duration> {
        let short = self.settings.request_timeout.min(self.first_attempt_limit);
        let long = short * LONG_ATTEMPT;
        let is_slow = self.backpressure.borrow().is_slow(Instant::now());
        let first = if is_slow { long.min(self.first_attempt_limit) } else { short };
        let second = short + long - first;
        let members = self.endpoints.borrow().len();
        repeat_n(first, members).chain(repeat_n(second, members))
    }

    /// The shared connection, or a new one if that has a lower number and so has been tried.
    fn connection_from(&self, number: usize) -> Connection {
        let current = self.connection.borrow().clone();
        if current.number >= number { current } else { Connection::unopened(number) }
    }

    fn endpoint_of(&self, connection: usize) -> String {
        let endpoints = self.endpoints.borrow();
        endpoints[connection % endpoints.len()].clone()
    }

    /// Makes the request on one connection. The first connection to answer becomes the shared one.
    async fn attempt<T, F>(
        &self,
        connection: Connection,
        request: impl Fn(Client) -> F,
    ) -> Attempt<T>
    where
        F: Future<Output = Result<T, etcd_client::Error>>,
    {
        let number = connection.number;
        let sent = Instant::now();
        let refusal = |error: etcd_client::Error| Err(Error::Refused(Refusal::Etcd(error.into())));
        let client = match self.open(connection).await {
            Ok(client) => client,
            Err(error) if is_final(&error) => return Attempt::Answered(refusal(error)),
            Err(error) => return Attempt::Failed { connection: number, cause: error.into() },
        };
        let answer = match request(Client::clone(&client)).await {
            Ok(response) => Ok(response),
            Err(error) if is_final(&error) => refusal(error),
            Err(error) => return Attempt::Failed { connection: number, cause: error.into() },
        };
        let timeout = self.settings.request_timeout;
        self.backpressure.send_modify(|load| load.observe(sent.elapsed(), timeout, Instant::now()));
        self.replace_if(|current| current < number, Connection { number, client: Some(client) });
        Attempt::Answered(answer)
    }

    /// The connection's client. Requests that open one connection together end up sharing a client.
    async fn open(&self, connection: Connection) -> Result<Arc<Client>, etcd_client::Error> {
        if let Some(client) = connection.client {
            return Ok(client);
        }
        let new = self.connect(&self.endpoint_of(connection.number)).await?;
        let mut client = self.share(connection.number, new);
        self.connection.send_if_modified(|current| {
            if current.number == connection.number {
                client = current.client.get_or_insert_with(|| client.clone()).clone();
            }
            // No connection has been given up, so the watches need not know.
            false
        });
        Ok(client)
    }

    /// The client that other attempts on that connection are using, or else the new one. A client
    /// connects on first use, so one that is dropped here has cost little.
    fn share(&self, number: usize, new: Client) -> Arc<Client> {
        let mut in_use = self.in_use.lock().unwrap_or_else(PoisonError::into_inner);
        in_use.retain(|_, client| client.strong_count() > 0);
        let client = in_use.get(&number).and_then(Weak::upgrade).unwrap_or_else(|| Arc::new(new));
        in_use.insert(number, Arc::downgrade(&client));
        client
    }

    /// Replaces the shared connection if its number is outdated. Several requests may notice a
    /// failure together, and only the first of them must give the connection up.
    fn replace_if(&self, is_outdated: impl Fn(usize) -> bool, new: Connection) {
        self.connection.send_if_modified(|current| {
            let is_outdated = is_outdated(current.number);
            if is_outdated {
                *current = new;
            }
            is_outdated
        });
    }

    async fn connect(&self, endpoint: &str) -> Result<Client, etcd_client::Error> {
        let EtcdSettings { tls, login, dialer, .. } = &*self.settings;
        let mut options = ConnectOptions::new().with_require_leader(self.needs_leader);
        if let Some(Login { user, password }) = login {
            options = options.with_user(user, password);
        }
        let channel = etcd_client::Channel::Tonic(tls.channel(endpoint, dialer.clone())?);
        Client::from_channel(channel, Some(options)).await
    }
}

/// Whether every member would give this error. An expired token is not such an error, because
/// connecting again cures it.
fn is_final(error: &etcd_client::Error) -> bool {
    let etcd_client::Error::GRpcStatus(status) = error else { return false };
    // This means only that some user was added or deleted while the request was under way.
    if status.message().contains("revision of auth store is old") {
        return false;
    }
    matches!(
        status.code(),
        Code::InvalidArgument
            | Code::NotFound
            | Code::PermissionDenied
            | Code::ResourceExhausted
            | Code::FailedPrecondition
            | Code::OutOfRange
    )
}
