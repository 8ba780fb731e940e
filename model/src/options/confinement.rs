//! `Confine=`: the bounds of a unit that a team has written, and an admin has not.

use std::fmt;
use std::str::FromStr;

use crate::machine::selector::MachineSelector;
use crate::name::InvalidName;
use crate::stack::name::StackName;

/// The daemon adds this to each unit of a confined stack. As part of the text it is part of the
/// version, and so goes wherever that goes: into rollbacks, backups and snapshots.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Confinement {
    /// The unit's `Conflicts=` and `Replaces=` reach only the units of this stack.
    pub stack: StackName,
    /// The unit runs only on workers to which an operator has given this metadata.
    pub machines: MachineSelector,
}

impl FromStr for Confinement {
    type Err = InvalidName;

    fn from_str(text: &str) -> Result<Self, InvalidName> {
        let (stack, machines) = text.split_once(' ').unwrap_or((text, ""));
        Ok(Self { stack: stack.parse()?, machines: machines.parse()? })
    }
}

impl fmt::Display for Confinement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.stack, self.machines)
    }
}
