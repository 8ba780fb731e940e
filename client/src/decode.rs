//! Turning the API's answers into the model's values.

use fleet_model::stack::Stacks;
use fleet_model::{Operation, OperationId, Steps};
use fleet_proto::v1 as pb;

use crate::error::Error;

/// A drain, a move or a rebalance, and how far it has got.
pub struct OperationStatus {
    /// The number by which users name it.
    pub id: OperationId,
    /// What was asked for, and the outcome once it has ended.
    pub operation: Operation,
    /// Its steps. In a stream, each message after the first has only those that have changed.
    pub steps: Steps,
}

/// Decodes one operation of a listing or a stream.
pub fn operation(state: pb::OperationState) -> Result<OperationStatus, Error> {
    let operation = state.operation.unwrap_or_default().try_into()?;
    let mut steps = Steps::new();
    for (index, step) in state.steps {
        steps.insert(index, step.try_into()?);
    }
    Ok(OperationStatus { id: OperationId(state.id), operation, steps })
}

/// Decodes the stacks of a listing.
pub fn stacks(encoded: impl IntoIterator<Item = (String, pb::Stack)>) -> Result<Stacks, Error> {
    let mut stacks = Stacks::new();
    for (name, stack) in encoded {
        stacks.insert(name.parse()?, stack.try_into()?);
    }
    Ok(stacks)
}
