//! Why a page cannot be shown, or an action not be taken.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use fleet_model::InvalidName;
use tonic::Code;

use crate::page::Page;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("You are not signed in.")]
    SignedOut,
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Forbidden(String),
    /// The cluster as it is now does not allow the action.
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    InvalidName(#[from] InvalidName),
    #[error(transparent)]
    Api(#[from] fleet_client::Error),
    #[error(transparent)]
    Malformed(#[from] fleet_proto::Malformed),
    #[error("no random numbers: {0}")]
    NoRandomness(getrandom::Error),
    #[error(transparent)]
    TaskFailed(#[from] tokio::task::JoinError),
}

impl Error {
    pub fn refused(why: impl ToString) -> Self {
        Self::Refused(why.to_string())
    }

    pub fn is_signed_out(&self) -> bool {
        self.status() == StatusCode::UNAUTHORIZED
    }

    pub fn status(&self) -> StatusCode {
        match self {
            Self::SignedOut => StatusCode::UNAUTHORIZED,
            Self::NotFound(_) => StatusCode::NOT_FOUND,
            Self::Forbidden(_) => StatusCode::FORBIDDEN,
            Self::Refused(_) => StatusCode::CONFLICT,
            Self::InvalidName(_) => StatusCode::BAD_REQUEST,
            Self::Api(error) if error.is_transient() => StatusCode::SERVICE_UNAVAILABLE,
            Self::Api(error) => match error.status().map(tonic::Status::code) {
                Some(Code::Unauthenticated) => StatusCode::UNAUTHORIZED,
                Some(Code::PermissionDenied) => StatusCode::FORBIDDEN,
                Some(Code::NotFound) => StatusCode::NOT_FOUND,
                Some(Code::InvalidArgument) => StatusCode::BAD_REQUEST,
                Some(Code::FailedPrecondition) => StatusCode::CONFLICT,
                _ => StatusCode::INTERNAL_SERVER_ERROR,
            },
            Self::Malformed(_) | Self::NoRandomness(_) | Self::TaskFailed(_) => {
                StatusCode::INTERNAL_SERVER_ERROR
            }
        }
    }

    pub fn into_page(self) -> Page {
        let title = match self.status() {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => "Not allowed",
            StatusCode::NOT_FOUND => "Not found",
            StatusCode::BAD_REQUEST | StatusCode::CONFLICT => "Refused",
            _ => "The cluster cannot be read",
        };
        Page::notice(title, self.status(), &self.to_string())
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        self.into_page().into_response()
    }
}
