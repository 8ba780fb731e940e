//! Storing credentials and revocations.

use fleet_model::{Credential, CredentialName, Revocations};

use crate::audit::Audit;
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
        audit: &Audit,
    ) -> Result<WriteOutcome, Error> {
        let expired = seen.credentials().filter(|(_, old)| old.has_expired(credential.created));
        let deletions = expired.map(|(name, _)| self.deletion_as_seen(seen, name)).collect();
        self.commit_each(deletions).await?;

        let mut txn = self.transaction();
        txn.if_absent(&CredentialRecord::key(name)).audit(audit);
        self.commit_credential(txn, name, credential).await
    }

    pub async fn replace_credential(
        &self,
        seen: &Records,
        name: &CredentialName,
        credential: &Credential,
        audit: &Audit,
    ) -> Result<WriteOutcome, Error> {
        let key = CredentialRecord::key(name);
        let mut txn = self.transaction();
        txn.if_exists(&key).if_not_written_after(&key, seen.revision).audit(audit);
        self.commit_credential(txn, name, credential).await
    }

    /// Deletes a credential, and says whether there was one. A full etcd takes that too, but no event.
    pub async fn delete_credential(
        &self,
        name: &CredentialName,
        audit: &Audit,
    ) -> Result<bool, Error> {
        if self.get_raw::<CredentialRecord>(name).await?.is_none() {
            return Ok(false);
        }
        let key = CredentialRecord::key(name);
        let mut txn = self.transaction();
        txn.if_exists(&key).delete(&key).audit(audit);
        match self.commit(txn).await {
            Err(error) if error.is_out_of_space() => self.delete_unconditionally(&[key]).await?,
            outcome => drop(outcome?),
        }
        Ok(true)
    }

    /// Deletes a credential, unless its name has been given to another since `seen`.
    pub async fn delete_credential_as_seen(
        &self,
        seen: &Records,
        name: &CredentialName,
        audit: &Audit,
    ) -> Result<(), Error> {
        let mut txn = self.deletion_as_seen(seen, name);
        txn.audit(audit);
        self.commit(txn).await.map(drop)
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
        // `seen.revision` may come from another watch, which is ahead of the one on credentials.
        txn.if_written_at(&key, seen.table::<CredentialRecord>().written_at(name)).delete(&key);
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
