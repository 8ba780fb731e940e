//! Storing the progress of rollouts.

use fleet_model::stack::{Secret, StackWrite};
use fleet_model::{MachineId, SecretName, UnitName};

use super::describe;
use crate::error::Error;
use crate::events::ENGINE;
use crate::kinds::staged::StagedRecord;
use crate::leader::election::{Leadership, Stored};
use crate::records::Records;
use crate::schema::ids::UnitOnMachine;
use crate::schema::kind::Kind;
use crate::writes::secrets::{add_secret_write, if_users_unchanged};
use crate::writes::stacks::add_stack_write;

impl Leadership {
    /// Deletes the staged versions that are `stale`. Then stores each write, unless what it was made
    /// from has changed, which brings another plan.
    pub async fn store_rollouts(
        &self,
        seen: &Records,
        writes: &[StackWrite],
        stale: &[(MachineId, UnitName)],
    ) -> Result<Stored, Error> {
        let mut deletions = Vec::new();
        for (machine, name) in stale {
            let mut txn = self.registry.transaction();
            txn.delete(&StagedRecord::key(&UnitOnMachine::new(name, machine)));
            deletions.push(txn);
        }
        let mut revision =
            self.registry.commit_guarded(&self.while_leading(), deletions).await?.revision;

        // Each goes alone, because two may carry the same text, and etcd refuses to put a key twice.
        for write in writes {
            self.store_files_if_possible(write).await?;
            let mut txn = self.while_leading();
            add_stack_write(&mut txn, seen, write);
            let committed = self.registry.commit(txn).await?;
            if committed.outcome().is_stored() {
                revision = committed.revision;
                self.registry.record(ENGINE, describe::stack_write(seen, write)).await;
            }
        }
        Ok(Stored(revision))
    }

    /// Stores how far a secret's new value has got, with the rollout that begins for it, if any does.
    pub async fn store_secret_progress(
        &self,
        seen: &Records,
        name: &SecretName,
        secret: &Secret,
        rollout: Option<&StackWrite>,
    ) -> Result<Stored, Error> {
        let mut txn = self.while_leading();
        add_secret_write(&mut txn, seen, name, Some(secret));
        if let Some(write) = rollout {
            add_stack_write(&mut txn, seen, write);
        }
        // A change ends only if no unit has just been given the other value.
        if secret.change.is_none() {
            if_users_unchanged(&mut txn, seen);
        }
        let committed = self.registry.commit(txn).await?;
        if committed.outcome().is_stored() {
            self.registry.record(ENGINE, describe::secret_write(seen, name, secret)).await;
        }
        Ok(Stored(committed.revision))
    }

    /// A file that someone has deleted from etcd fails the unit that needs it, when that is prepared.
    /// It must not hold up the leader.
    async fn store_files_if_possible(&self, write: &StackWrite) -> Result<(), Error> {
        match self.registry.store_files_of(write).await {
            Err(missing @ Error::MissingFile(_)) => {
                tracing::warn!("{}: {missing}", write.name);
                Ok(())
            }
            outcome => outcome,
        }
    }
}
