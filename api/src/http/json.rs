//! Reads and writes JSON bodies as fleet did, which was with Go's `encoding/json`.

use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::error::HttpError;

const MAX_BODY_BYTES: usize = 1024 * 1024;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

/// Answers with 200 and the body, from which empty fields are left out.
pub(super) fn json_response(body: Value) -> Response {
    let text = without_empty_fields(body).to_string();
    (StatusCode::OK, [(header::CONTENT_TYPE, "application/json")], text).into_response()
}

/// Reads a request's body. Keys are matched in lower case, and a null counts as a key left out.
pub(super) async fn read_json<T: DeserializeOwned>(body: Body) -> Result<T, HttpError> {
    let bytes = match tokio::time::timeout(BODY_TIMEOUT, to_bytes(body, MAX_BODY_BYTES)).await {
        Ok(Ok(bytes)) => bytes,
        Ok(Err(_)) => {
            let message =
                format!("the body is cut short, or over the limit of {MAX_BODY_BYTES} bytes");
            return Err(HttpError::new(StatusCode::PAYLOAD_TOO_LARGE, message));
        }
        Err(_) => return Err(HttpError::new(StatusCode::REQUEST_TIMEOUT, "the body is too slow")),
    };
    let undecodable = |error| HttpError::bad_request(format!("unable to decode body: {error}"));
    let value = serde_json::from_slice(&bytes).map_err(undecodable)?;
    serde_json::from_value(normalize_keys(value)).map_err(undecodable)
}

fn without_empty_fields(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(without_empty_fields).collect(),
        Value::Object(fields) => {
            let kept = fields.into_iter().filter(|(_, value)| !is_empty(value));
            kept.map(|(key, value)| (key, without_empty_fields(value))).collect()
        }
        other => other,
    }
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        Value::Bool(_) | Value::Number(_) => false,
    }
}

/// Puts every key in lower case, and drops those whose value is null.
fn normalize_keys(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(normalize_keys).collect(),
        Value::Object(fields) => {
            let given = fields.into_iter().filter(|(_, value)| !value.is_null());
            given.map(|(key, value)| (key.to_lowercase(), normalize_keys(value))).collect()
        }
        other => other,
    }
}
