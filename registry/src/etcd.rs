//! Requests to etcd, each with a deadline, that move on when a member fails.
//!
//! etcd-client balances over dead members too, so there is one connection, to one member.

use std::error::Error as _;
use std::sync::Arc;
use std::time::Duration;

use etcd_client::{Client, ConnectOptions, GetOptions, GetResponse, Txn, TxnResponse};
use tokio::sync::watch;
use tonic::Code;

use crate::{Dialer, Error, Tls};

/// Each member is tried twice, with more patience the second time in case it is only busy.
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
    /// How many connections have been given up. It also picks the member.
    failures: usize,
    client: Option<Arc<Client>>,
}

#[derive(Clone)]
pub(crate) struct Etcd {
    settings: Arc<Settings>,
    timeout: Duration,
    /// Notifies only when a connection is given up.
    connection: watch::Sender<Connection>,
}

impl Etcd {
    pub fn new(settings: Settings) -> Self {
        Self {
            timeout: settings.request_timeout,
            settings: Arc::new(settings),
            connection: watch::Sender::default(),
        }
    }

    /// The same connection, with no more patience for a member than this.
    pub fn hurried(&self, timeout: Duration) -> Self {
        Self { timeout: self.timeout.min(timeout), ..self.clone() }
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
        self.call(|client| {
            let mut kv = client.kv_client().max_decoding_message_size(MAX_RESPONSE_BYTES);
            let (key, options) = (key.to_vec(), options.clone());
            async move { kv.get(key, options).await }
        })
        .await
    }

    pub async fn call<T, F>(&self, request: impl Fn(Client) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, etcd_client::Error>>,
    {
        let endpoints = &self.settings.endpoints;
        let mut causes = std::collections::BTreeMap::new();
        for attempt in 0..PATIENCE.len() * endpoints.len() {
            let connection = self.connection.borrow().clone();
            let failures = connection.failures;
            let endpoint = &endpoints[failures % endpoints.len()];
            let deadline = self.timeout * PATIENCE[attempt / endpoints.len()];
            // etcd-client's futures are large, and every caller's would grow by their size.
            let attempt = Box::pin(async {
                let client = self.client(connection, endpoint).await?;
                request(Client::clone(&client)).await
            });
            let cause = match tokio::time::timeout(deadline, attempt).await {
                Ok(Ok(response)) => return Ok(response),
                Ok(Err(error)) if is_final(&error) => return Err(Error::Refused(describe(&error))),
                Ok(Err(error)) => describe(&error),
                Err(_) => format!("no answer within {deadline:?}"),
            };
            tracing::debug!("etcd at {endpoint} failed: {cause}");
            causes.insert(endpoint, cause);
            self.give_up(failures);
        }
        let causes: Vec<_> = causes.iter().map(|(at, cause)| format!("{at}: {cause}")).collect();
        Err(Error::Unreachable(causes.join("; ")))
    }

    async fn client(
        &self,
        seen: Connection,
        endpoint: &str,
    ) -> Result<Arc<Client>, etcd_client::Error> {
        if let Some(client) = seen.client {
            return Ok(client);
        }
        let mut client = Arc::new(self.connect(endpoint).await?);
        self.connection.send_if_modified(|current| {
            if current.failures == seen.failures {
                client = current.client.get_or_insert_with(|| client.clone()).clone();
            }
            false
        });
        Ok(client)
    }

    /// Requests that fail together give up their connection once.
    fn give_up(&self, failures: usize) {
        self.connection.send_if_modified(|current| {
            let first_to_notice = current.failures == failures;
            if first_to_notice {
                *current = Connection { failures: failures + 1, client: None };
            }
            first_to_notice
        });
    }

    async fn connect(&self, endpoint: &str) -> Result<Client, etcd_client::Error> {
        let Settings { tls, login, dialer, .. } = &*self.settings;
        let mut options = ConnectOptions::new().with_require_leader(true);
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

/// The innermost cause, which is the one that says something.
pub(crate) fn describe(error: &etcd_client::Error) -> String {
    let (outer, source) = match error {
        etcd_client::Error::GRpcStatus(status) => (status.message().to_owned(), status.source()),
        etcd_client::Error::TransportError(error) => (error.to_string(), error.source()),
        other => (other.to_string(), None),
    };
    std::iter::successors(source, |&cause| cause.source()).last().map_or(outer, |e| e.to_string())
}
