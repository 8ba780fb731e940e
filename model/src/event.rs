//! Events: the cluster's log of what has happened.

use crate::machine::id::MachineId;
use crate::name::UnitName;
use crate::stack::name::StackName;

/// One line of the log, with the unit, the machine and the stack that it can be looked up by.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Event {
    pub unit: Option<UnitName>,
    pub machine: Option<MachineId>,
    pub stack: Option<StackName>,
    pub text: String,
}

impl Event {
    /// An event that concerns no unit or machine in particular.
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    /// The same event, about this unit.
    pub fn of(self, unit: &UnitName) -> Self {
        Self { unit: Some(unit.clone()), ..self }
    }

    /// The same event, about this stack's rollouts.
    pub fn in_stack(self, stack: &StackName) -> Self {
        Self { stack: Some(stack.clone()), ..self }
    }

    /// The same event, on this machine.
    pub fn on<'a>(self, machine: impl Into<Option<&'a MachineId>>) -> Self {
        Self { machine: machine.into().cloned(), ..self }
    }
}

/// Whether an event's actor is that user. A credential's name is the whole actor, and a local user's
/// is its first word, as in `root on host1`.
pub fn is_done_by(actor: &str, user: &str) -> bool {
    actor.strip_prefix(user).is_some_and(|rest| rest.is_empty() || rest.starts_with(' '))
}
