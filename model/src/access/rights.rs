//! What a caller may read and change, beyond the states and events that every caller may see.

use std::collections::BTreeSet;
use std::fmt;

use crate::machine::selector::MachineSelector;
use crate::stack::name::StackName;

/// Something that may hold passwords, and so is not part of the read-only role.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Grant {
    /// Unit files, and stacks' variables.
    Text,
    /// The output of `journal` and `status`.
    Logs,
}

impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Text => "text",
            Self::Logs => "logs",
        })
    }
}

/// What is a deployer's own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Team {
    /// They need not exist yet.
    pub stacks: BTreeSet<StackName>,
    /// The machines that the units of those stacks are confined to.
    pub machines: MachineSelector,
}

/// The default is that of a read-only credential with no grants.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Rights {
    Admin,
    Reader(BTreeSet<Grant>),
    Deployer(Team),
}

impl Default for Rights {
    fn default() -> Self {
        Self::Reader(BTreeSet::new())
    }
}

impl Rights {
    /// Whether the caller may read that of a stack or its units. `None` stands for a unit of no
    /// stack, and for the whole cluster.
    pub fn may_read(&self, what: Grant, stack: Option<&StackName>) -> bool {
        match self {
            Self::Reader(grants) => grants.contains(&what),
            Self::Admin | Self::Deployer(_) => self.may_change(stack),
        }
    }

    /// Whether the caller may roll out or restart a stack or its units.
    pub fn may_change(&self, stack: Option<&StackName>) -> bool {
        match self {
            Self::Admin => true,
            Self::Reader(_) => false,
            Self::Deployer(team) => stack.is_some_and(|stack| team.stacks.contains(stack)),
        }
    }
}
