//! Storing operations. Operators add and cancel them, and the leader advances them.

use fleet_model::{MachineSettings, Operation, OperationId, OperationUpdate, Step};

use crate::audit::Audit;
use crate::error::Error;
use crate::etcd::transaction::{Transaction, WriteOutcome};
use crate::kinds::machine_settings::SettingsRecord;
use crate::kinds::operation::{HeadId, OperationRecord};
use crate::kinds::step::{StepId, StepRecord};
use crate::records::Records;
use crate::registry::Registry;
use crate::schema::kind::Kind;

/// How many operations are kept after they have ended.
const ENDED_KEPT: usize = 20;
/// How many steps fit in the transaction that adds an operation.
const FIRST_STEPS: usize = 1_000;

impl Registry {
    /// Stores an operation and its first steps under the next ID. The answer is `None` if another
    /// operation has taken that ID since `seen`.
    pub async fn add_operation(
        &self,
        seen: &Records,
        operation: &Operation,
        steps: &[Step],
        audit: &Audit,
    ) -> Result<Option<OperationId>, Error> {
        let id = seen.next_operation_id();
        let mut txn = self.transaction();
        txn.if_absent(&OperationRecord::key(&HeadId(id)));
        txn.put::<OperationRecord>(&HeadId(id), operation).audit(audit);
        for (index, step) in (0..).zip(steps).take(FIRST_STEPS) {
            txn.put::<StepRecord>(&StepId { operation: id, index }, step);
        }
        Ok(self.commit(txn).await?.outcome().is_stored().then_some(id))
    }

    /// Stores those of the same steps that [`Self::add_operation`] had no room for.
    pub async fn add_steps(&self, id: OperationId, steps: &[Step]) -> Result<(), Error> {
        let mut writes = Vec::new();
        for (index, step) in (0..).zip(steps).skip(FIRST_STEPS) {
            let step_id = StepId { operation: id, index };
            let mut txn = self.transaction();
            txn.if_exists(&OperationRecord::key(&HeadId(id))).if_absent(&StepRecord::key(&step_id));
            txn.put::<StepRecord>(&step_id, step);
            writes.push(txn);
        }
        self.commit_each(writes).await.map(drop)
    }

    /// Marks an operation as cancelled. One that cannot be read is deleted instead.
    pub async fn cancel_operation(
        &self,
        seen: &Records,
        id: OperationId,
        audit: &Audit,
    ) -> Result<WriteOutcome, Error> {
        let key = OperationRecord::key(&HeadId(id));
        let mut txn = self.transaction();
        txn.if_exists(&key).if_not_written_after(&key, seen.revision).audit(audit);
        match seen.operation(id) {
            Ok(Some(operation)) => txn.put::<OperationRecord>(
                &HeadId(id),
                &Operation { cancelled: true, ..operation.clone() },
            ),
            Ok(None) => return Ok(WriteOutcome::Conflict),
            Err(_damaged) => txn.delete_all(&OperationRecord::with_steps(id)),
        };
        Ok(self.commit(txn).await?.outcome())
    }

    pub(crate) fn deletions_of_old_operations(&self, seen: &Records) -> Vec<Transaction<'_>> {
        let ended = seen.operations().filter(|(_, operation)| operation.outcome.is_some());
        let ended: Vec<_> = ended.map(|(id, _)| id).collect();
        let mut deletions = Vec::new();
        for id in ended.into_iter().rev().skip(ENDED_KEPT) {
            let mut txn = self.transaction();
            txn.delete_all(&OperationRecord::with_steps(id));
            deletions.push(txn);
        }
        deletions
    }
}

/// Adds the leader's update, on the condition that nobody has cancelled the operation since `seen`.
pub(crate) fn add_operation_update(
    txn: &mut Transaction,
    seen: &Records,
    id: OperationId,
    update: &OperationUpdate,
) {
    txn.if_not_written_after(&OperationRecord::key(&HeadId(id)), seen.revision);
    match update {
        OperationUpdate::Step(index, step) => {
            let step_id = StepId { operation: id, index: *index };
            txn.if_not_written_after(&StepRecord::key(&step_id), seen.revision);
            txn.put::<StepRecord>(&step_id, step);
        }
        OperationUpdate::Drained(machine) => {
            let settings = seen.settings(machine).cloned().unwrap_or_default();
            txn.if_not_written_after(&SettingsRecord::key(machine), seen.revision);
            txn.put::<SettingsRecord>(
                machine,
                &MachineSettings { drained_by: Some(id), ..settings },
            );
        }
        OperationUpdate::End(outcome) => {
            if let Ok(Some(operation)) = seen.operation(id) {
                let ended = Operation { outcome: Some(outcome.clone()), ..operation.clone() };
                txn.put::<OperationRecord>(&HeadId(id), &ended);
            }
        }
    }
}
