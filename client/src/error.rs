//! Why a call failed. The messages say what happened, and leave advice to the caller.

use std::error::Error as StdError;
use std::fmt;
use std::time::Duration;

use fleet_model::InvalidName;
use fleet_proto::{MAX_REQUEST_BYTES, Malformed};
use tonic::{Code, Status};

/// The fleetd that a client talks to, as errors describe it.
#[derive(Clone, Debug)]
pub struct Server {
    /// Its address or addresses, with the tunnel's host if there is one.
    pub name: String,
    /// How it is reached.
    pub route: Route,
}

impl fmt::Display for Server {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.name)
    }
}

/// How a server is reached, which tells what to suspect when it cannot be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// Straight to its address, with no token.
    Direct,
    /// Straight to its address, with a bearer token.
    WithToken,
    /// Through a tunnel, with or without a token.
    Tunnel,
}

/// Why a call to fleetd failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The connection could not be made, or it broke.
    #[error("cannot reach fleetd at {server}")]
    Unreachable { server: Server, source: Box<Status> },
    /// The call had no answer in time. It may still take effect.
    #[error("fleetd at {server} did not answer within {limit:.1?}")]
    Timeout { server: Server, limit: Duration },
    /// The server speaks gRPC and does not know the call, as etcd or an older fleetd would not.
    #[error("{server} does not serve this API")]
    Unimplemented { server: Server },
    /// fleetd answered with an error, whose message is written for users.
    #[error("{}", .0.message())]
    Status(Box<Status>),
    /// The client's deadline passed while it waited for a stream's next message.
    #[error("gave up waiting")]
    DeadlineExceeded,
    /// A stream ended while more was expected.
    #[error("fleetd stopped reporting")]
    StreamEnded,
    /// The request was not sent, because fleetd would refuse one so large.
    #[error("the files are over {MAX_REQUEST_BYTES} bytes together")]
    RequestTooLarge,
    /// fleetd cannot read the record of a unit that was asked for. This holds fleetd's words.
    #[error("{0}")]
    UnreadableUnit(String),
    /// An answer makes no sense to this version.
    #[error(transparent)]
    Malformed(#[from] Malformed),
    /// An answer holds a name that is not valid.
    #[error(transparent)]
    InvalidName(#[from] InvalidName),
}

impl Error {
    /// Classifies the failure of a call to `server`.
    pub(crate) fn from_status(status: Status, server: &Server) -> Self {
        // A status that came over the wire has no source. One that the transport made up has.
        if status.source().is_some() {
            Self::Unreachable { server: server.clone(), source: Box::new(status) }
        } else if status.code() == Code::Unimplemented {
            Self::Unimplemented { server: server.clone() }
        } else {
            Self::Status(Box::new(status))
        }
    }

    /// Whether the failure may pass by itself, as when fleetd or etcd is restarting.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Unreachable { .. } | Self::Timeout { .. } => true,
            Self::Status(status) => status.code() == Code::Unavailable,
            _ => false,
        }
    }

    /// Whether the caller's rights do not reach that far.
    pub fn is_denial(&self) -> bool {
        self.has_code(Code::PermissionDenied)
    }

    /// Whether fleetd has answered with that code.
    pub fn has_code(&self, code: Code) -> bool {
        matches!(self, Self::Status(status) if status.code() == code)
    }

    /// The gRPC status that fleetd or the transport gave, if there is one.
    pub fn status(&self) -> Option<&Status> {
        match self {
            Self::Unreachable { source: status, .. } | Self::Status(status) => Some(status),
            _ => None,
        }
    }

    /// The last error in the chain of sources, such as "Connection refused". The ones between say
    /// little more than "transport error".
    pub fn root_cause(&self) -> &(dyn StdError + 'static) {
        let mut cause: &(dyn StdError + 'static) = self;
        while let Some(source) = cause.source() {
            cause = source;
        }
        cause
    }
}
