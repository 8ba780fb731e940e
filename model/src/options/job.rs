//! Reads the options for jobs and for recovery from failure, and refuses what a job cannot have.

use std::time::Duration;

use super::table::SECTION;
use crate::job::schedule::{InvalidSchedule, Schedule};
use crate::name::UnitName;
use crate::problem::Problem;
use crate::text::duration::parse_duration;
use crate::text::words::parse_boolean;
use crate::unit_file::file::UnitFile;

const MAX_RETRIES: u32 = 100;
const MAX_RESTARTS_BEFORE_MOVE: u32 = 1000;

/// A service that has `Schedule=` or `Retries=` is a job. The leader acts on these.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct JobOptions {
    /// Without one, the job runs once for each version.
    pub schedule: Option<Schedule>,
    /// How many more attempts follow one that has failed or is lost.
    pub retries: u32,
}

/// `MoveAfter=`: so many restarts within so long a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MoveAfter {
    pub restarts: u32,
    pub within: Duration,
}

pub(super) fn schedule(term: &str) -> Result<Schedule, Problem> {
    let text = term.trim_matches(['"', '\'']);
    text.parse().map_err(|why| {
        let help = match why {
            InvalidSchedule::UnknownZone(_) => "name it in full, as in Europe/Berlin",
            _ => "use systemd's syntax, as in daily, *:0/15 or Mon..Fri 02:30 Europe/Berlin",
        };
        Problem::error(format!("`{text}` is no schedule: {why}"), help)
    })
}

pub(super) fn retries(term: &str) -> Result<u32, Problem> {
    term.parse().ok().filter(|count| *count <= MAX_RETRIES).ok_or_else(|| {
        let help = format!("write a number from 0 to {MAX_RETRIES}");
        Problem::error(format!("`{term}` is not a number of retries"), help)
    })
}

pub(super) fn move_after(term: &str) -> Result<MoveAfter, Problem> {
    let parse = || {
        let (restarts, within) = term.split_once('/')?;
        let restarts = restarts.trim().parse().ok()?;
        let within = parse_duration(within.trim()).ok()?;
        (1..=MAX_RESTARTS_BEFORE_MOVE).contains(&restarts).then_some(MoveAfter { restarts, within })
    };
    parse().ok_or_else(|| {
        let help =
            format!("write 1 to {MAX_RESTARTS_BEFORE_MOVE} restarts and a time, as in 5/10m");
        Problem::error(format!("`{term}` is not a rate of restarts"), help)
    })
}

/// The problems of a unit that is a job. Each is about what would keep a run from ending, or from
/// being the only one.
pub(super) fn refusals(unit: &UnitName, file: &UnitFile) -> Vec<Problem> {
    if !unit.runs_program() {
        let help = "put Schedule= and Retries= in the service, which then needs no timer";
        return vec![Problem::error(format!("{unit} is no service, so it cannot be a job"), help)];
    }

    let mut problems = Vec::new();
    let mut refuse = |section, name: &str, is_allowed: fn(&str) -> bool, help: &str| {
        let last = file.in_force(section).filter(|option| option.name == name).last();
        if let Some(option) = last.filter(|option| !is_allowed(&option.value)) {
            let message = format!("a job cannot have {name}={}", option.value);
            problems.push(Problem::error(message, help).at(&option.span));
        }
    };
    let never = |_: &str| false;
    let is_off = |value: &str| parse_boolean(value) != Some(true);
    let runs_in_foreground = |value: &str| matches!(value, "oneshot" | "simple" | "exec");
    refuse("Service", "Type", runs_in_foreground, "write Type=oneshot");
    refuse("Service", "RemainAfterExit", is_off, "remove it; the cluster remembers each run");
    refuse("Service", "Restart", |value| value == "no", "use Retries= in [X-Fleet]");
    refuse("Service", "RuntimeMaxSec", never, "limit a run with TimeoutStartSec=");
    refuse(SECTION, "Global", is_off, "use `fleetctl run --all`, or a global timer");
    refuse(SECTION, "Overlap", is_off, "remove it; a job's runs never overlap");
    for name in ["HealthCheck", "Port", "Provides", "MoveAfter"] {
        refuse(SECTION, name, never, "remove it; it is for services that keep running");
    }
    problems
}
