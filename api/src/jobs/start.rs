//! Makes a run due, or has it cancelled. The leader does the rest.

use std::sync::Arc;

use fleet_model::{
    DesiredState, Event, FileContents, Intent, Job, Nonce, Rejection, Run, RunCause, Unit,
    UnitName, UnitSpec, WallTime,
};
use fleet_proto::v1 as pb;
use fleet_registry::{Records, Scope};

use crate::access::Caller;
use crate::conflict::retry_on_conflict;
use crate::error::ApiError;
use crate::events::{audit, log};
use crate::service::Service;
use crate::units::{parse_contents, parse_spec};

impl Service {
    pub(crate) async fn start_run(
        &self,
        request: pb::StartRunRequest,
    ) -> Result<pb::StartRunResponse, ApiError> {
        let name: UnitName = request.name.parse()?;
        if name.is_template() {
            return Err(Rejection::Template(name).into());
        }
        let nonce = Nonce(request.request);
        if nonce <= Nonce::IMPORTED {
            return Err(ApiError::InvalidArgument("the request must be a number above 1".into()));
        }

        let Some(text) = &request.contents else {
            retry_on_conflict(|| self.try_to_run_stored(&name, nonce)).await?;
            return Ok(pb::StartRunResponse { name: name.to_string() });
        };
        Caller::current().require_admin()?;
        let spec = parse_spec(&name.copy_named(nonce.0 as u32)?, text, &request.files)?;
        let files = parse_contents(request.file_contents)?;
        require_job(&spec)?;
        self.check_features(&[&spec]).await?;
        self.check_unambiguous(&[&spec]).await?;
        retry_on_conflict(|| self.try_to_run_copy(&name, &spec, &files, nonce)).await?;
        Ok(pb::StartRunResponse { name: spec.name.to_string() })
    }

    async fn try_to_run_stored(&self, name: &UnitName, nonce: Nonce) -> Result<(), ApiError> {
        let records = self.read_job(name).await?;
        let mut unit = records.unit(name)?.ok_or_else(|| Rejection::Unknown(name.clone()))?;
        require_job(&unit.spec)?;
        if has_run_for(&records, name, nonce) {
            return Ok(());
        }
        let new = || Job { count: records.last_run_number(name), ..Job::default() };
        let mut job = records.job(name)?.cloned().unwrap_or_else(new);
        if let Some(active) = &job.active {
            return Err(ApiError::FailedPrecondition(format!(
                "{name} cannot run twice at once, and its {active}; wait, or use `fleetctl run --cancel {name}`"
            )));
        }

        // A job that is only stored needs a machine. To load it does not enable its schedule.
        let is_inactive = unit.intent.state == DesiredState::Inactive;
        if is_inactive {
            unit.intent = Intent::new(unit.intent.text, DesiredState::Loaded, nonce);
        }
        // A machine's refusal stands until there is a new request, which must cause no further run.
        let is_refused = records.placement(name).is_some_and(|it| !it.refused_by.is_empty());
        if is_refused {
            unit.intent.request = nonce;
            job.answered = nonce;
        }
        job.active = Some(job.new_run(&unit, RunCause::Command(nonce), WallTime::now()));
        let no_files = FileContents::default();
        let to_load = (is_inactive || is_refused).then_some((&unit, &no_files));
        self.store_job(&records, name, &job, to_load, format!("asked for run {}", job.count)).await
    }

    async fn try_to_run_copy(
        &self,
        original: &UnitName,
        spec: &UnitSpec,
        files: &FileContents,
        nonce: Nonce,
    ) -> Result<(), ApiError> {
        let name = &spec.name;
        let scope = Scope::Jobs([name.clone(), original.clone()].into());
        let records = self.joined_registry().await?.read(&scope).await?;
        if has_run_for(&records, name, nonce) {
            return Ok(());
        }
        if records.intent(name).is_some() || records.last_run_number(name) > 0 {
            return Err(ApiError::FailedPrecondition(format!("{name} is taken; try again")));
        }

        let mut spec = spec.clone();
        if spec.secret_names().next().is_some() {
            let secrets = self.registry.read(&Scope::Secrets).await?.copy_secrets();
            spec = spec.with_secrets(&secrets, &records.ownership(original).stack_of(original))?;
        }
        let intent = Intent::new(spec.file.id(), DesiredState::Loaded, nonce);
        let unit = Unit { spec: Arc::new(spec), intent };
        let mut job = Job { is_temporary: true, ..Job::default() };
        job.active = Some(job.new_run(&unit, RunCause::Command(nonce), WallTime::now()));
        self.store_job(&records, name, &job, Some((&unit, files)), "asked for a run".into()).await
    }

    pub(crate) async fn cancel_run(
        &self,
        request: pb::CancelRunRequest,
    ) -> Result<pb::CancelRunResponse, ApiError> {
        let name: UnitName = request.name.parse()?;
        let only = request.request.map(|nonce| RunCause::Command(Nonce(nonce)));
        let attempt = || async {
            let records = self.read_job(&name).await?;
            if records.intent(&name).is_none() && records.last_run_number(&name) == 0 {
                return Err(Rejection::Unknown(name.clone()).into());
            }
            let mut job = records.job(&name)?.cloned().unwrap_or_default();
            let is_meant = |run: &&mut Run| only.is_none_or(|cause| run.cause == cause);
            let Some(run) = job.active.as_mut().filter(is_meant) else { return Ok(None) };
            let number = run.number;
            let why = if request.timed_out {
                "has given up waiting for it"
            } else {
                "has asked for that"
            };
            run.cancellation = Some(format!("{} {why}", Caller::current().name));
            self.store_job(&records, &name, &job, None, format!("cancelled run {number}")).await?;
            Ok(Some(number))
        };
        Ok(pb::CancelRunResponse { number: retry_on_conflict(attempt).await? })
    }

    /// Reads the job's records for a write, and fails unless the caller may change it.
    async fn read_job(&self, name: &UnitName) -> Result<Records, ApiError> {
        let records =
            self.joined_registry().await?.read(&Scope::Jobs([name.clone()].into())).await?;
        Caller::current().require_change(name, records.ownership(name).owner.as_ref())?;
        Ok(records)
    }

    async fn store_job(
        &self,
        seen: &Records,
        name: &UnitName,
        job: &Job,
        unit: Option<(&Unit, &FileContents)>,
        event: String,
    ) -> Result<(), ApiError> {
        let audit = audit([Event::new(event).of(name)]);
        if !self.registry.store_job(seen, name, job, unit, &audit).await?.is_stored() {
            return Err(ApiError::WriteConflict(format!("{name} keeps changing; try again")));
        }
        log(audit);
        Ok(())
    }
}

fn require_job(spec: &UnitSpec) -> Result<(), ApiError> {
    if spec.is_job() {
        return Ok(());
    }
    let name = &spec.name;
    Err(ApiError::FailedPrecondition(format!("{name} is no job; give it Schedule= or Retries=")))
}

/// A write that seemed to lose may have lost to itself, when it was repeated after a timeout.
fn has_run_for(records: &Records, name: &UnitName, nonce: Nonce) -> bool {
    let active = records.job(name).ok().flatten().and_then(|job| job.active.as_ref());
    records.ended_runs_of(name).chain(active).any(|run| run.cause == RunCause::Command(nonce))
}
