//! Renders a unit's live files from the endpoints of the services that they ask for.
//!
//! A hostile template can abort or hang the process that runs this, so the agent has a child do it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::{Arc, Mutex, PoisonError};

use minijinja::value::{Kwargs, Serde};
use minijinja::{Error, ErrorKind, Value};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::endpoint::{EndpointState, Endpoints, instances};
use super::name::ServiceName;
use super::port::Ports;
use crate::inputs::file::JINJA_SUFFIX;
use crate::inputs::file::{FilePath, MAX_STORED_FILE_BYTES};
use crate::jinja::Jinja;
use crate::machine::id::MachineId;
use crate::machine::metadata::Metadata;
use crate::name::UnitName;
use crate::stack::vars::Vars;

/// The machine follows each service that is asked for, so there must be an end to them.
const MAX_SERVICES: usize = 100;
const FUNCTION: &str = "service";
/// What every live file is given. A stack's variable of the same name is hidden.
pub(crate) const BUILT_IN: [&str; 4] = [FUNCTION, "unit", "machine", "ports"];
/// A live file is given these too, unless its stack has variables of these names.
pub(crate) const DEFAULTS: [&str; 2] = ["instance", "metadata"];

/// Texts, by their paths in a unit's folder.
pub type Texts = BTreeMap<FilePath, String>;

/// All that a unit's live files are rendered from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LiveInput {
    pub templates: Texts,
    pub unit: UnitName,
    pub machine: MachineId,
    pub metadata: Metadata,
    pub ports: Ports,
    /// The service that the machine offers the unit as an instance of.
    pub own_service: Option<ServiceName>,
    pub services: BTreeMap<ServiceName, ServiceView>,
}

/// A service as templates see it. It changes only if something that they can see does.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ServiceView {
    instances: Vec<InstanceView>,
    /// The instances whose ports are yet to be allocated are left out of the list.
    has_unlisted: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct InstanceView {
    address: IpAddr,
    ports: Ports,
    unit: UnitName,
    instance: String,
    machine: MachineId,
    metadata: Metadata,
    ready: bool,
}

/// What has come of one rendering.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LiveOutput {
    /// If the input has lacked any of these services, the outcome is of no use.
    pub asked: BTreeSet<ServiceName>,
    pub outcome: Result<Texts, NotRendered>,
}

/// Why there are no new live files.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum NotRendered {
    /// A service lacks the instances that a template needs. This says which.
    Waiting(String),
    Failed(String),
}

impl ServiceView {
    pub fn of(endpoints: &Endpoints) -> Self {
        let mut view = Self { instances: Vec::new(), has_unlisted: false };
        for (copy, endpoint) in instances(endpoints) {
            if endpoint.state == EndpointState::Placed {
                view.has_unlisted = true;
                continue;
            }
            view.instances.push(InstanceView {
                address: endpoint.address,
                ports: endpoint.ports.clone(),
                unit: copy.unit.clone(),
                instance: copy.unit.instance().unwrap_or_default().into(),
                machine: copy.machine.clone(),
                metadata: endpoint.metadata.clone(),
                ready: endpoint.is_ready(),
            });
        }
        view
    }
}

/// What the calls of `service` have found out, beside their results.
#[derive(Default)]
struct Calls {
    asked: BTreeSet<ServiceName>,
    waiting_for: Option<String>,
}

/// Renders all of the unit's live files, or none. `progress` is told of each before it is begun.
pub fn render_live_files(input: LiveInput, progress: &dyn Fn(&str)) -> LiveOutput {
    let input = Arc::new(input);
    let calls = Arc::new(Mutex::new(Calls::default()));
    let mut jinja = Jinja::new(&variables(&input));
    let function = {
        let (input, calls) = (input.clone(), calls.clone());
        move |name: &str, options: Kwargs| {
            service(
                &input,
                &mut calls.lock().unwrap_or_else(PoisonError::into_inner),
                name,
                &options,
            )
        }
    };
    jinja.define(FUNCTION, Value::from_function(function));

    let render = |(path, template): (&FilePath, &String)| {
        progress(path.as_str());
        render_one(&jinja, path, template).map_err(NotRendered::Failed)
    };
    let outcome = input.templates.iter().map(render).collect();
    let calls = std::mem::take(&mut *calls.lock().unwrap_or_else(PoisonError::into_inner));
    // An error may well come of the instances that are missing, so the wait is the better answer.
    let outcome = calls.waiting_for.map_or(outcome, |what| Err(NotRendered::Waiting(what)));
    LiveOutput { asked: calls.asked, outcome }
}

fn variables(input: &LiveInput) -> Vars {
    Vars::from([
        ("unit".into(), json!(input.unit)),
        ("instance".into(), json!(input.unit.instance().unwrap_or_default())),
        ("machine".into(), json!(input.machine)),
        ("metadata".into(), json!(input.metadata)),
        ("ports".into(), json!(input.ports)),
    ])
}

/// The error goes into a status, so it quotes nothing of the template.
fn render_one(
    jinja: &Jinja,
    path: &FilePath,
    template: &str,
) -> Result<(FilePath, String), String> {
    let rendered = jinja.render(path.as_str(), template);
    let text = rendered.map_err(|error| format!("{path}:{}: {}", error.line, error.cause))?;
    if text.len() as u64 > MAX_STORED_FILE_BYTES {
        return Err(format!("{path} comes to over {} MiB", MAX_STORED_FILE_BYTES >> 20));
    }
    let name = path.as_str().strip_suffix(JINJA_SUFFIX).unwrap_or(path.as_str());
    Ok((name.parse().map_err(|error| format!("{path}: {error}"))?, text))
}

/// `service(NAME, all=false, at_least=0)`.
fn service(
    input: &LiveInput,
    calls: &mut Calls,
    name: &str,
    options: &Kwargs,
) -> Result<Value, Error> {
    let refuse = |why: String| Error::new(ErrorKind::InvalidOperation, why);
    let all = options.get::<Option<bool>>("all")?.unwrap_or(false);
    let at_least = options.get::<Option<usize>>("at_least")?.unwrap_or(0);
    options.assert_all_used()?;
    let name = name.parse::<ServiceName>().map_err(|error| refuse(error.to_string()))?;
    if calls.asked.len() >= MAX_SERVICES && !calls.asked.contains(&name) {
        return Err(refuse(format!("live files can ask for {MAX_SERVICES} services at most")));
    }
    calls.asked.insert(name.clone());
    let Some(view) = input.services.get(&name) else { return Ok(Value::from(Vec::<Value>::new())) };

    let chosen: Vec<_> = view.instances.iter().filter(|it| all || it.ready).collect();
    // Peers that are started together must each find all the others, and themselves.
    let lacks_itself = input.own_service.as_ref() == Some(&name)
        && !chosen.iter().any(|instance| instance.unit == input.unit);
    if all && (view.has_unlisted || lacks_itself) {
        calls.waiting_for.get_or_insert(format!("the addresses of all instances of {name}"));
    } else if chosen.len() < at_least {
        let kind = if all { "" } else { " ready" };
        let found = chosen.len();
        calls
            .waiting_for
            .get_or_insert(format!("{name} to have {at_least}{kind} instances, not {found}"));
    }
    Ok(Serde(chosen).into())
}
