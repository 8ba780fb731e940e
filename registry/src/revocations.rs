//! Storing revocations, and taking access away again that a restore or a rewind has brought back.

use fleet_model::{Credential, CredentialName, MachineId, Revocations};

use crate::key::Key;
use crate::{Backup, Error, Records, Registry, codec};

impl Registry {
    pub async fn add_revocations(&self, revocations: &Revocations) -> Result<(), Error> {
        let puts = revocations.0.iter().map(|(subject, at)| {
            let mut txn = self.conditional();
            txn.put(&Key::Revocation(*subject), codec::encode_revocation(*at));
            txn
        });
        self.commit(&self.conditional(), puts.collect::<Vec<_>>()).await.map(drop)
    }

    /// Deletes it, unless the name has been given to another credential since `seen`.
    pub async fn delete_credential_as_seen(
        &self,
        seen: &Records,
        name: &CredentialName,
    ) -> Result<(), Error> {
        let (key, mut txn) = (Key::Credential(name.clone()), self.conditional());
        txn.if_not_written_after(&key, seen.revision).delete(&key);
        self.commit_one(txn).await.map(drop)
    }

    /// Says whether it was stored, which it is only if the record is still as `seen`.
    pub async fn replace_credential(
        &self,
        seen: &Records,
        name: &CredentialName,
        credential: &Credential,
    ) -> Result<bool, Error> {
        let (key, mut txn) = (Key::Credential(name.clone()), self.conditional());
        txn.if_exists(&key).if_not_written_after(&key, seen.revision);
        txn.put(&key, codec::encode_credential(credential));
        // A write that seemed to fail may have been our own, repeated after a timeout.
        Ok(self.commit_one(txn).await?.is_some()
            || self.credential(name).await?.as_ref() == Some(credential))
    }
}

impl Backup {
    pub fn remove_credential(&mut self, name: &CredentialName) {
        self.values.remove(&Key::Credential(name.clone()));
    }

    pub fn set_credential(&mut self, name: &CredentialName, credential: &Credential) {
        self.values.insert(Key::Credential(name.clone()), codec::encode_credential(credential));
    }

    pub fn remove_enrolment(&mut self, machine: &MachineId) {
        self.values.remove(&Key::Enrolment(machine.clone()));
    }
}
