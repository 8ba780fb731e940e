//! Reads the options by which units offer ports, find each other and wait for each other.

use std::num::NonZeroU16;
use std::time::Duration;

use super::inputs;
use super::runtime::DiscoveryOptions;
use super::table::Key;
use crate::discovery::name::{ServiceName, ServiceOrUnit};
use crate::discovery::port::{PortName, PortRequest};
use crate::inputs::file::FilePath;
use crate::inputs::file::JINJA_SUFFIX;
use crate::name::UnitName;
use crate::problem::Problem;
use crate::text::duration::parse_duration;

const MAX_PORTS: usize = 32;
const MAX_DEPENDENCIES: usize = 100;
/// `systemctl stop fleet` and rollouts wait for the delay, and have deadlines of their own.
const LONGEST_STOP_DELAY: Duration = Duration::from_secs(120);

impl DiscoveryOptions {
    /// Reads `NAME` or `NAME=NUMBER`.
    pub(super) fn add_port(&mut self, unit: &UnitName, term: &str) -> Result<(), Problem> {
        let help = "write Port=http to have a number chosen, or Port=sql=5432";
        let refuse = |why: String| Problem::error(why, help);
        let (name, request) = match term.split_once('=') {
            None => (term, PortRequest::Allocated),
            Some((name, number)) => {
                let bad_number = |_| refuse(format!("`{number}` is not a port from 1 to 65535"));
                (name, PortRequest::Fixed(number.parse::<NonZeroU16>().map_err(bad_number)?.get()))
            }
        };
        let name = name.parse::<PortName>().map_err(|error| refuse(error.to_string()))?;
        let has_variables = unit.runs_program() || unit.is_container_or_pod();
        if request == PortRequest::Allocated && !has_variables {
            let why = "only a service can be told which port was chosen for it";
            return Err(Problem::error(why, format!("give the number, as in Port={name}=8080")));
        }
        if self.ports.insert(name.clone(), request).is_some_and(|earlier| earlier != request) {
            return Err(refuse(format!("the port {name} is given twice")));
        }
        if self.ports.len() > MAX_PORTS {
            return Err(refuse(format!("a unit can have {MAX_PORTS} ports at most")));
        }
        Ok(())
    }

    pub(super) fn add_use(&mut self, unit: &UnitName, term: &str) -> Result<(), Problem> {
        if !unit.runs_program() {
            let help = "move it to the service that looks the name up";
            return Err(Problem::error("only a service or a container can have Uses=", help));
        }
        self.uses.insert(service(term)?);
        self.check_dependency_count()
    }

    pub(super) fn add_wait(&mut self, term: &str) -> Result<(), Problem> {
        let help =
            "name a service, as in WaitFor=db, or one unit in full, as in WaitFor=migrate.service";
        let subject =
            term.parse::<ServiceOrUnit>().map_err(|it| Problem::error(it.to_string(), help))?;
        match &subject {
            ServiceOrUnit::Unit(unit) if unit.is_template() => {
                return Err(Problem::error(
                    format!("{unit} is a template, which never runs"),
                    help,
                ));
            }
            ServiceOrUnit::Unit(_) => {}
            ServiceOrUnit::Service(service) => {
                self.uses.insert(service.clone());
            }
        }
        self.waits_for.insert(subject);
        self.check_dependency_count()
    }

    fn check_dependency_count(&self) -> Result<(), Problem> {
        if self.uses.len().max(self.waits_for.len()) <= MAX_DEPENDENCIES {
            return Ok(());
        }
        let why = format!("a unit can use or wait for {MAX_DEPENDENCIES} others at most");
        Err(Problem::error(why, "name fewer"))
    }

    /// Fills in the default service, and returns each fault with the option to blame for it.
    pub(super) fn complete(&mut self, unit: &UnitName) -> Vec<(Key, Problem)> {
        let mut faults = Vec::new();
        if self.service.is_none() && !self.ports.is_empty() {
            self.service = unit.prefix().parse().ok();
            if self.service.is_none() {
                let why = format!("{} cannot be the name of a service", unit.prefix());
                faults.push((Key::Port, Problem::error(why, "name one with Provides=")));
            }
        }
        if self.service.is_none() {
            let why = "the unit is no instance of a service, so it is never withdrawn";
            faults.push((Key::StopDelay, Problem::warning(why, "add Port= or Provides=")));
        }
        faults
    }
}

pub(super) fn service(term: &str) -> Result<ServiceName, Problem> {
    let help = "a service is named like its units, with no @ and no suffix: db for db@1.service";
    term.parse::<ServiceName>().map_err(|error| Problem::error(error.to_string(), help))
}

pub(super) fn live_file(term: &str) -> Result<FilePath, Problem> {
    let path = inputs::file(term)?;
    if path.as_str().strip_suffix(JINJA_SUFFIX).is_none_or(|it| it.is_empty() || it.ends_with('/'))
    {
        let help = "name the template, as in LiveFile=upstreams.conf.j2";
        return Err(Problem::error(format!("{path} does not end in {JINJA_SUFFIX}"), help));
    }
    Ok(path)
}

pub(super) fn stop_delay(term: &str) -> Result<Duration, Problem> {
    let is_zero = term == "0" || humantime::parse_duration(term) == Ok(Duration::ZERO);
    match parse_duration(term) {
        _ if is_zero => Ok(Duration::ZERO),
        Ok(delay) if delay <= LONGEST_STOP_DELAY => Ok(delay),
        _ => {
            let why = format!("`{term}` is not a time of up to {LONGEST_STOP_DELAY:?}");
            Err(Problem::error(why, "write StopDelay=10s"))
        }
    }
}
