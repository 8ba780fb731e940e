//! What an operator asks an operation to do.

use std::collections::BTreeSet;
use std::fmt;
use std::num::NonZeroU32;

use crate::machine::id::MachineId;
use crate::machine::live::Machine;
use crate::name::UnitName;

/// A drain, a move or a rebalance, with its flags.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Request {
    /// Empties the machines. With `force`, what cannot move is stopped.
    Drain { machines: BTreeSet<MachineId>, force: bool },
    /// Moves the units. With `leave_data`, stateful ones move too, and start without their data.
    Move {
        units: BTreeSet<UnitName>,
        to: Destination,
        exclude: BTreeSet<MachineId>,
        leave_data: bool,
    },
    /// Evens out the cluster. With `fenced`, fenced units are moved too. An uneven use of CPU counts
    /// `cpu_weight` times as much as that of any other resource.
    Rebalance { max_moves: Option<u32>, fenced: bool, cpu_weight: Option<NonZeroU32> },
}

/// Where a move may take its units.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Destination {
    /// Any other machine will do.
    Elsewhere,
    /// Only this machine will do.
    Machine(MachineId),
    /// Any machine with this metadata will do.
    Metadata { key: String, value: String },
}

impl Destination {
    /// Whether the machine is among those that were asked for.
    pub fn includes(&self, machine: &Machine) -> bool {
        match self {
            Self::Elsewhere => true,
            Self::Machine(id) => machine.id == *id,
            Self::Metadata { key, value } => machine.metadata.get(key) == Some(value),
        }
    }
}

/// A request is shown as the command that makes it.
impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Drain { machines, force } => {
                f.write_str(if *force { "drain --force" } else { "drain" })?;
                for machine in machines {
                    write!(f, " {}", machine.short())?;
                }
            }
            Self::Move { units, to, exclude, leave_data } => {
                f.write_str(if *leave_data { "move --leave-data" } else { "move" })?;
                for unit in units {
                    write!(f, " {unit}")?;
                }
                match to {
                    Destination::Elsewhere => {}
                    Destination::Machine(machine) => write!(f, " --to {}", machine.short())?,
                    Destination::Metadata { key, value } => write!(f, " --to {key}={value}")?,
                }
                for machine in exclude {
                    write!(f, " --exclude {}", machine.short())?;
                }
            }
            Self::Rebalance { max_moves, fenced, cpu_weight } => {
                f.write_str(if *fenced { "rebalance --fenced" } else { "rebalance" })?;
                if let Some(max_moves) = max_moves {
                    write!(f, " --max-moves {max_moves}")?;
                }
                if let Some(cpu_weight) = cpu_weight {
                    write!(f, " --cpu-weight {cpu_weight}")?;
                }
            }
        }
        Ok(())
    }
}
