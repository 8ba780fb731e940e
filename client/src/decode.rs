//! Turning the API's answers into the model's values.

use fleet_model::stack::{Stack, StackName, Stacks};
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

/// A stack, with what can be told of it only beside its parent.
pub struct StackStatus {
    pub name: StackName,
    pub stack: Stack,
    /// Whether its parent has variables that it has not taken over.
    pub is_behind: bool,
}

impl StackStatus {
    /// The status of the named stack, if it is among `stacks`.
    pub fn of(stacks: &Stacks, name: &StackName) -> Option<Self> {
        let stack = stacks.get(name)?.clone();
        let parent = stack.parent.as_ref().and_then(|parent| stacks.get(parent));
        let is_behind = parent.is_some_and(|parent| stack.is_behind(parent));
        Some(Self { name: name.clone(), stack, is_behind })
    }

    /// The status of each stack, by name.
    pub fn all(stacks: &Stacks) -> impl Iterator<Item = Self> {
        stacks.keys().filter_map(|name| Self::of(stacks, name))
    }

    /// All that is wrong with it or holds it up, on one line. It is empty if nothing is.
    pub fn detail(&self) -> String {
        let rollout = &self.stack.rollout;
        let mut parts = Vec::new();
        if self.is_behind {
            parts.push("behind its parent");
        }
        parts.extend(self.stack.follow_error.as_deref());
        parts.extend(rollout.problems.iter().map(String::as_str));
        parts.extend(rollout.warnings.iter().map(String::as_str));
        parts.extend(rollout.obstacle.as_deref());
        parts.join("; ")
    }
}
