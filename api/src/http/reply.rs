//! JSON as fleet read and wrote it.

use std::time::Duration;

use axum::body::Body;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::error::ApiError;

const MAX_BODY_BYTES: usize = 1024 * 1024;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) type Reply = Result<Response, Failure>;

pub(crate) struct Failure {
    status: StatusCode,
    message: String,
}

impl Failure {
    pub fn new(status: StatusCode, message: impl ToString) -> Self {
        Self { status, message: message.to_string() }
    }

    pub fn bad_request(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }
}

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        match error {
            ApiError::Invalid(message) => Self::bad_request(message),
            ApiError::Unknown(message) => Self::new(StatusCode::UNAUTHORIZED, message),
            ApiError::Denied(message) => Self::new(StatusCode::FORBIDDEN, message),
            ApiError::NotFound(message) => Self::new(StatusCode::NOT_FOUND, message),
            ApiError::Conflict(message) => Self::new(StatusCode::CONFLICT, message),
            ApiError::Internal(message) => Self::new(StatusCode::INTERNAL_SERVER_ERROR, message),
            // Clients match these words. The daemon's log has the cause.
            ApiError::Unavailable(_) => Self::new(
                StatusCode::SERVICE_UNAVAILABLE,
                "fleet server unable to communicate with etcd",
            ),
        }
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let Self { status, message } = self;
        respond(status, &json!({"error": {"code": status.as_u16(), "message": message}}))
    }
}

fn respond(status: StatusCode, body: &Value) -> Response {
    (status, [(header::CONTENT_TYPE, "application/json")], body.to_string()).into_response()
}

pub(super) fn ok(body: Value) -> Reply {
    Ok(respond(StatusCode::OK, &without_empty_fields(body)))
}

fn without_empty_fields(value: Value) -> Value {
    let is_empty = |value: &Value| match value {
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        other => other.is_null() || other == "",
    };
    match value {
        Value::Array(items) => items.into_iter().map(without_empty_fields).collect(),
        Value::Object(fields) => {
            let kept = fields.into_iter().filter(|(_, value)| !is_empty(value));
            kept.map(|(key, value)| (key, without_empty_fields(value))).collect()
        }
        other => other,
    }
}

/// This API has no way to say that a list is incomplete, and a missing row reads as deleted.
pub(super) fn whole(unreadable: &[String]) -> Result<(), Failure> {
    unreadable.first().map_or(Ok(()), |line| Err(ApiError::Internal(line.clone()).into()))
}

/// Keys are matched in lower case, and a null is a key left out.
pub(super) async fn read_json<T: DeserializeOwned>(body: Body) -> Result<T, Failure> {
    let bytes =
        tokio::time::timeout(BODY_TIMEOUT, axum::body::to_bytes(body, MAX_BODY_BYTES)).await;
    let bytes =
        bytes.map_err(|_| Failure::new(StatusCode::REQUEST_TIMEOUT, "the body is too slow"))?;
    let too_large = format!("the body is cut short, or over the limit of {MAX_BODY_BYTES} bytes");
    let bytes = bytes.map_err(|_| Failure::new(StatusCode::PAYLOAD_TOO_LARGE, too_large))?;
    let parsed = serde_json::from_slice(&bytes).map(folded).and_then(serde_json::from_value);
    parsed.map_err(|error| Failure::bad_request(format!("unable to decode body: {error}")))
}

fn folded(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(folded).collect(),
        Value::Object(fields) => {
            let given = fields.into_iter().filter(|(_, value)| !value.is_null());
            given.map(|(key, value)| (key.to_lowercase(), folded(value))).collect()
        }
        other => other,
    }
}
