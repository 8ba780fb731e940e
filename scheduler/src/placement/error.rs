//! The ways in which a request to the planner can make no sense.

use fleet_model::{InvalidName, MachineId, UnitName};

/// A request or a question that makes no sense for the cluster. The message is for the operator.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidRequest {
    /// A drain names no machine.
    #[error("name a machine")]
    NoMachineNamed,
    /// A move names no unit.
    #[error("name a unit")]
    NoUnitNamed,
    /// A machine to drain, or to move to, is unknown or lost.
    #[error("machine {0} is not alive")]
    MachineNotAlive(MachineId),
    /// A move names a global.
    #[error("{0} is global, so it is on every machine that admits it")]
    MoveOfGlobal(UnitName),
    /// A move names a unit that is unknown or inactive.
    #[error("{0} is neither loaded nor launched; see `fleetctl list-unit-files`")]
    UnitNotLoaded(UnitName),
    /// A move names a unit that has no machine to leave.
    #[error("{0} is on no machine; see `fleetctl explain {0}`")]
    UnitNotPlaced(UnitName),
    /// A move excludes its own destination.
    #[error("machine {} is both the destination and excluded", .0.short())]
    DestinationExcluded(MachineId),
    /// No machine has the metadata that a move asks for.
    #[error("no machine has {key}={value}; see `fleetctl list-machines`")]
    NoMachineMatches { key: String, value: String },
    /// No machine has the metadata key that a failure domain names.
    #[error(transparent)]
    UnknownFailureDomain(InvalidName),
    /// The capacity for a global was asked for.
    #[error("{0} is global; `start --dry-run` shows the machines that admit it")]
    CapacityOfGlobal(UnitName),
    /// A further instance of the unit would have an invalid name, or invalid options.
    #[error("{unit} cannot be copied: {why}")]
    CannotCopy { unit: UnitName, why: String },
}
