//! Makes, rotates, exports and imports the keys that encrypt secrets.

use std::collections::{BTreeMap, BTreeSet};

use fleet_client::{SecretKeyError, SecretKeys};
use fleet_model::{Event, SealedValue, SecretName, ValueId};
use fleet_pki::Keyring;
use fleet_proto::v1 as pb;
use fleet_registry::Records;

use crate::error::ApiError;
use crate::service::Service;

/// The keys to encrypt a value with.
pub(super) struct SealingKeys {
    pub keyring: Keyring,
    /// Whether the cluster had none until now.
    pub is_new: bool,
}

impl Service {
    pub(crate) fn secret_keys(&self) -> Result<&SecretKeys, ApiError> {
        let why = "only fleetd has the key for secrets, so this does not work with --driver=etcd";
        let daemon =
            self.daemon.as_ref().ok_or_else(|| ApiError::FailedPrecondition(why.into()))?;
        Ok(&daemon.secret_keys)
    }

    /// The cluster's first key is made for its first secret.
    pub(super) async fn sealing_keys(&self) -> Result<SealingKeys, ApiError> {
        let keys = self.secret_keys()?;
        let mut keyring = keys.load()?;
        if keyring.is_empty() {
            keyring = keys.gather().await?;
        }
        let is_new = keyring.is_empty();
        if is_new {
            keyring = add_new_key(keys, keyring).await?;
        }
        Ok(SealingKeys { keyring, is_new })
    }

    /// With an own etcd, the operator has added the new key to every host's file beforehand.
    pub(crate) async fn rotate_secret_key(&self) -> Result<pb::RotateSecretKeyResponse, ApiError> {
        let registry = self.joined_registry().await?;
        let keys = self.secret_keys()?;
        let mut keyring = keys.gather().await?;
        if matches!(keys, SecretKeys::OfControlHost(_)) || keyring.is_empty() {
            keyring = add_new_key(keys, keyring).await?;
        }
        let key = keyring.newest_id().unwrap_or_default();

        let mut values = registry.sealed_values().await?;
        values.retain(|value| value.sealed.key != key);
        for value in &mut values {
            let clear = keys.open(&value.id, &value.sealed).await?;
            value.sealed = keyring.seal(&value.id, &clear).map_err(SecretKeyError::from)?;
        }
        registry.replace_sealed_values(&values).await?;
        self.record_afterwards(Event::new(format!("encrypted the secrets with the key {key}")))
            .await;
        Ok(pb::RotateSecretKeyResponse { key, values: values.len() as u32 })
    }

    pub(crate) async fn export_secret_keys(&self) -> Result<pb::SecretKeys, ApiError> {
        let keyring = self.secret_keys()?.gather().await?;
        if keyring.is_empty() {
            return Err(ApiError::NotFound(
                "there is no key yet; the first `secret set` makes one".into(),
            ));
        }
        self.record_afterwards(Event::new("exported the keys for secrets")).await;
        Ok(pb::SecretKeys { keys: keyring.expose() })
    }

    pub(crate) async fn import_secret_keys(&self, request: pb::SecretKeys) -> Result<(), ApiError> {
        self.secret_keys()?.add_everywhere(&parse_keys(&request)?).await?;
        self.record_afterwards(Event::new("imported keys for secrets")).await;
        Ok(())
    }

    /// Takes another control host's keys, and returns all that this one then has.
    pub(crate) fn exchange_secret_keys(
        &self,
        theirs: &pb::SecretKeys,
    ) -> Result<pb::SecretKeys, ApiError> {
        let all = self.secret_keys()?.add_here(&parse_keys(theirs)?)?;
        Ok(pb::SecretKeys { keys: all.expose() })
    }

    /// The secrets whose value in force this cluster has no key for.
    pub(crate) async fn locked_in_force(
        &self,
        records: &Records,
    ) -> Result<BTreeSet<SecretName>, ApiError> {
        let in_force: BTreeMap<_, _> =
            records.secrets().map(|(name, secret)| (name, secret.in_force)).collect();
        if in_force.is_empty() {
            return Ok(BTreeSet::new());
        }
        let mut values = self.registry.sealed_values().await?;
        values.retain(|value| in_force.get(&value.id.name) == Some(&value.id.generation));
        self.locked_secrets(values.into_iter().map(|value| (value.id, value.sealed)).collect())
            .await
    }

    /// The secrets of those values that this cluster has no key for. Without a daemon, that is not
    /// known.
    pub(crate) async fn locked_secrets(
        &self,
        mut values: Vec<(ValueId, SealedValue)>,
    ) -> Result<BTreeSet<SecretName>, ApiError> {
        let Some(daemon) = &self.daemon else { return Ok(BTreeSet::new()) };
        let own_keys = daemon.secret_keys.load()?;
        values.retain(|(_, sealed)| !own_keys.can_open(sealed));
        if !values.is_empty() {
            let all_keys = daemon.secret_keys.gather().await?;
            values.retain(|(_, sealed)| !all_keys.can_open(sealed));
        }
        Ok(values.into_iter().map(|(id, _)| id.name).collect())
    }
}

async fn add_new_key(keys: &SecretKeys, mut keyring: Keyring) -> Result<Keyring, SecretKeyError> {
    keyring.add_new_key()?;
    keys.add_everywhere(&keyring).await
}

fn parse_keys(request: &pb::SecretKeys) -> Result<Keyring, ApiError> {
    request
        .keys
        .parse()
        .map_err(|why| ApiError::InvalidArgument(format!("this is no key file: {why}")))
}
