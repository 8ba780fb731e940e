//! `/units`

use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::response::IntoResponse;
use fleet_model::{Command, DesiredState, Reading, Replace, UnitFile, UnitName, UnitSpec, Verb};
use fleet_proto::v1 as pb;
use fleet_registry::Scope;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Api;
use super::page::Page;
use super::reply::{Failure, Reply, ok, read_json, whole};
use crate::error::ApiError;
use crate::execute::checked_spec;
use crate::service::{parse_state, state};

#[derive(Default, Deserialize)]
#[serde(default)]
struct UnitBody {
    name: String,
    #[serde(rename = "desiredstate")]
    desired_state: String,
    options: Vec<OptionBody>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct OptionBody {
    section: String,
    name: String,
    value: String,
}

fn not_found() -> Failure {
    Failure::new(StatusCode::NOT_FOUND, "unit does not exist")
}

/// A stored unit's file, with the meaning that it runs with.
fn file_of(unit: &pb::Unit) -> Result<UnitFile, ApiError> {
    let reading = if unit.legacy_contents.is_empty() { Reading::Systemd } else { Reading::Legacy };
    UnitFile::parse_as(&unit.contents, reading).map_err(|e| ApiError::Internal(e.to_string()))
}

/// Options carry no comments, so a client that sends back what it got may not match the hash.
fn is_same(stored: &UnitFile, given: &UnitSpec) -> bool {
    stored.hash() == given.file.hash() || stored.canonical() == given.file.canonical()
}

fn to_json(unit: &pb::Unit, global_state: Option<DesiredState>) -> Result<Value, Failure> {
    let file = file_of(unit)?;
    let options = file.options().iter();
    let options =
        options.map(|o| json!({"section": o.section, "name": o.name, "value": o.written()}));
    let word = |state: Option<DesiredState>| state.map(|state| state.to_string());
    Ok(json!({
        "name": unit.name,
        "options": options.collect::<Value>(),
        "desiredState": word(parse_state(unit.desired_state()).ok()),
        "currentState": word(parse_state(unit.current_state()).ok().or(global_state)),
        "machineID": unit.machine.as_ref().map(|machine| &machine.id),
    }))
}

async fn fetch(api: &Api, names: Vec<String>) -> Result<Vec<pb::Unit>, Failure> {
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let response = api.service.units(pb::ListUnitsRequest { names, with_contents: true }).await?;
    whole(&response.unreadable)?;
    Ok(response.units)
}

pub(super) async fn list(State(api): State<Api>, uri: Uri) -> Reply {
    let page = Page::requested(&uri, api.page_size)?;
    let records = api.service.registry().await?.read(&Scope::UnitNames).await;
    let records = records.map_err(ApiError::from)?;
    whole(&records.damage())?;
    let (names, token) = page.of(records.unit_names().map(UnitName::to_string))?;
    let units = fetch(&api, names).await?;
    let units = units.iter().map(|unit| to_json(unit, Some(DesiredState::Inactive)));
    ok(json!({"units": units.collect::<Result<Value, _>>()?, "nextPageToken": token}))
}

pub(super) async fn get(State(api): State<Api>, Path(name): Path<String>) -> Reply {
    name.parse::<UnitName>().map_err(|_| not_found())?;
    let mut unit = fetch(&api, vec![name]).await?.pop().ok_or_else(not_found)?;
    let stopped = [unit.desired_state(), unit.current_state()] == [pb::State::Loaded; 2];
    if stopped && api.lag.hides_stop_of(&unit.name) {
        unit.set_current_state(pb::State::Launched);
    }
    ok(to_json(&unit, None)?)
}

pub(super) async fn delete(State(api): State<Api>, Path(name): Path<String>) -> Reply {
    let name = name.parse().map_err(|_| not_found())?;
    let command = Command { name, verb: Verb::Destroy, spec: None, replace: Replace::Never };
    let outcomes = api.service.execute(&[command]).await?;
    if outcomes.iter().all(|outcome| outcome.before() == pb::State::Unspecified) {
        return Err(not_found());
    }
    Ok(StatusCode::NO_CONTENT.into_response())
}

pub(super) async fn put(
    State(api): State<Api>,
    Path(name): Path<String>,
    headers: HeaderMap,
    body: Body,
) -> Reply {
    let content_type = headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let media_type = content_type.and_then(|value| value.split(';').next()).unwrap_or_default();
    if !media_type.trim().eq_ignore_ascii_case("application/json") {
        let message = "the Content-Type must be application/json";
        return Err(Failure::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message));
    }
    let body: UnitBody = read_json(body).await?;
    if !body.name.is_empty() && body.name != name {
        return Err(Failure::bad_request(format!(
            "the body names {}, but the URL {name}",
            body.name
        )));
    }
    let name: UnitName = name.parse().map_err(Failure::bad_request)?;
    let desired = desired_state(&body.desired_state)?;
    let options = body.options.iter().map(|o| [&*o.section, &*o.name, &*o.value]);
    let text = UnitFile::compose(options).map_err(Failure::bad_request)?;
    let given = (!text.is_empty()).then(|| checked_spec(&name, &text)).transpose()?;

    let stored = fetch(&api, vec![name.to_string()]).await?.pop();
    let stored_file = stored.as_ref().map(file_of).transpose()?;
    let spec = given.filter(|new| stored_file.as_ref().is_none_or(|old| !is_same(old, new)));
    let conflict = |message| Err(Failure::new(StatusCode::CONFLICT, message));
    let (status, desired) = match (&spec, &stored, desired) {
        (Some(_), ..) => (StatusCode::CREATED, desired.unwrap_or(DesiredState::Inactive)),
        (None, None, _) => return conflict("unit does not exist, and no options are given"),
        (None, Some(_), None) => return conflict("unit exists, and no desiredState is given"),
        // Clients repeat these freely, so one must not start a finished unit again.
        (None, Some(old), Some(desired)) if old.desired_state() == state(desired) => {
            return Ok(StatusCode::NO_CONTENT.into_response());
        }
        (None, Some(_), Some(desired)) => (StatusCode::NO_CONTENT, desired),
    };
    let command = Command { name, verb: Verb::towards(desired), spec, replace: Replace::Always };
    for outcome in api.service.execute(&[command]).await? {
        if (outcome.before(), outcome.after()) == (pb::State::Launched, pb::State::Loaded) {
            api.lag.note_stop(&outcome.name);
        }
    }
    Ok(status.into_response())
}

fn desired_state(word: &str) -> Result<Option<DesiredState>, Failure> {
    let states = [DesiredState::Inactive, DesiredState::Loaded, DesiredState::Launched];
    match states.into_iter().find(|state| state.to_string() == word) {
        None if !word.is_empty() => Err(Failure::bad_request(format!(
            "desiredState is {word:?}; it must be inactive, loaded or launched"
        ))),
        state => Ok(state),
    }
}
