//! Storing credentials.

use fleet_model::{Credential, CredentialName};

use crate::key::Key;
use crate::{Error, Records, Registry, codec};

impl Registry {
    /// It can be read while the other records cannot, so that an admin can finish a restore.
    pub async fn credential(&self, name: &CredentialName) -> Result<Option<Credential>, Error> {
        let (key, mut records) = (Key::Credential(name.clone()), Records::default());
        records.absorb(key.clone(), self.get(key).await?.1.as_ref());
        Ok(records.credentials().next().map(|(_, credential)| credential.clone()))
    }

    /// Says whether the name was free. Those that have expired are deleted first.
    pub async fn add_credential(
        &self,
        seen: &Records,
        name: &CredentialName,
        credential: &Credential,
    ) -> Result<bool, Error> {
        let mut deletions = Vec::new();
        for (name, _) in seen.credentials().filter(|(_, old)| old.has_expired(credential.created)) {
            let (key, mut txn) = (Key::Credential(name.clone()), self.conditional());
            txn.if_not_written_after(&key, seen.revision).delete(&key);
            deletions.push(txn);
        }
        self.commit(&self.conditional(), deletions).await?;
        let (key, mut txn) = (Key::Credential(name.clone()), self.conditional());
        txn.if_written_at(&key, 0).put(&key, codec::encode_credential(credential));
        // A write that seemed to fail may have been our own, repeated after a timeout.
        Ok(self.commit_one(txn).await?.is_some()
            || self.credential(name).await?.as_ref() == Some(credential))
    }

    /// Says whether there was one.
    pub async fn delete_credential(&self, name: &CredentialName) -> Result<bool, Error> {
        let key = Key::Credential(name.clone());
        let existed = self.get(key.clone()).await?.1.is_some();
        // A revocation must work even while etcd is full.
        self.delete_plainly(&[key]).await.map(|()| existed)
    }
}
