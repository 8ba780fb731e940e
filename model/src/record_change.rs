//! A change to a stored record, in the terms that the leader reasons in.
//!
//! The registry reports these as its watch brings them, and the scheduler decides what each one
//! invalidates. So neither needs to know the other.

use crate::{CopyId, MachineCondition, MachineId, Placement, UnitName, UnitStatus};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RecordChange {
    /// A command or a rollout has changed what is wanted of this unit.
    Unit(UnitName),
    /// A global unit has changed, which may concern any machine.
    Global,
    Placement(UnitName, Transition<Box<Placement>>),
    Assignment(UnitName),
    Status(UnitName, MachineId, Transition<Box<UnitStatus>>),
    /// What the machine offers, or what it is to run, has changed.
    Machine(MachineId),
    /// The machine reports this condition now, or none.
    Condition(MachineId, Option<MachineCondition>),
    /// The leader has changed what it expects of this machine: that it is alive, or that it returns.
    Roster(MachineId),
    Endpoint(CopyId),
    /// A run of this job has become due, begun or ended.
    Job(UnitName),
    /// A record has changed that every plan reads afresh, such as an operation or a stack.
    PlanInput,
    /// No plan depends on the record.
    Unrelated,
}

impl RecordChange {
    /// Whether a machine may have come, gone or changed.
    pub fn is_about_a_machine(&self) -> bool {
        matches!(self, Self::Machine(_) | Self::Condition(..) | Self::Roster(_))
    }
}

/// A record's value on both sides of a change. `None` means that it is absent or cannot be read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transition<T> {
    pub before: Option<T>,
    pub after: Option<T>,
}

impl<T: Clone> Transition<&T> {
    /// Most changes have only one side, and a busy leader has thousands of them waiting.
    pub fn boxed(self) -> Transition<Box<T>> {
        let boxed = |value: &T| Box::new(value.clone());
        Transition { before: self.before.map(boxed), after: self.after.map(boxed) }
    }
}
