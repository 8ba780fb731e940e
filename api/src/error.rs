use fleet_model::stack::StackError;
use fleet_model::{InvalidName, Rejection};

use crate::space::HOW_TO_FREE_SPACE;

#[derive(Debug, thiserror::Error)]
pub(crate) enum ApiError {
    #[error("{0}")]
    Invalid(String),
    /// The caller has not proved who it is.
    #[error("{0}")]
    Unknown(String),
    #[error("{0}")]
    Denied(String),
    #[error("{0}")]
    NotFound(String),
    /// The request is well formed, but not for the unit as it is now.
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    Unavailable(String),
    #[error("{0}")]
    Internal(String),
}

impl From<InvalidName> for ApiError {
    fn from(error: InvalidName) -> Self {
        Self::Invalid(error.to_string())
    }
}

impl From<Rejection> for ApiError {
    fn from(rejection: Rejection) -> Self {
        let message = rejection.to_string();
        match rejection {
            Rejection::Unknown(_) => Self::NotFound(message),
            Rejection::Template(_) => Self::Invalid(message),
            Rejection::NotLoaded(_) | Rejection::Owned(..) | Rejection::Rolling(..) => {
                Self::Conflict(message)
            }
        }
    }
}

impl From<fleet_registry::Error> for ApiError {
    fn from(error: fleet_registry::Error) -> Self {
        use fleet_registry::Error::{Contended, Restoring, Unreachable, WatchEnded};
        match error {
            Unreachable(_) | WatchEnded(_) | Restoring | Contended => {
                Self::Unavailable(error.to_string())
            }
            _ if error.is_denial() => Self::Denied(format!(
                "{error}. A worker cannot answer for the cluster; run fleetctl on a control host, or with --credential"
            )),
            _ if error.is_out_of_space() => Self::Internal(format!("{error}. {HOW_TO_FREE_SPACE}")),
            _ => Self::Internal(error.to_string()),
        }
    }
}

impl From<fleet_scheduler::InvalidRequest> for ApiError {
    fn from(error: fleet_scheduler::InvalidRequest) -> Self {
        Self::Invalid(error.to_string())
    }
}

impl From<fleet_proto::Malformed> for ApiError {
    fn from(error: fleet_proto::Malformed) -> Self {
        Self::Invalid(error.to_string())
    }
}

impl From<StackError> for ApiError {
    fn from(error: StackError) -> Self {
        match error {
            StackError::Invalid(why) => Self::Invalid(why.to_string()),
            StackError::Unavailable(why) => Self::Unavailable(why),
        }
    }
}

impl From<fleet_pki::Error> for ApiError {
    fn from(error: fleet_pki::Error) -> Self {
        match error {
            fleet_pki::Error::Malformed(why) => Self::Invalid(why),
            _ => Self::Internal(error.to_string()),
        }
    }
}
