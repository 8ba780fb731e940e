//! The `/units` resource: listing, creating, changing and destroying units.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::response::IntoResponse;
use fleet_model::FileContents;
use fleet_model::{Command, DesiredState, Reading, Replace, UnitFile, UnitName, UnitSpec, Verb};
use fleet_proto::v1 as pb;
use fleet_registry::Scope;
use serde::Deserialize;
use serde_json::{Value, json};

use super::error::{HttpError, HttpResult, check_complete};
use super::json::{json_response, read_json};
use super::page::PageRequest;
use super::state::HttpApi;
use crate::convert::{encode_state, parse_state};
use crate::error::ApiError;
use crate::service::Service;
use crate::units::{list_units_in, parse_spec};

/// The body of a PUT. Its keys have been put in lower case.
#[derive(Default, Deserialize)]
#[serde(default)]
struct UnitBody {
    name: String,
    #[serde(rename = "desiredstate")]
    desired_state: String,
    options: Vec<OptionBody>,
}

/// One line of a unit file.
#[derive(Default, Deserialize)]
#[serde(default)]
struct OptionBody {
    section: String,
    name: String,
    value: String,
}

/// What a PUT asks for, once it has been checked.
struct PutRequest {
    name: UnitName,
    desired: Option<DesiredState>,
    /// There is none if the body has no options.
    spec: Option<Arc<UnitSpec>>,
}

pub(super) async fn list(State(api): State<HttpApi>, uri: Uri) -> HttpResult {
    let requested = PageRequest::from_uri(&uri, api.page_size)?;
    // The names come first, so that only the texts of one page are read.
    let records = api.service.view(&Scope::UnitNames).await?;
    check_complete(&records.damage())?;
    let page = requested.select(records.unit_names().map(UnitName::to_string))?;

    let mut units = Vec::new();
    for mut unit in fetch_units(&api.service, page.items).await? {
        // A global has no current state, which fleet's listing gave as inactive.
        if unit.current_state() == pb::State::Unspecified {
            unit.set_current_state(pb::State::Inactive);
        }
        units.push(unit_to_json(&unit)?);
    }
    let units = Value::Array(units);
    Ok(json_response(json!({"units": units, "nextPageToken": page.next_token})))
}

pub(super) async fn get(State(api): State<HttpApi>, Path(name): Path<String>) -> HttpResult {
    if name.parse::<UnitName>().is_err() {
        return Err(unit_not_found());
    }
    let mut unit = fetch_units(&api.service, vec![name]).await?.pop().ok_or_else(unit_not_found)?;
    let has_stopped =
        unit.desired_state() == pb::State::Loaded && unit.current_state() == pb::State::Loaded;
    if has_stopped && api.recent_stops.contains(&unit.name) {
        unit.set_current_state(pb::State::Launched);
    }
    Ok(json_response(unit_to_json(&unit)?))
}

pub(super) async fn delete(State(api): State<HttpApi>, Path(name): Path<String>) -> HttpResult {
    let name = name.parse().map_err(|_| unit_not_found())?;
    let command = Command { name, verb: Verb::Destroy, spec: None, replace: Replace::Never };
    let outcomes = api.service.execute(&[command], &FileContents::default()).await?;
    let existed = outcomes.iter().any(|outcome| outcome.before() != pb::State::Unspecified);
    if !existed {
        return Err(unit_not_found());
    }
    Ok(StatusCode::NO_CONTENT.into_response())
}

pub(super) async fn put(
    State(api): State<HttpApi>,
    Path(name): Path<String>,
    headers: HeaderMap,
    body: Body,
) -> HttpResult {
    check_content_type(&headers)?;
    let request = parse_put(&name, read_json(body).await?)?;
    let stored = read_for_put(&api.service, &request.name).await?;
    check_complete(&stored.unreadable)?;
    let Some(command) = decide_put(request, stored.units.first())? else {
        return Ok(StatusCode::NO_CONTENT.into_response());
    };
    let status = if command.spec.is_some() { StatusCode::CREATED } else { StatusCode::NO_CONTENT };
    for outcome in api.service.execute(&[command], &FileContents::default()).await? {
        if outcome.before() == pb::State::Launched && outcome.after() == pb::State::Loaded {
            api.recent_stops.insert(&outcome.name);
        }
    }
    Ok(status.into_response())
}

async fn fetch_units(service: &Service, names: Vec<String>) -> Result<Vec<pb::Unit>, HttpError> {
    // A request with no names would list every unit.
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let response = service.list_units(pb::ListUnitsRequest { names, with_contents: true }).await?;
    check_complete(&response.unreadable)?;
    Ok(response.units)
}

/// What a PUT writes depends on this, so it comes from the registry and not from the cache.
async fn read_for_put(
    service: &Service,
    name: &UnitName,
) -> Result<pb::ListUnitsResponse, ApiError> {
    let scope = Scope::Units([name.clone()].into());
    let records = service.joined_registry().await?.read(&scope).await?;
    Ok(list_units_in(&records))
}

fn check_content_type(headers: &HeaderMap) -> Result<(), HttpError> {
    let content_type = headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let media_type = content_type.and_then(|value| value.split(';').next()).unwrap_or_default();
    if media_type.trim().eq_ignore_ascii_case("application/json") {
        return Ok(());
    }
    let message = "the Content-Type must be application/json";
    Err(HttpError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message))
}

fn parse_put(name_in_url: &str, body: UnitBody) -> Result<PutRequest, HttpError> {
    if !body.name.is_empty() && body.name != name_in_url {
        let message = format!("the body names {}, but the URL {name_in_url}", body.name);
        return Err(HttpError::bad_request(message));
    }
    let name: UnitName = name_in_url.parse().map_err(HttpError::bad_request)?;
    let desired = parse_desired_state(&body.desired_state)?;
    let options = body.options.iter().map(|line| [&*line.section, &*line.name, &*line.value]);
    let text = UnitFile::compose(options).map_err(HttpError::bad_request)?;
    let spec =
        if text.is_empty() { None } else { Some(parse_spec(&name, &text, &Default::default())?) };
    Ok(PutRequest { name, desired, spec })
}

fn parse_desired_state(word: &str) -> Result<Option<DesiredState>, HttpError> {
    if word.is_empty() {
        return Ok(None);
    }
    let states = [DesiredState::Inactive, DesiredState::Loaded, DesiredState::Launched];
    match states.into_iter().find(|state| state.to_string() == word) {
        Some(state) => Ok(Some(state)),
        None => Err(HttpError::bad_request(format!(
            "desiredState is {word:?}; it must be inactive, loaded or launched"
        ))),
    }
}

/// Turns a PUT into a command, unless the unit is already as it asks. The command has a spec only if
/// the text is new.
fn decide_put(
    request: PutRequest,
    stored: Option<&pb::Unit>,
) -> Result<Option<Command>, HttpError> {
    let PutRequest { name, desired, spec } = request;
    let stored_file = stored.map(stored_file).transpose()?;
    let is_new = |spec: &Arc<UnitSpec>| {
        stored_file.as_ref().is_none_or(|stored| !is_same_file(stored, &spec.file))
    };
    let spec = spec.filter(is_new);

    let conflict = |message| HttpError::new(StatusCode::CONFLICT, message);
    let desired = if spec.is_some() {
        desired.unwrap_or(DesiredState::Inactive)
    } else {
        let stored =
            stored.ok_or_else(|| conflict("unit does not exist, and no options are given"))?;
        let desired =
            desired.ok_or_else(|| conflict("unit exists, and no desiredState is given"))?;
        // Clients repeat these freely, so one must not start a finished unit again.
        if stored.desired_state() == encode_state(desired) {
            return Ok(None);
        }
        desired
    };
    Ok(Some(Command { name, verb: Verb::towards(desired), spec, replace: Replace::Always }))
}

/// Options carry no comments, so a client that sends back what it got may not match the hash.
fn is_same_file(stored: &UnitFile, given: &UnitFile) -> bool {
    stored.hash() == given.hash() || stored.canonical() == given.canonical()
}

/// Parses a stored unit's file, with the meaning that it runs with.
fn stored_file(unit: &pb::Unit) -> Result<UnitFile, ApiError> {
    let reading = if unit.legacy_contents.is_empty() { Reading::Systemd } else { Reading::Legacy };
    UnitFile::parse_as(&unit.contents, reading).map_err(ApiError::UnreadableText)
}

fn unit_to_json(unit: &pb::Unit) -> Result<Value, ApiError> {
    let file = stored_file(unit)?;
    let options = file.options().iter().map(
        |option| json!({"section": option.section, "name": option.name, "value": option.written()}),
    );
    Ok(json!({
        "name": unit.name,
        "options": options.collect::<Value>(),
        "desiredState": state_word(unit.desired_state()),
        "currentState": state_word(unit.current_state()),
        "machineID": unit.machine.as_ref().map(|machine| &machine.id),
    }))
}

/// An unspecified state has no word, so its field is left out.
fn state_word(state: pb::State) -> Option<String> {
    parse_state(state).ok().map(|state| state.to_string())
}

fn unit_not_found() -> HttpError {
    HttpError::new(StatusCode::NOT_FOUND, "unit does not exist")
}
