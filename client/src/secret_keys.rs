//! This host's keys for secrets, and how control hosts come to have the same ones.
//!
//! The keys are never in etcd. A control host gives a new one to all the others before it is used,
//! so that the loss of one host loses no secret. One that lacks a key all the same asks for it.

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use fleet_model::{SealedValue, SecretValue, ValueId};
use fleet_pki::{CONTROL_NAME, Identity, Keyring, KeyringError, api_url};
use fleet_proto::v1 as pb;
use fleet_proto::workers::workers_client::WorkersClient;
use futures_util::future::join_all;
use tokio::time::timeout;

use crate::tls::Tls;
use crate::worker::WorkerError;

const EXCHANGE_TIMEOUT: Duration = Duration::from_secs(3);

/// Where a daemon's keys are, and who looks after them.
#[derive(Clone, Debug)]
pub enum SecretKeys {
    /// The control hosts make the keys, and give them to each other.
    OfControlHost(Identity),
    /// The cluster has its own etcd, and the operator gives every host this file.
    FromOperator(PathBuf),
}

/// Why a secret cannot be sealed or opened, or a key cannot be added.
#[derive(Debug, thiserror::Error)]
pub enum SecretKeyError {
    #[error(transparent)]
    File(#[from] fleet_pki::Error),
    #[error(transparent)]
    Keyring(#[from] KeyringError),
    #[error("the secret {} cannot be opened with {}: {cause}", value.name, file.display())]
    Locked { value: ValueId, file: PathBuf, cause: KeyringError },
    #[error("every control host must get the key for secrets before it is used; {0}")]
    NotShared(Box<WorkerError>),
    #[error(
        "with your own etcd, you give every host the key for secrets. Make one with `fleetctl secret key generate`, and add it to {} on each",
        .0.display()
    )]
    UpToOperator(PathBuf),
}

impl SecretKeys {
    fn file(&self) -> PathBuf {
        match self {
            Self::OfControlHost(identity) => identity.secret_key_file(),
            Self::FromOperator(file) => file.clone(),
        }
    }

    /// The keys that this host has now.
    pub fn load(&self) -> Result<Keyring, SecretKeyError> {
        Ok(Keyring::load(&self.file())?)
    }

    /// Adds keys to this host's file, and returns all that it then has.
    pub fn add_here(&self, keys: &Keyring) -> Result<Keyring, SecretKeyError> {
        // Two requests that add at once must not undo each other.
        static WRITING: Mutex<()> = Mutex::new(());
        let _guard = WRITING.lock().unwrap_or_else(PoisonError::into_inner);
        let before = self.load()?;
        let mut after = before.clone();
        after.merge(keys);
        if after != before {
            after.store(&self.file())?;
        }
        Ok(after)
    }

    /// Gives every control host these keys, and returns all that this host then has.
    pub async fn add_everywhere(&self, keys: &Keyring) -> Result<Keyring, SecretKeyError> {
        let Self::OfControlHost(identity) = self else {
            return Err(SecretKeyError::UpToOperator(self.file()));
        };
        // A host that is down is found before any other has been given a key that it would then use.
        let mut all = self.load()?;
        for offer in [Keyring::default(), keys.clone()] {
            all.merge(&offer);
            for answer in exchange_with_others(identity, &all).await? {
                all.merge(&answer.map_err(|error| SecretKeyError::NotShared(error.into()))?);
            }
        }
        self.add_here(&all)
    }

    /// This host's keys, with those of each other control host that answers.
    pub async fn gather(&self) -> Result<Keyring, SecretKeyError> {
        let mut all = self.load()?;
        let Self::OfControlHost(identity) = self else { return Ok(all) };
        for answer in exchange_with_others(identity, &all).await? {
            match answer {
                Ok(theirs) => all.merge(&theirs),
                Err(error) => tracing::warn!("cannot ask for the keys of secrets: {error}"),
            }
        }
        self.add_here(&all)
    }

    /// Decrypts a stored value.
    pub async fn open(
        &self,
        id: &ValueId,
        sealed: &SealedValue,
    ) -> Result<SecretValue, SecretKeyError> {
        let mut keys = self.load()?;
        if !keys.can_open(sealed) {
            keys = self.gather().await?;
        }
        let locked = |cause| SecretKeyError::Locked { value: id.clone(), file: self.file(), cause };
        keys.open(id, sealed).map_err(locked)
    }
}

async fn exchange_with_others(
    identity: &Identity,
    keys: &Keyring,
) -> Result<Vec<Result<Keyring, WorkerError>>, SecretKeyError> {
    let own = identity.address()?;
    let others = identity.controls()?.into_iter().filter(|address| *address != own);
    Ok(join_all(others.map(|address| exchange(identity, address, keys))).await)
}

async fn exchange(
    identity: &Identity,
    address: IpAddr,
    keys: &Keyring,
) -> Result<Keyring, WorkerError> {
    // Workers have certificates from the same authority, but none has this name.
    let tls = Tls { server_name: Some(CONTROL_NAME.into()), ..Tls::from(identity) };
    let mut stub = WorkersClient::new(tls.channel(&api_url(address), None)?);
    let call = stub.exchange_secret_keys(pb::SecretKeys { keys: keys.expose() });
    let answer =
        timeout(EXCHANGE_TIMEOUT, call).await.map_err(|_| WorkerError::no_answer(address))?;
    let theirs = answer.map_err(|status| WorkerError::of_call(address, status))?.into_inner();
    Ok(theirs.keys.parse()?)
}
