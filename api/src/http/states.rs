//! `/state`

use axum::extract::{Path, State};
use axum::http::{StatusCode, Uri};
use fleet_proto::v1::UnitState;
use serde_json::{Value, json};

use super::Api;
use super::page::{Page, parameters};
use super::reply::{Failure, Reply, ok, whole};

fn machine_id(state: &UnitState) -> &str {
    state.machine.as_ref().map_or("", |machine| &machine.id)
}

fn to_json(state: &UnitState) -> Value {
    json!({
        "name": state.name,
        "hash": state.hash,
        "machineID": machine_id(state),
        "systemdLoadState": state.load,
        "systemdActiveState": state.active,
        "systemdSubState": state.sub,
    })
}

async fn fetch(api: &Api) -> Result<Vec<UnitState>, Failure> {
    let response = api.service.states().await?;
    whole(&response.unreadable)?;
    Ok(response.states)
}

pub(super) async fn list(State(api): State<Api>, uri: Uri) -> Reply {
    let page = Page::requested(&uri, api.page_size)?;
    let filter = |name| parameters(&uri, name).into_iter().next().filter(|value| !value.is_empty());
    let (machine, unit) = (filter("machineID"), filter("unitName"));
    let mut states = fetch(&api).await?;
    states.retain(|state| {
        machine.as_ref().is_none_or(|id| id == machine_id(state))
            && unit.as_ref().is_none_or(|name| *name == state.name)
    });
    let (states, token) = page.of(states)?;
    ok(json!({"states": states.iter().map(to_json).collect::<Value>(), "nextPageToken": token}))
}

pub(super) async fn get(State(api): State<Api>, Path(name): Path<String>) -> Reply {
    let state = fetch(&api).await?.into_iter().find(|state| state.name == name);
    ok(to_json(&state.ok_or(Failure::new(StatusCode::NOT_FOUND, "unit state does not exist"))?))
}
