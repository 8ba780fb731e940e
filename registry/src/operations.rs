//! Storing operations: operators add and cancel them, and the leader advances them.

use fleet_model::{FailureDomain, MachineSettings, Operation, OperationId, OperationUpdate, Step};

use crate::commit::Conditional;
use crate::key::{Key, Selection};
use crate::{Error, Records, Registry, codec};

/// How many operations are kept after they have ended.
const HISTORY: usize = 20;
const STEPS_AT_ONCE: usize = 1_000;

impl Registry {
    /// Stores it with its first steps under the next ID, unless another has taken that since `seen`.
    pub async fn add_operation(
        &self,
        seen: &Records,
        operation: &Operation,
        steps: &[Step],
    ) -> Result<Option<OperationId>, Error> {
        let (id, mut txn) = (seen.next_operation(), self.conditional());
        txn.if_written_at(&Key::Operation(id), 0)
            .put(&Key::Operation(id), codec::encode_operation(operation));
        for (index, step) in (0..).zip(steps).take(STEPS_AT_ONCE) {
            txn.put(&Key::Step(id, index), codec::encode_step(step));
        }
        Ok(self.commit_one(txn).await?.map(|_| id))
    }

    /// Stores the steps that did not fit there.
    pub async fn add_steps(&self, id: OperationId, steps: &[Step]) -> Result<(), Error> {
        let writes = (0..).zip(steps).skip(STEPS_AT_ONCE).map(|(index, step)| {
            let (key, mut txn) = (Key::Step(id, index), self.conditional());
            txn.if_exists(&Key::Operation(id))
                .if_written_at(&key, 0)
                .put(&key, codec::encode_step(step));
            txn
        });
        self.commit(&self.conditional(), writes.collect::<Vec<_>>()).await.map(drop)
    }

    /// Says whether the operation was as `seen`. One that cannot be read is deleted.
    pub async fn cancel_operation(&self, seen: &Records, id: OperationId) -> Result<bool, Error> {
        let (key, mut txn) = (Key::Operation(id), self.conditional());
        txn.if_exists(&key).if_not_written_after(&key, seen.revision);
        match seen.operation(id) {
            Ok(Some(operation)) => txn.put(
                &key,
                codec::encode_operation(&Operation { cancelled: true, ..operation.clone() }),
            ),
            Ok(None) => return Ok(false),
            Err(_) => txn.delete_all(&Selection::operation(id)),
        };
        Ok(self.commit_one(txn).await?.is_some())
    }

    /// Says whether the setting was as `seen`.
    pub async fn store_headroom(
        &self,
        seen: &Records,
        by: Option<&FailureDomain>,
    ) -> Result<bool, Error> {
        let mut txn = self.conditional();
        txn.if_not_written_after(&Key::Policy, seen.revision)
            .put(&Key::Policy, codec::encode_policy(by));
        Ok(self.commit_one(txn).await?.is_some())
    }

    pub(crate) fn deletions_of_old_operations(&self, seen: &Records) -> Vec<Conditional<'_>> {
        let ended: Vec<_> =
            seen.operations().filter(|(_, operation)| operation.outcome.is_some()).collect();
        let deletions = ended.into_iter().rev().skip(HISTORY).map(|(id, _)| {
            let mut txn = self.conditional();
            txn.delete_all(&Selection::operation(id));
            txn
        });
        deletions.collect()
    }
}

/// Adds the write, on the condition that nobody has cancelled the operation since `seen`.
pub(crate) fn advance(
    txn: &mut Conditional,
    seen: &Records,
    id: OperationId,
    advance: &OperationUpdate,
) {
    txn.if_not_written_after(&Key::Operation(id), seen.revision);
    let (key, value) = match (advance, seen.operation(id)) {
        (OperationUpdate::Step(index, step), _) => {
            (Key::Step(id, *index), codec::encode_step(step))
        }
        (OperationUpdate::Drained(machine), _) => {
            let settings = seen.settings(machine).cloned().unwrap_or_default();
            (
                Key::Settings(machine.clone()),
                codec::encode_settings(&MachineSettings { drained_by: Some(id), ..settings }),
            )
        }
        (OperationUpdate::End(outcome), Ok(Some(operation))) => {
            let ended = Operation { outcome: Some(outcome.clone()), ..operation.clone() };
            (Key::Operation(id), codec::encode_operation(&ended))
        }
        (OperationUpdate::End(_), _) => return,
    };
    txn.if_not_written_after(&key, seen.revision).put(&key, value);
}
