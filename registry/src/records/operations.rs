//! What the records say of operations.

use fleet_model::{Operation, OperationId, Steps};

use super::Records;
use crate::Error;
use crate::key::Key;

impl Records {
    pub fn operation(&self, id: OperationId) -> Result<Option<&Operation>, Error> {
        self.intact(&Key::Operation(id))?;
        Ok(self.operations.get(&id).map(|entry| &entry.value))
    }

    /// Oldest first.
    pub fn operations(&self) -> impl Iterator<Item = (OperationId, &Operation)> {
        self.operations.iter().map(|(id, entry)| (*id, &entry.value))
    }

    pub fn running_operations(&self) -> impl Iterator<Item = (OperationId, &Operation)> {
        self.operations().filter(|(_, operation)| operation.outcome.is_none())
    }

    pub fn steps(&self, id: OperationId) -> Steps {
        let steps = self.steps.range((id, 0)..=(id, u32::MAX));
        steps.map(|((_, index), entry)| (*index, entry.value.clone())).collect()
    }

    pub(crate) fn next_operation(&self) -> OperationId {
        let damaged = self.damaged.keys().filter_map(|key| match key {
            Key::Operation(id) => Some(id),
            _ => None,
        });
        OperationId(
            self.operations.keys().chain(damaged).max().map_or(1, |last| last.0.saturating_add(1)),
        )
    }
}
