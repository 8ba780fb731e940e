//! Names the jobs that have failed, are lost or are overdue.

use fleet_model::{DesiredState, Job, JobProblem, UnitName, WallTime};
use fleet_proto::v1::Finding;
use fleet_registry::Records;

use super::check::Check;

/// A cluster that has no jobs has no findings.
pub(super) fn check_jobs(records: &Records, now: WallTime) -> Vec<Finding> {
    let mut count = 0;
    let mut faults = Vec::new();
    for (name, job) in records.jobs() {
        // A unit that cannot be read has a finding of its own.
        let Ok(Some(unit)) = records.unit(name) else { continue };
        if unit.spec.is_job() && unit.intent.state != DesiredState::Inactive {
            count += 1;
            faults.extend(job.problem(&unit, now).map(|problem| fault(name, job, problem)));
        }
    }
    if count == 0 {
        return Vec::new();
    }
    Check::JOBS.summarize(faults, format!("none of {count} has failed or is overdue"))
}

fn fault(name: &UnitName, job: &Job, problem: JobProblem) -> Finding {
    let running = job.active.as_ref().filter(|run| run.started.is_some());
    let advice = match (problem, running) {
        (JobProblem::BadRun(run), Some(next)) => {
            format!("See `fleetctl runs {name} {}`; its {next} now", run.number)
        }
        (JobProblem::BadRun(run), None) => {
            format!("See `fleetctl runs {name} {}`; `fleetctl run {name}` tries again", run.number)
        }
        (JobProblem::Overdue(_), Some(run)) => {
            format!("Its {run} still; if that has hung, use `fleetctl run --cancel {name}`")
        }
        (JobProblem::Overdue(_), None) => {
            format!("See `fleetctl runs {name}` for what it waits for")
        }
    };
    Check::JOBS.problem(format!("{name}: {problem}"), advice)
}
