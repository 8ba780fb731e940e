//! Why a worker's call to a control host has failed.

use std::error::Error;
use std::io;
use std::net::IpAddr;

use fleet_link::LinkError;
use fleet_proto::Malformed;
use tonic::{Code, Status};

#[derive(Debug, thiserror::Error)]
pub enum WorkerError {
    #[error("cannot reach the control host at {address}: {cause}")]
    Unreachable { address: IpAddr, cause: String },
    /// The host has answered with an error. The text leaves the host out, so that a lasting error
    /// is logged once, whichever host gives it.
    #[error("a control host answers: {}", .0.message())]
    Refused(Status),
    #[error("the worker has changed to another control host")]
    ChangedHosts,
    #[error("a control host's answer cannot be used: {0}")]
    Malformed(#[from] Malformed),
    #[error("this host knows no control host; run `fleetd join` with a new token")]
    NoControlHosts,
    #[error(transparent)]
    Identity(#[from] fleet_pki::Error),
    #[error(transparent)]
    Tls(#[from] io::Error),
}

impl WorkerError {
    pub(super) fn of_call(address: IpAddr, status: Status) -> Self {
        // A status has a source only if the transport has failed, and not if the host has sent it.
        let sources = std::iter::successors(status.source(), |&cause| cause.source());
        match sources.last() {
            Some(innermost) => Self::Unreachable { address, cause: innermost.to_string() },
            None => Self::Refused(status),
        }
    }

    pub(super) fn no_answer(address: IpAddr) -> Self {
        Self::Unreachable { address, cause: "it gives no answer".into() }
    }

    /// Whether the cluster does not know this machine, as after `fleetctl remove-machine`.
    pub(super) fn is_denial(&self) -> bool {
        matches!(self, Self::Refused(status) if status.code() == Code::PermissionDenied)
    }
}

impl From<WorkerError> for LinkError {
    fn from(error: WorkerError) -> Self {
        match &error {
            WorkerError::Unreachable { .. } => Self::outage(error),
            // The control host is up, and etcd is not.
            WorkerError::Refused(status) if status.code() == Code::Unavailable => {
                Self::outage(error)
            }
            _ => Self::new(error),
        }
    }
}
