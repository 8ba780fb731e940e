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
    Unreachable { address: IpAddr, cause: String, contact: Contact },
    #[error("the control host at {0} is too busy to answer")]
    Busy(IpAddr),
    /// The host has answered with an error. The text leaves the host out, so that a lasting error
    /// is logged once, whichever host gives it.
    #[error("a control host answers: {}", .0.message())]
    Refused(Status),
    #[error("the worker has changed to another control host")]
    ChangedHosts,
    #[error("a control host's answer cannot be used: {0}")]
    Malformed(#[from] Malformed),
    #[error("a control host's keys cannot be used: {0}")]
    Keys(#[from] fleet_pki::KeyringError),
    #[error("this host knows no control host; run `fleetd join` with a new token")]
    NoControlHosts,
    #[error(transparent)]
    Identity(#[from] fleet_pki::Error),
    #[error(transparent)]
    Tls(#[from] io::Error),
}

/// How far a call has got that has had no answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contact {
    /// Nothing listens there, or nothing comes back.
    None,
    /// The host was there, and the connection has broken. That is how a certificate is refused.
    BrokenOff,
}

impl Contact {
    fn after(cause: &(dyn Error + 'static)) -> Self {
        use io::ErrorKind::{
            AddrNotAvailable, ConnectionRefused, HostUnreachable, NetworkDown, NetworkUnreachable,
            TimedOut,
        };
        match cause.downcast_ref::<io::Error>().map(io::Error::kind) {
            Some(
                AddrNotAvailable | ConnectionRefused | HostUnreachable | NetworkDown
                | NetworkUnreachable | TimedOut,
            ) => Self::None,
            _ => Self::BrokenOff,
        }
    }
}

impl WorkerError {
    pub(crate) fn of_call(address: IpAddr, status: Status) -> Self {
        // A status has a source only if the transport has failed, and not if the host has sent it.
        let sources = std::iter::successors(status.source(), |&cause| cause.source());
        match sources.last() {
            Some(innermost) => Self::Unreachable {
                address,
                cause: innermost.to_string(),
                contact: Contact::after(innermost),
            },
            None => Self::Refused(status),
        }
    }

    pub(crate) fn no_answer(address: IpAddr) -> Self {
        Self::Unreachable { address, cause: "it gives no answer".into(), contact: Contact::None }
    }

    /// Whether the control plane is down or out of reach, and has not turned this machine away.
    pub(super) fn is_outage(&self) -> bool {
        match self {
            Self::Unreachable { contact, .. } => *contact == Contact::None,
            Self::Busy(_) => true,
            // The control host is up, and etcd is not.
            Self::Refused(status) => status.code() == Code::Unavailable,
            _ => false,
        }
    }

    /// Whether the cluster does not know this machine, as after `fleetctl remove-machine`.
    pub(super) fn is_denial(&self) -> bool {
        matches!(self, Self::Refused(status) if status.code() == Code::PermissionDenied)
    }
}

impl From<WorkerError> for LinkError {
    fn from(error: WorkerError) -> Self {
        if error.is_outage() { Self::outage(error) } else { Self::new(error) }
    }
}
