//! Storing the progress of rollouts.

use fleet_model::stack::StackWrite;
use fleet_model::{MachineId, UnitName};

use super::describe;
use crate::error::Error;
use crate::events::ENGINE;
use crate::kinds::staged::StagedRecord;
use crate::leader::election::{Leadership, Stored};
use crate::records::Records;
use crate::schema::ids::UnitOnMachine;
use crate::schema::kind::Kind;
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
}
