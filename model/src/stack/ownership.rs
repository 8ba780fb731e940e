//! Which stack a unit belongs to, and which commands that rules out.

use super::name::StackName;
use crate::name::UnitName;
use crate::unit::command::{Decision, FileOutcome, Rejection, Write};

/// What a unit's record says of stacks.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ownership {
    /// This is the stack that declares the unit.
    pub owner: Option<StackName>,
    /// Rollouts pass the unit by, and operators may change it as if it had no owner.
    pub ignored: bool,
    /// This stack's rollout has given machines their own versions of the unit, which is a global.
    pub rolling: Option<StackName>,
}

impl Ownership {
    /// The stack that the unit rolls under: its owner, or else its own name or its template's.
    pub fn stack_of(&self, unit: &UnitName) -> StackName {
        self.owner.clone().unwrap_or_else(|| StackName::of(unit))
    }

    /// Fails unless an operator's command may do what it has decided to.
    pub fn permit(&self, name: &UnitName, decision: &Decision) -> Result<(), Rejection> {
        let deletes = decision.write == Write::Delete;
        if decision.write == Write::Nothing || (self.ignored && deletes) {
            return Ok(());
        }
        let changes_declaration = deletes || decision.file == FileOutcome::Replaced;
        if let Some(owner) = &self.owner
            && !self.ignored
            && changes_declaration
        {
            return Err(Rejection::Owned(name.clone(), owner.clone()));
        }
        match &self.rolling {
            Some(stack) => Err(Rejection::Rolling(name.clone(), stack.clone())),
            None => Ok(()),
        }
    }
}
