//! `/machines`

use axum::body::Body;
use axum::extract::State;
use axum::http::{StatusCode, Uri};
use axum::response::IntoResponse;
use fleet_model::MetadataChange;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Api;
use super::page::Page;
use super::reply::{Failure, Reply, ok, read_json, whole};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Operation {
    op: String,
    path: String,
    /// A string, as JSON Patch has it, or `{"value": string}`, as fleet had.
    value: Value,
}

pub(super) async fn list(State(api): State<Api>, uri: Uri) -> Reply {
    let page = Page::requested(&uri, api.page_size)?;
    let response = api.service.machines(Default::default()).await?;
    whole(&response.unreadable)?;
    let (machines, token) = page.of(response.machines)?;
    let machines =
        machines.iter().map(|m| json!({"id": m.id, "primaryIP": m.ip, "metadata": m.metadata}));
    ok(json!({"machines": machines.collect::<Value>(), "nextPageToken": token}))
}

pub(super) async fn patch(State(api): State<Api>, body: Body) -> Reply {
    let operations: Vec<Operation> = read_json(body).await?;
    let changes = operations.iter().map(change).collect::<Result<Vec<_>, _>>()?;
    api.service.set_metadata(&changes).await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

fn change(Operation { op, path, value }: &Operation) -> Result<MetadataChange, Failure> {
    let value = match op.as_str() {
        "add" | "replace" => Some(value.get("value").unwrap_or(value).as_str().unwrap_or_default()),
        "remove" => None,
        _ => return Err(Failure::bad_request(format!("op {op:?} is not add, replace or remove"))),
    };
    let ["", machine, "metadata", key] = path.split('/').collect::<Vec<_>>()[..] else {
        return Err(Failure::bad_request(format!("path {path:?} is not /MACHINE/metadata/KEY")));
    };
    MetadataChange::new(machine, key, value.map(str::to_owned)).map_err(Failure::bad_request)
}
