//! Storing credentials and revocations.

use fleet_model::{Credential, CredentialName, Revocations};

use crate::error::Error;
use crate::etcd::transaction::{Transaction, WriteOutcome};
use crate::kinds::credential::CredentialRecord;
use crate::kinds::revocation::RevocationRecord;
use crate::records::Records;
use crate::registry::Registry;
use crate::schema::kind::Kind;

impl Registry {
    /// It can be read while the other records cannot, so that an admin can finish a restore. One
    /// that is damaged grants nothing.
    pub async fn credential(&self, name: &CredentialName) -> Result<Option<Credential>, Error> {
        match self.get::<CredentialRecord>(name).await {
            Err(Error::Unreadable(damage)) => {
                tracing::warn!("{damage}");
                Ok(None)
            }
            outcome => outcome,
        }
    }

    /// It is a conflict if the name is taken. Credentials that have expired are deleted first.
    pub async fn add_credential(
        &self,
        seen: &Records,
        name: &CredentialName,
        credential: &Credential,
    ) -> Result<WriteOutcome, Error> {
        let expired = seen.credentials().filter(|(_, old)| old.has_expired(credential.created));
        let deletions = expired.map(|(name, _)| self.deletion_as_seen(seen, name)).collect();
        self.commit_each(deletions).await?;

        let mut txn = self.transaction();
        txn.if_absent(&CredentialRecord::key(name));
        self.commit_credential(txn, name, credential).await
    }

    pub async fn replace_credential(
        &self,
        seen: &Records,
        name: &CredentialName,
        credential: &Credential,
    ) -> Result<WriteOutcome, Error> {
        let key = CredentialRecord::key(name);
        let mut txn = self.transaction();
        txn.if_exists(&key).if_not_written_after(&key, seen.revision);
        self.commit_credential(txn, name, credential).await
    }

    /// Deletes a credential, even while etcd is full, and says whether there was one.
    pub async fn delete_credential(&self, name: &CredentialName) -> Result<bool, Error> {
        let existed = self.get_raw::<CredentialRecord>(name).await?.is_some();
        self.delete_unconditionally(&[CredentialRecord::key(name)]).await?;
        Ok(existed)
    }

    /// Deletes a credential, unless its name has been given to another since `seen`.
    pub async fn delete_credential_as_seen(
        &self,
        seen: &Records,
        name: &CredentialName,
    ) -> Result<(), Error> {
        self.commit(self.deletion_as_seen(seen, name)).await.map(drop)
    }

    pub async fn add_revocations(&self, revocations: &Revocations) -> Result<(), Error> {
        let mut writes = Vec::new();
        for (subject, at) in &revocations.0 {
            let mut txn = self.transaction();
            txn.put::<RevocationRecord>(subject, at);
            writes.push(txn);
        }
        self.commit_each(writes).await.map(drop)
    }

    fn deletion_as_seen(&self, seen: &Records, name: &CredentialName) -> Transaction<'_> {
        let key = CredentialRecord::key(name);
        let mut txn = self.transaction();
        txn.if_not_written_after(&key, seen.revision).delete(&key);
        txn
    }

    async fn commit_credential(
        &self,
        mut conditions: Transaction<'_>,
        name: &CredentialName,
        credential: &Credential,
    ) -> Result<WriteOutcome, Error> {
        conditions.put::<CredentialRecord>(name, credential);
        if self.commit(conditions).await?.outcome().is_stored() {
            return Ok(WriteOutcome::Stored);
        }
        // The write that got there first may have been our own, repeated after a timeout.
        let stored = self.credential(name).await?;
        Ok(WriteOutcome::stored_if(stored.as_ref() == Some(credential)))
    }
}
