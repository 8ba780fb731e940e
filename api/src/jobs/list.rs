//! Lists jobs, and their runs.

use fleet_model::{DesiredState, Grant, Job, JobProblem, Run, UnitName, WallTime};
use fleet_proto::v1::{self as pb, list_jobs_response, list_runs_response};
use fleet_proto::{format_optional, parse_optional};
use fleet_registry::{Records, Scope};
use futures_util::Stream;

use crate::access::Caller;
use crate::error::ApiError;
use crate::service::Service;

impl Service {
    pub(crate) async fn list_runs(
        &self,
        request: pb::ListRunsRequest,
    ) -> Result<pb::ListRunsResponse, ApiError> {
        let only = parse_optional(&request.name)?;
        Ok(listing(&self.view(&Scope::Everything).await?, only.as_ref(), &Caller::current()))
    }

    pub(crate) async fn follow_runs(
        &self,
        request: pb::ListRunsRequest,
    ) -> Result<impl Stream<Item = Result<pb::ListRunsResponse, ApiError>> + use<>, ApiError> {
        let name: UnitName = request.name.parse()?;
        self.check_joined().await?;
        let caller = Caller::current();
        let scope = Scope::Jobs([name.clone()].into());
        Ok(self.each_change(scope, move |records| listing(records, Some(&name), &caller)))
    }

    pub(crate) async fn list_jobs(&self) -> Result<pb::ListJobsResponse, ApiError> {
        let records = self.view(&Scope::Everything).await?;
        let now = WallTime::now();
        let jobs =
            records.job_names().into_iter().filter_map(|name| describe_job(&records, name, now));
        Ok(pb::ListJobsResponse { jobs: jobs.collect(), unreadable: records.damage() })
    }
}

/// A record that cannot be read is among the listing's damage, and gives no entry.
fn describe_job(
    records: &Records,
    name: &UnitName,
    now: WallTime,
) -> Option<list_jobs_response::Entry> {
    let unit = records.unit(name).ok()??;
    let schedule = unit.spec.job()?.schedule.as_ref();
    let job = records.job(name).ok()?.unwrap_or(Job::NEW);
    let problem = job.problem(&unit, now).filter(|_| unit.intent.state != DesiredState::Inactive);
    // The slots that have come during a run get none of their own.
    let next = job.next_slot(&unit).and_then(|slot| match job.active {
        Some(_) if slot <= now => schedule?.next_after(now),
        _ => Some(slot),
    });
    Some(list_jobs_response::Entry {
        name: name.to_string(),
        schedule: format_optional(schedule.map(|schedule| schedule.as_str())),
        enabled: unit.intent.state == DesiredState::Launched,
        active: job.active.as_ref().map(Into::into),
        last: job.last.as_ref().map(Into::into),
        next: next.map(|slot| slot.0),
        problem: format_optional(problem.map(JobProblem::word)),
    })
}

fn listing(records: &Records, only: Option<&UnitName>, caller: &Caller) -> pb::ListRunsResponse {
    let active = records.jobs().filter_map(|(name, job)| Some((name, job.active.as_ref()?)));
    let all = records.ended_runs().chain(active);
    let mut runs: Vec<_> =
        all.filter(|(name, _)| only.is_none_or(|it| is_named(name, it))).collect();
    runs.sort_by_key(|(name, run)| (run.due, *name, run.number));

    let entries = runs.into_iter().map(|(name, run)| describe_run(records, name, run, caller));
    pb::ListRunsResponse { runs: entries.collect(), unreadable: records.damage() }
}

/// Whether the job is the one that is asked for, a copy of it, or an instance of it.
fn is_named(job: &UnitName, wanted: &UnitName) -> bool {
    let mut names = std::iter::once(job.clone()).chain(job.original());
    names.any(|name| name == *wanted || name.template().as_ref() == Some(wanted))
}

fn describe_run(
    records: &Records,
    name: &UnitName,
    run: &Run,
    caller: &Caller,
) -> list_runs_response::Entry {
    let may_read_logs = caller.rights.may_read(Grant::Logs, records.ownership(name).owner.as_ref());
    let mut entry = list_runs_response::Entry {
        job: name.to_string(),
        run: Some(if may_read_logs { run.into() } else { (&run.without_output()).into() }),
        ..Default::default()
    };
    if run.started.is_some() || run.end.is_some() {
        return entry;
    }

    // What held up an earlier request says nothing about this run.
    let Ok(Some(unit)) = records.unit(name) else { return entry };
    let request = unit.intent.request;
    let Some(placement) = records.placement(name).filter(|it| it.request == request) else {
        return entry;
    };
    entry.unplaced = placement.is_waiting();
    if entry.unplaced {
        entry.obstacle.clone_from(&placement.reason);
    } else if let Some(status) = placement.machine().and_then(|it| records.status(name, it))
        && status.request == request
        && !status.is_ready()
        && !status.is_failed_run
        && run.site.is_none()
    {
        entry.obstacle.clone_from(&status.detail);
    }
    entry
}
