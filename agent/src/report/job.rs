//! The status of a job.

use fleet_model::{DesiredState, JobReport, Phase, RunOutcome, RunReport, Unit, UnitName};

use super::phase::Verdict;
use crate::state::{HostState, InstalledUnit, StartState};

/// The job's runs. A unit that is no job has nothing to say.
pub(super) fn report_job(
    name: &UnitName,
    wanted: Option<&Unit>,
    installed: Option<&InstalledUnit>,
    host: &HostState,
) -> Option<JobReport> {
    let latest = host.runs.get(name);
    if latest.is_none() && !installed.is_some_and(|unit| unit.spec.is_job()) {
        return None;
    }
    // Once it has recorded a run's end, the leader asks only that the job be loaded.
    let is_recorded = |run: &RunReport| {
        let intent = wanted.map(|unit| unit.intent);
        run.end.is_some()
            && intent.is_some_and(|it| it.state == DesiredState::Loaded && it.run == run.nonce)
    };
    Some(JobReport {
        acknowledged: installed.and_then(|unit| unit.checkpoint.run),
        latest: latest.filter(|run| !is_recorded(run)).cloned(),
    })
}

/// The verdict on a job for which the agent has taken every step.
pub(super) fn verdict(wanted: &Unit, unit: &InstalledUnit, host: &HostState) -> Verdict {
    let name = &unit.spec.name;
    if let Some(cause) = unit.observed.failure_cause.as_ref().filter(|_| !unit.observed.is_loaded())
    {
        return Verdict::because(Phase::Failed, cause);
    }
    // `Running` would let the units that wait for this one start.
    if host.open_run(name).is_some() {
        return Verdict::because(Phase::Starting, "it is in the middle of a run");
    }
    if wanted.intent.is_put_back {
        return Verdict::because(Phase::Finished, "");
    }

    let has_run_this_version = unit.checkpoint.start != StartState::NotYet;
    let end = host.runs.get(name).and_then(|run| run.end.as_ref());
    match end.filter(|end| has_run_this_version && end.outcome == RunOutcome::Failed) {
        Some(end) => {
            let detail = format!("its last run failed: {}", end.detail);
            Verdict { is_failed_run: true, ..Verdict::because(Phase::Failed, detail) }
        }
        None => Verdict::because(Phase::Loaded, ""),
    }
}
