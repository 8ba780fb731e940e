//! The `/state` resource: what machines report of their units.

use axum::extract::{Path, State};
use axum::http::{StatusCode, Uri};
use fleet_proto::v1::UnitState;
use serde_json::{Value, json};

use super::error::{HttpError, HttpResult, check_complete};
use super::json::json_response;
use super::page::{PageRequest, query_values};
use super::state::HttpApi;

pub(super) async fn list(State(api): State<HttpApi>, uri: Uri) -> HttpResult {
    let requested = PageRequest::from_uri(&uri, api.page_size)?;
    let mut states = fetch_states(&api).await?;
    if let Some(id) = query_filter(&uri, "machineID") {
        states.retain(|state| machine_id(state) == id);
    }
    if let Some(name) = query_filter(&uri, "unitName") {
        states.retain(|state| state.name == name);
    }
    let page = requested.select(states)?;
    let states: Value = page.items.iter().map(state_to_json).collect();
    Ok(json_response(json!({"states": states, "nextPageToken": page.next_token})))
}

/// A global has a state on each machine, and this answers with the first.
pub(super) async fn get(State(api): State<HttpApi>, Path(name): Path<String>) -> HttpResult {
    let states = fetch_states(&api).await?;
    match states.iter().find(|state| state.name == name) {
        Some(state) => Ok(json_response(state_to_json(state))),
        None => Err(HttpError::new(StatusCode::NOT_FOUND, "unit state does not exist")),
    }
}

async fn fetch_states(api: &HttpApi) -> Result<Vec<UnitState>, HttpError> {
    let response = api.service.list_unit_states(Default::default()).await?;
    check_complete(&response.unreadable)?;
    Ok(response.states)
}

/// Only the first value of a filter counts, and an empty one filters nothing.
fn query_filter(uri: &Uri, name: &str) -> Option<String> {
    let first = query_values(uri, name).into_iter().next();
    first.filter(|value| !value.is_empty())
}

fn machine_id(state: &UnitState) -> &str {
    state.machine.as_ref().map_or("", |machine| &machine.id)
}

fn state_to_json(state: &UnitState) -> Value {
    json!({
        "name": state.name,
        "hash": state.hash,
        "machineID": machine_id(state),
        "systemdLoadState": state.load,
        "systemdActiveState": state.active,
        "systemdSubState": state.sub,
    })
}
