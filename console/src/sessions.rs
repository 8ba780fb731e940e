//! Where sessions are kept, and which client acts for one.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use fleet_client::{Client, Config, Dialer, Tls};
use fleet_model::{ContentDigest, SessionKind};

use crate::error::Error;

/// A page waits this long for each of its calls. A stack may take longer to render.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
const RENDER_TIMEOUT: Duration = Duration::from_secs(120);
const SECRET_BYTES: usize = 24;

pub enum Sessions {
    /// The API keeps them, and takes a session's secret as a token. The dialer leads to that API.
    InCluster(Dialer),
    Local(Arc<LocalSessions>),
}

impl Sessions {
    /// Exchanges a credential's token, or the secret of a link, for the secret of a new session.
    pub(crate) async fn open(&self, proof: &str) -> Result<String, Error> {
        match self {
            Self::InCluster(_) => {
                Ok(self.client(proof)?.open_session(SessionKind::SignedIn).await?.secret)
            }
            Self::Local(local) => {
                local.take(proof, SessionKind::Link).ok_or(Error::SignedOut)?;
                local.add(SessionKind::SignedIn).map_err(Error::NoRandomness)
            }
        }
    }

    /// A client that acts for the session. If that has ended, this fails or the client's calls do.
    pub(crate) fn client(&self, secret: &str) -> Result<Client, Error> {
        match self {
            Self::InCluster(dialer) => {
                let config = Config {
                    token: Some(secret.into()),
                    dialer: Some(dialer.clone()),
                    render_timeout: RENDER_TIMEOUT,
                    ..Config::new("this host", Tls::default(), REQUEST_TIMEOUT)
                };
                // This fails only for a secret that no header can hold.
                Client::new(&config).map_err(|_| Error::SignedOut)
            }
            Self::Local(local) => local.client(secret).ok_or(Error::SignedOut),
        }
    }

    pub(crate) async fn close(&self, secret: &str) -> Result<(), Error> {
        match self {
            Self::InCluster(_) => self.client(secret)?.close_session().await?,
            Self::Local(local) => drop(local.take(secret, SessionKind::SignedIn)),
        }
        Ok(())
    }
}

/// The sessions of `fleetctl ui`. All act as its user, and end when it does.
pub struct LocalSessions {
    client: Client,
    entries: Mutex<Vec<Entry>>,
}

struct Entry {
    /// Digests are compared, so that the time which that takes tells nothing of a secret.
    digest: ContentDigest,
    kind: SessionKind,
    expires: SystemTime,
}

impl Entry {
    fn is(&self, secret: &str, kind: SessionKind) -> bool {
        self.kind == kind && self.digest == ContentDigest::of_bytes(secret.as_bytes())
    }
}

impl LocalSessions {
    pub fn new(client: Client) -> Self {
        Self { client, entries: Mutex::default() }
    }

    /// A random text that is safe in a path. Nobody can guess it.
    pub fn new_secret() -> Result<String, getrandom::Error> {
        let mut bytes = [0; SECRET_BYTES];
        getrandom::fill(&mut bytes)?;
        Ok(hex::encode(bytes))
    }

    /// Makes a session or a link, and returns its secret.
    pub fn add(&self, kind: SessionKind) -> Result<String, getrandom::Error> {
        let secret = Self::new_secret()?;
        let digest = ContentDigest::of_bytes(secret.as_bytes());
        self.live().push(Entry { digest, kind, expires: SystemTime::now() + kind.lifetime() });
        Ok(secret)
    }

    fn take(&self, secret: &str, kind: SessionKind) -> Option<Entry> {
        let mut entries = self.live();
        let index = entries.iter().position(|entry| entry.is(secret, kind))?;
        Some(entries.swap_remove(index))
    }

    fn client(&self, secret: &str) -> Option<Client> {
        let expires = self.live().iter().find(|it| it.is(secret, SessionKind::SignedIn))?.expires;
        let mut client = self.client.clone();
        // A stream of logs must not outlast the session.
        client.set_time_limit(Some(expires.duration_since(SystemTime::now()).ok()?));
        Some(client)
    }

    fn live(&self) -> MutexGuard<'_, Vec<Entry>> {
        let mut entries = self.entries.lock().unwrap_or_else(PoisonError::into_inner);
        entries.retain(|entry| entry.expires > SystemTime::now());
        entries
    }
}
