//! Errors as fleet's HTTP API sent them.

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::json;

use crate::error::{ApiError, ErrorKind};

/// What a handler returns.
pub(super) type HttpResult = Result<Response, HttpError>;

/// A status and a message, ready to be sent.
pub(crate) struct HttpError {
    status: StatusCode,
    message: String,
}

impl HttpError {
    pub(super) fn new(status: StatusCode, message: impl ToString) -> Self {
        Self { status, message: message.to_string() }
    }

    pub(super) fn bad_request(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }
}

impl From<ApiError> for HttpError {
    fn from(error: ApiError) -> Self {
        let status = match error.kind() {
            ErrorKind::InvalidArgument => StatusCode::BAD_REQUEST,
            ErrorKind::Unauthenticated => StatusCode::UNAUTHORIZED,
            ErrorKind::PermissionDenied => StatusCode::FORBIDDEN,
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            ErrorKind::FailedPrecondition => StatusCode::CONFLICT,
            ErrorKind::Internal => StatusCode::INTERNAL_SERVER_ERROR,
            ErrorKind::Unavailable => {
                // Clients match these words. The daemon's log has the cause.
                let message = "fleet server unable to communicate with etcd";
                return Self::new(StatusCode::SERVICE_UNAVAILABLE, message);
            }
        };
        Self::new(status, error)
    }
}

impl IntoResponse for HttpError {
    fn into_response(self) -> Response {
        let Self { status, message } = self;
        let body = json!({"error": {"code": status.as_u16(), "message": message}});
        (status, [(header::CONTENT_TYPE, "application/json")], body.to_string()).into_response()
    }
}

/// Fails if any record could not be read. This API has no way to say that a list is incomplete, and
/// a client would take a missing row for a deleted one.
pub(super) fn check_complete(unreadable: &[String]) -> Result<(), HttpError> {
    match unreadable.first() {
        Some(line) => Err(HttpError::new(StatusCode::INTERNAL_SERVER_ERROR, line)),
        None => Ok(()),
    }
}
