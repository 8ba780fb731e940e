//! The `/machines` resource: listing machines, and patching their metadata.

use axum::body::Body;
use axum::extract::State;
use axum::http::{StatusCode, Uri};
use axum::response::IntoResponse;
use fleet_model::MetadataChange;
use fleet_proto::v1 as pb;
use serde::Deserialize;
use serde_json::{Value, json};

use super::error::{HttpError, HttpResult, check_complete};
use super::json::{json_response, read_json};
use super::page::PageRequest;
use super::state::HttpApi;

/// One operation of a JSON Patch.
#[derive(Default, Deserialize)]
#[serde(default)]
struct PatchOperation {
    op: String,
    path: String,
    /// This is a string, as JSON Patch has it, or `{"value": string}`, as fleet had it.
    value: Value,
}

pub(super) async fn list(State(api): State<HttpApi>, uri: Uri) -> HttpResult {
    let requested = PageRequest::from_uri(&uri, api.page_size)?;
    let response = api.service.list_machines(pb::ListMachinesRequest::default()).await?;
    check_complete(&response.unreadable)?;
    let page = requested.select(response.machines)?;
    let machines: Value = page.items.iter().map(machine_to_json).collect();
    Ok(json_response(json!({"machines": machines, "nextPageToken": page.next_token})))
}

pub(super) async fn patch(State(api): State<HttpApi>, body: Body) -> HttpResult {
    let operations: Vec<PatchOperation> = read_json(body).await?;
    let changes = operations.iter().map(parse_operation).collect::<Result<Vec<_>, _>>()?;
    api.service.set_metadata(&changes).await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

fn machine_to_json(machine: &pb::Machine) -> Value {
    json!({"id": machine.id, "primaryIP": machine.ip, "metadata": machine.metadata})
}

fn parse_operation(operation: &PatchOperation) -> Result<MetadataChange, HttpError> {
    let PatchOperation { op, path, value } = operation;
    let value = match op.as_str() {
        "add" | "replace" => {
            let unwrapped = value.get("value").unwrap_or(value);
            Some(unwrapped.as_str().unwrap_or_default().to_owned())
        }
        "remove" => None,
        _ => {
            return Err(HttpError::bad_request(format!("op {op:?} is not add, replace or remove")));
        }
    };
    let segments: Vec<_> = path.split('/').collect();
    let ["", machine, "metadata", key] = segments[..] else {
        return Err(HttpError::bad_request(format!("path {path:?} is not /MACHINE/metadata/KEY")));
    };
    MetadataChange::new(machine, key, value).map_err(HttpError::bad_request)
}
