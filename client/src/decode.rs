//! Turning the API's answers into the model's values.

use fleet_model::stack::Stacks;
use fleet_model::{Operation, OperationId, Run, Steps, UnitName};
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

/// One run in a listing.
#[derive(Clone)]
pub struct ListedRun {
    /// The job, or the copy, that it belongs to.
    pub job: UnitName,
    /// The run itself.
    pub run: Run,
    /// What it waits for, if it has not started and that is known.
    pub obstacle: String,
    /// Whether no machine can take the job.
    pub is_unplaced: bool,
}

/// Decodes a listing's runs.
pub fn runs(entries: Vec<pb::list_runs_response::Entry>) -> Result<Vec<ListedRun>, Error> {
    let decode = |entry: pb::list_runs_response::Entry| {
        Ok(ListedRun {
            job: entry.job.parse()?,
            run: entry.run.unwrap_or_default().try_into()?,
            obstacle: entry.obstacle,
            is_unplaced: entry.unplaced,
        })
    };
    entries.into_iter().map(decode).collect()
}
