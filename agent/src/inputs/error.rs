//! Why a unit's inputs could not be had. Users see these texts as the detail of its status.

use std::time::Duration;

use fleet_artifact::FetchError;
use fleet_link::LinkError;
use fleet_model::{SecretName, UnitName};

use crate::quadlet::error::QuadletError;
use crate::storage::disk::DiskError;

#[derive(Debug, thiserror::Error)]
pub(crate) enum InputError {
    #[error(transparent)]
    Disk(#[from] DiskError),
    #[error("cannot get its files and secrets from the cluster: {0}")]
    Cluster(#[from] LinkError),
    #[error("it was stored without {0}; submit it again")]
    NotStored(String),
    #[error("the artifact {artifact}: {cause}")]
    Artifact { artifact: String, cause: FetchError },
    #[error(transparent)]
    Quadlet(#[from] QuadletError),
    #[error("its folder of files: {0}")]
    Folder(FetchError),
    #[error("cannot seal its secrets to this machine: {0}")]
    Sealing(String),
    #[error("the secret {0} is not plain text, so it cannot be a variable or a header")]
    NotText(SecretName),
    #[error("its secrets are over {0} bytes together, which is systemd's limit")]
    SecretsTooLarge(usize),
    #[error(
        "Validate= has {outcome}; its output is in `fleetctl journal {unit}`, and on the machine in `journalctl -u {}`",
        unit.validation_service()
    )]
    Rejected { unit: UnitName, outcome: Rejection },
    #[error("{0}")]
    NotRendered(String),
    #[error("cannot run Validate=: {0}")]
    NotValidated(String),
    /// A task has panicked. That is a bug, but it is this unit's trouble alone.
    #[error(transparent)]
    Crashed(#[from] tokio::task::JoinError),
}

/// How a `Validate=` command has turned a version down.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Rejection {
    #[error("failed with {0}")]
    Failed(std::process::ExitStatus),
    #[error("not ended within {0:?}")]
    TimedOut(Duration),
}

impl InputError {
    /// Whether another try is of no use until someone asks again.
    pub fn is_final(&self) -> bool {
        matches!(self, Self::Artifact { cause, .. } if cause.is_final())
    }

    /// Whether this machine's disk is at fault, so that another machine might do better.
    pub fn is_of_disk(&self) -> bool {
        match self {
            Self::Disk(_) | Self::Quadlet(QuadletError::Disk(_)) => true,
            Self::Artifact { cause, .. } | Self::Folder(cause) => cause.is_of_disk(),
            _ => false,
        }
    }
}
