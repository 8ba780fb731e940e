//! Requests to etcd, each with a deadline, that move on when a member fails.
//!
//! etcd-client balances over dead members too, so there is one connection, to one member.

use std::collections::BTreeMap;
use std::error::Error as _;
use std::iter::repeat_n;
use std::sync::Arc;
use std::time::Duration;

use etcd_client::{Client, ConnectOptions, GetOptions, GetResponse, Txn, TxnResponse};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};
use tonic::Code;

use crate::load::Load;
use crate::metrics::METRICS;
use crate::{Dialer, Error, Tls};

/// Each member is tried twice. The longer wait comes second, unless etcd is known to be busy.
const PATIENCE: [u32; 2] = [1, 3];

pub(crate) const MAX_RESPONSE_BYTES: usize = 256 * 1024 * 1024;

#[derive(Clone)]
pub struct Settings {
    pub endpoints: Vec<String>,
    pub key_prefix: String,
    pub request_timeout: Duration,
    /// How often a mirror reads everything again, in case its watch has lost an event.
    pub resync_interval: Duration,
    pub tls: Tls,
    pub login: Option<Login>,
    /// Takes the place of TCP.
    pub dialer: Option<Dialer>,
}

pub const DEFAULT_ENDPOINTS: [&str; 2] = ["http://127.0.0.1:2379", "http://127.0.0.1:4001"];
pub const DEFAULT_KEY_PREFIX: &str = "/_coreos.com/fleet/";

impl Default for Settings {
    fn default() -> Self {
        Self {
            endpoints: DEFAULT_ENDPOINTS.map(Into::into).into(),
            key_prefix: DEFAULT_KEY_PREFIX.into(),
            request_timeout: Duration::from_secs(1),
            resync_interval: Duration::from_secs(60),
            tls: Tls::default(),
            login: None,
            dialer: None,
        }
    }
}

impl Settings {
    /// How long a request takes to fail when no member answers.
    pub fn longest_request(&self) -> Duration {
        let rounds: u32 = PATIENCE.iter().sum();
        self.endpoints.iter().map(|_| self.request_timeout * rounds).sum()
    }
}

#[derive(Clone)]
pub struct Login {
    pub user: String,
    pub password: String,
}

#[derive(Clone, Default)]
pub(crate) struct Connection {
    /// It counts up, and picks the member.
    number: usize,
    client: Option<Arc<Client>>,
}

#[derive(Clone)]
pub(crate) struct Etcd {
    pub settings: Arc<Settings>,
    /// Those of the settings, until the members change.
    endpoints: watch::Sender<Vec<String>>,
    /// The longest that the first member may be given.
    hurry: Duration,
    /// Whether a member that has no leader is to refuse, and to end its streams.
    needs_leader: bool,
    load: watch::Sender<Load>,
    /// Notifies only when a connection is given up.
    connection: watch::Sender<Connection>,
}

impl Etcd {
    pub fn new(settings: Settings) -> Self {
        Self {
            hurry: Duration::MAX,
            needs_leader: true,
            endpoints: watch::Sender::new(settings.endpoints.clone()),
            load: watch::Sender::default(),
            settings: Arc::new(settings),
            connection: watch::Sender::default(),
        }
    }

    /// The same connection, with no more patience for a member than this.
    pub fn hurried(&self, hurry: Duration) -> Self {
        Self { hurry, ..self.clone() }
    }

    /// A new connection to the same members, for requests that take this long.
    pub fn with_timeout(&self, request_timeout: Duration) -> Self {
        let endpoints = self.endpoints.borrow().clone();
        Self::new(Settings { endpoints, request_timeout, ..Settings::clone(&self.settings) })
    }

    /// The connection in use is kept for as long as it works.
    pub fn set_endpoints(&self, endpoints: Vec<String>) {
        if !endpoints.is_empty() {
            self.endpoints.send_replace(endpoints);
        }
    }

    /// A connection of its own to each member, whatever state that is in.
    pub fn each_member(&self) -> Vec<Self> {
        let alone = |endpoint: &String| Self {
            needs_leader: false,
            ..Self::new(Settings {
                endpoints: vec![endpoint.clone()],
                ..Settings::clone(&self.settings)
            })
        };
        self.endpoints.borrow().iter().map(alone).collect()
    }

    /// Gives way to others while etcd is busy.
    pub async fn give_way(&self) {
        let pause = self.load.borrow().pause(Instant::now());
        if !pause.is_zero() {
            tokio::time::sleep(pause.mul_f64(1.0 - fastrand::f64() / 2.0)).await;
        }
    }

    /// Fires when the connection is given up, which a stream on it might never notice.
    pub fn failures(&self) -> watch::Receiver<Connection> {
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

    pub async fn get(&self, key: &[u8], options: Option<GetOptions>) -> Result<GetResponse, Error> {
        let request = self.call(|client| {
            let mut kv = client.kv_client().max_decoding_message_size(MAX_RESPONSE_BYTES);
            let (key, options) = (key.to_vec(), options.clone());
            async move { kv.get(key, options).await }
        });
        METRICS.time("get", request).await
    }

    /// A member that is late may only be busy, so its answer is awaited while the next is asked. To
    /// hang up on it would end its watches, and their listings would make it busier still.
    pub async fn call<T, F>(&self, request: impl Fn(Client) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, etcd_client::Error>>,
    {
        let (mut pending, mut causes, mut next) = (FuturesUnordered::new(), BTreeMap::new(), 0);
        for patience in self.patience() {
            let current = self.connection.borrow().clone();
            let connection = if current.number >= next {
                current
            } else {
                Connection { number: next, client: None }
            };
            next = connection.number + 1;
            causes
                .insert(self.endpoint(connection.number), format!("no answer within {patience:?}"));
            // etcd-client's futures are large, and every caller's would grow by their size.
            pending.push(Box::pin(self.attempt(connection, &request)));
            let deadline = Instant::now() + patience;
            while let Ok(Some(outcome)) = timeout_at(deadline, pending.next()).await {
                let (number, cause) = match outcome {
                    Ok(answer) => return answer,
                    Err(failure) => failure,
                };
                tracing::debug!("etcd at {} failed: {cause}", self.endpoint(number));
                causes.insert(self.endpoint(number), cause);
                self.replace(
                    |current| current == number,
                    Connection { number: number + 1, client: None },
                );
                if number + 1 == next {
                    break;
                }
            }
        }
        self.replace(|current| current < next, Connection { number: next, client: None });
        let causes: Vec<_> = causes.iter().map(|(at, cause)| format!("{at}: {cause}")).collect();
        Err(Error::Unreachable(causes.join("; ")))
    }

    /// How long each attempt has before the next is made.
    fn patience(&self) -> impl Iterator<Item = Duration> {
        let timeout = self.settings.request_timeout.min(self.hurry);
        let [short, long] = PATIENCE.map(|factor| timeout * factor);
        let first =
            if self.load.borrow().is_slow(Instant::now()) { long.min(self.hurry) } else { short };
        [first, short + long - first]
            .into_iter()
            .flat_map(|wait| repeat_n(wait, self.endpoints.borrow().len()))
    }

    pub fn endpoint(&self, connection: usize) -> String {
        let endpoints = self.endpoints.borrow();
        endpoints[connection % endpoints.len()].clone()
    }

    /// etcd's answer, or the connection that failed and how. The first to answer is kept.
    async fn attempt<T, F>(
        &self,
        connection: Connection,
        request: impl Fn(Client) -> F,
    ) -> Result<Result<T, Error>, (usize, String)>
    where
        F: Future<Output = Result<T, etcd_client::Error>>,
    {
        let (number, sent) = (connection.number, Instant::now());
        let failed = |error| match is_final(&error) {
            true => Ok(Err(Error::Refused(describe(&error)))),
            false => Err((number, describe(&error))),
        };
        let client = match self.client(connection).await {
            Ok(client) => client,
            Err(error) => return failed(error),
        };
        let answer = request(Client::clone(&client))
            .await
            .map_or_else(failed, |response| Ok(Ok(response)))?;
        self.load.send_modify(|load| {
            load.note(sent.elapsed(), self.settings.request_timeout, Instant::now())
        });
        self.replace(|current| current < number, Connection { number, client: Some(client) });
        Ok(answer)
    }

    async fn client(&self, seen: Connection) -> Result<Arc<Client>, etcd_client::Error> {
        if let Some(client) = seen.client {
            return Ok(client);
        }
        let mut client = Arc::new(self.connect(&self.endpoint(seen.number)).await?);
        self.connection.send_if_modified(|current| {
            if current.number == seen.number {
                client = current.client.get_or_insert_with(|| client.clone()).clone();
            }
            false
        });
        Ok(client)
    }

    /// Requests that notice together give up their connection once.
    fn replace(&self, is_outdated: impl Fn(usize) -> bool, new: Connection) {
        self.connection.send_if_modified(|current| {
            let is_outdated = is_outdated(current.number);
            if is_outdated {
                *current = new;
            }
            is_outdated
        });
    }

    async fn connect(&self, endpoint: &str) -> Result<Client, etcd_client::Error> {
        let Settings { tls, login, dialer, .. } = &*self.settings;
        let mut options = ConnectOptions::new().with_require_leader(self.needs_leader);
        if let Some(Login { user, password }) = login {
            options = options.with_user(user, password);
        }
        let channel = etcd_client::Channel::Tonic(tls.channel(endpoint, dialer.clone())?);
        Client::from_channel(channel, Some(options)).await
    }
}

/// Whether every member would answer the same. An expired token is cured by connecting again.
fn is_final(error: &etcd_client::Error) -> bool {
    let etcd_client::Error::GRpcStatus(status) = error else { return false };
    // Some user was added or deleted while the request was under way.
    !status.message().contains("revision of auth store is old")
        && matches!(
            status.code(),
            Code::InvalidArgument
                | Code::NotFound
                | Code::PermissionDenied
                | Code::ResourceExhausted
                | Code::FailedPrecondition
                | Code::OutOfRange
        )
}

/// The innermost cause, which is the one that says something.
pub(crate) fn describe(error: &etcd_client::Error) -> String {
    let (outer, source) = match error {
        etcd_client::Error::GRpcStatus(status) => (status.message().to_owned(), status.source()),
        etcd_client::Error::TransportError(error) => (error.to_string(), error.source()),
        etcd_client::Error::IoError(error) => (error.to_string(), error.source()),
        other => (other.to_string(), None),
    };
    std::iter::successors(source, |&cause| cause.source()).last().map_or(outer, |e| e.to_string())
}
