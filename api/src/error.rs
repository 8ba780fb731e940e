//! Why a request has failed, and which kind of status that is in either protocol.

use std::io;

use fleet_link::LinkError;
use fleet_model::stack::{InvalidStack, StackError, UnusableSecret};
use fleet_model::{InvalidName, Rejection, UnitName, UnknownMachine};
use fleet_registry::{Error as RegistryError, InvalidBackup};
use tonic::{Code, Status};

use crate::advice::{HOW_TO_FREE_SPACE, HOW_TO_REFILL};
use crate::feature_level::FeatureNotAllowed;

/// The classes of failure, named after gRPC's codes. Each face has one status for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ErrorKind {
    InvalidArgument,
    /// The caller has not proved who it is.
    Unauthenticated,
    PermissionDenied,
    NotFound,
    /// The request is well formed, but does not suit the cluster as it is now.
    FailedPrecondition,
    /// Trying again later may help.
    Unavailable,
    Internal,
}

/// Why a request has failed.
///
/// A client is sent one line, so the text of each variant includes its cause. The cause is kept as a
/// typed field, but is not also given by `source`, which would have it printed twice.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ApiError {
    // These are the API's own refusals. They have a message, and no cause.
    #[error("{0}")]
    InvalidArgument(String),
    #[error("{0}")]
    Unauthenticated(String),
    #[error("{0}")]
    PermissionDenied(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    FailedPrecondition(String),
    /// A conditional write has lost to another client's. The text says what keeps changing.
    #[error("{0}")]
    WriteConflict(String),
    #[error(
        "fleetd has not joined the cluster: etcd has not answered yet; check that etcd_servers names it"
    )]
    StillJoining,
    #[error(
        "etcd has lost its quorum, so no machine can be removed. Start the other control hosts. If they are gone for good, run `fleetd recover` on one that is left"
    )]
    NoQuorumForRemoval,
    #[error("this control host does not sign with that authority")]
    OtherAuthority,

    // These come from other crates and modules, in their own words.
    #[error(transparent)]
    InvalidName(#[from] InvalidName),
    #[error(transparent)]
    Malformed(#[from] fleet_proto::Malformed),
    #[error(transparent)]
    Rejected(#[from] Rejection),
    #[error(transparent)]
    FeatureNotAllowed(#[from] FeatureNotAllowed),
    #[error(transparent)]
    UnknownMachine(#[from] UnknownMachine),
    #[error(transparent)]
    InvalidOperation(#[from] fleet_scheduler::InvalidRequest),
    #[error(transparent)]
    Stack(#[from] StackError),
    #[error(transparent)]
    UnknownStack(InvalidStack),
    #[error(transparent)]
    ControlRefused(InvalidStack),
    #[error(transparent)]
    UnreadableText(fleet_model::Problem),
    #[error(transparent)]
    Pki(#[from] fleet_pki::Error),
    #[error(transparent)]
    SecretKey(#[from] fleet_client::SecretKeyError),
    #[error(transparent)]
    UnusableSecret(#[from] UnusableSecret),
    #[error(transparent)]
    TaskFailed(#[from] tokio::task::JoinError),

    // These add context or advice to their cause.
    #[error("{}", with_advice(.0))]
    Registry(RegistryError),
    #[error("fleetd has not joined the cluster: {0}")]
    NotJoined(LinkError),
    #[error("no backup is made, as {0}. {HOW_TO_REFILL}")]
    NothingToBackUp(RegistryError),
    #[error("no backup is made, as {0}")]
    BackupFailed(InvalidBackup),
    #[error("the backup cannot be used: {0}")]
    UnusableBackup(InvalidBackup),
    #[error("this host's file of revocations cannot be used: {0}")]
    RevocationsFile(io::Error),
    #[error("it is revoked, but a restore would not know that: {0}")]
    RevocationNotRecorded(RegistryError),
    #[error("no random numbers: {0}")]
    NoRandomness(getrandom::Error),
    #[error("cannot ask systemd about {unit}: {cause}")]
    InspectFailed { unit: UnitName, cause: io::Error },
    #[error("cannot read the journal: {0}")]
    Journal(io::Error),
    #[error("cannot read the cgroups: {0}")]
    Cgroups(io::Error),
    #[error("cannot write the metrics: {0}")]
    Metrics(#[from] std::fmt::Error),
}

impl From<RegistryError> for ApiError {
    fn from(error: RegistryError) -> Self {
        Self::Registry(error)
    }
}

impl ApiError {
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::InvalidArgument(_)
            | Self::InvalidName(_)
            | Self::Malformed(_)
            | Self::InvalidOperation(_)
            | Self::UnusableBackup(_)
            | Self::Stack(StackError::Invalid(_))
            | Self::Pki(fleet_pki::Error::Malformed { .. }) => ErrorKind::InvalidArgument,
            Self::Unauthenticated(_) => ErrorKind::Unauthenticated,
            Self::PermissionDenied(_) | Self::Stack(StackError::Forbidden(_)) => {
                ErrorKind::PermissionDenied
            }
            Self::NotFound(_) | Self::UnknownMachine(_) | Self::UnknownStack(_) => {
                ErrorKind::NotFound
            }
            Self::FailedPrecondition(_)
            | Self::WriteConflict(_)
            | Self::FeatureNotAllowed(_)
            | Self::ControlRefused(_)
            | Self::SecretKey(_)
            | Self::UnusableSecret(_)
            | Self::NothingToBackUp(_) => ErrorKind::FailedPrecondition,
            Self::StillJoining
            | Self::NotJoined(_)
            | Self::NoQuorumForRemoval
            | Self::OtherAuthority
            | Self::Stack(StackError::Unavailable(_)) => ErrorKind::Unavailable,
            Self::UnreadableText(_)
            | Self::Pki(_)
            | Self::TaskFailed(_)
            | Self::BackupFailed(_)
            | Self::RevocationsFile(_)
            | Self::RevocationNotRecorded(_)
            | Self::NoRandomness(_)
            | Self::Journal(_)
            | Self::Cgroups(_)
            | Self::Metrics(_)
            | Self::InspectFailed { .. } => ErrorKind::Internal,
            Self::Rejected(rejection) => kind_of_rejection(rejection),
            Self::Registry(error) => kind_of_registry_error(error),
        }
    }
}

impl From<ApiError> for Status {
    fn from(error: ApiError) -> Self {
        let code = match error.kind() {
            ErrorKind::InvalidArgument => Code::InvalidArgument,
            ErrorKind::Unauthenticated => Code::Unauthenticated,
            ErrorKind::PermissionDenied => Code::PermissionDenied,
            ErrorKind::NotFound => Code::NotFound,
            ErrorKind::FailedPrecondition => Code::FailedPrecondition,
            ErrorKind::Unavailable => Code::Unavailable,
            ErrorKind::Internal => Code::Internal,
        };
        Self::new(code, error.to_string())
    }
}

fn kind_of_rejection(rejection: &Rejection) -> ErrorKind {
    match rejection {
        Rejection::Unknown(_) => ErrorKind::NotFound,
        Rejection::Template(_) => ErrorKind::InvalidArgument,
        Rejection::NotLoaded(_) | Rejection::Owned(..) | Rejection::Rolling(..) => {
            ErrorKind::FailedPrecondition
        }
    }
}

fn kind_of_registry_error(error: &RegistryError) -> ErrorKind {
    match error {
        RegistryError::Unreachable(_)
        | RegistryError::WatchEnded(_)
        | RegistryError::Restoring
        | RegistryError::Contended => ErrorKind::Unavailable,
        RegistryError::MissingFile(_)
        | RegistryError::MissingValue(_)
        | RegistryError::SecretKey(_) => ErrorKind::FailedPrecondition,
        _ if error.is_denial() => ErrorKind::PermissionDenied,
        _ => ErrorKind::Internal,
    }
}

/// Adds what to do to the refusals of etcd that a caller can do something about.
fn with_advice(error: &RegistryError) -> String {
    if error.is_out_of_space() {
        // etcd may apply the very write that fills it, and still answer with this error.
        format!(
            "{error}. If this command has filled it, it may have been stored. {HOW_TO_FREE_SPACE}"
        )
    } else {
        error.to_string()
    }
}

#[cfg(test)]
mod tests {
    use std::error::Error;

    use super::*;

    #[test]
    fn a_registry_error_keeps_its_text_and_decides_the_kind() {
        for (cause, kind) in [
            (RegistryError::Restoring, ErrorKind::Unavailable),
            (RegistryError::Contended, ErrorKind::Unavailable),
            (RegistryError::Emptied, ErrorKind::Internal),
        ] {
            let text = cause.to_string();
            let error = ApiError::from(cause);
            assert_eq!(error.kind(), kind);
            assert_eq!(error.to_string(), text);
            assert!(error.source().is_none(), "the cause would be printed twice");
        }
    }
}
