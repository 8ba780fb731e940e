//! The ways in which a step can fail. Users see these texts as the detail of a unit's status.

use fleet_model::{InvalidFiles, UnitName};

use crate::inputs::error::InputError;
use crate::manager::BusError;
use crate::prepare::PrepareError;
use crate::storage::disk::DiskError;

/// Why one unit's step failed.
#[derive(Debug, thiserror::Error)]
pub(crate) enum StepError {
    #[error(transparent)]
    Bus(#[from] BusError),
    #[error(transparent)]
    Disk(#[from] DiskError),
    #[error("its new version could not be prepared: {0}")]
    NotPrepared(PrepareError),
    #[error("it could not be prepared: {0}")]
    NotPreparedAtAll(PrepareError),
    #[error(transparent)]
    Unsupported(#[from] InvalidFiles),
    #[error("the host has its own unit {name} ({evidence}); choose another name")]
    NameTaken { name: UnitName, evidence: String },
    #[error("something on the machine starts it again each time that it is stopped")]
    KeepsStarting,
    #[error("systemd cannot stop it, as with a mount that is in use; see its journal")]
    WillNotStop,
    #[error("the machine undoes each step as soon as it is taken")]
    NoProgress,
    #[error("it has Accept=yes, so it needs the template {0}; submit that")]
    NoTemplate(UnitName),
    #[error("the old version is left running, as there is no room to write the new one")]
    NoRoomToReplace,
    #[error(
        "the old version is left running, as systemd refuses to reload with under 16 MiB free in /run"
    )]
    NoRoomToReload,
}

impl StepError {
    /// What was wrong with the unit's inputs, if that is the cause.
    pub fn of_inputs(&self) -> Option<&InputError> {
        match self {
            Self::NotPrepared(PrepareError::Inputs(error))
            | Self::NotPreparedAtAll(PrepareError::Inputs(error)) => Some(error),
            _ => None,
        }
    }

    /// Whether this machine's disk is at fault.
    pub fn is_of_disk(&self) -> bool {
        matches!(self, Self::Disk(_)) || self.of_inputs().is_some_and(InputError::is_of_disk)
    }

    /// The host has its own unit under the name. `evidence` is its file, or how else that is known.
    pub fn name_taken(name: &UnitName, evidence: impl ToString) -> Self {
        Self::NameTaken { name: name.clone(), evidence: evidence.to_string() }
    }
}
