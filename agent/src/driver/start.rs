//! The start and acknowledge steps, which serve a request for a unit that is installed.

use std::time::Duration;

use fleet_model::{Container, DesiredState, Intent, Unit, UnitName, UnitSpec};

use super::context::Driver;
use super::error::StepError;
use crate::manager::{BusError, Enqueued, Job, JobKind, Manager, unless_refused};
use crate::names;
use crate::state::{Failures, InstalledUnit, StartState, UnitCheckpoint};

/// How long what a preparation has found in Podman is taken to hold.
const PREPARATION_LIFETIME: Duration = Duration::from_secs(30);

impl<M: Manager> Driver<'_, M> {
    /// Queues the unit's start, after checking that systemd will run the right file.
    pub(super) async fn start(&mut self, wanted: &Unit) -> Result<(), StepError> {
        let spec = &wanted.spec;
        let name = &spec.name;
        self.refresh_definitions_for(spec).await?;

        let Some(unit) = self.host.installed.get(name) else { return Ok(()) };
        let was_pulled_in_by_this_batch = unit.is_started()
            && unit.checkpoint.request == wanted.intent.request
            && unit.checkpoint.fence_trips >= self.host.fences.trips;
        // A unit that has just been found to lack its inputs is given them first, by the next diff.
        if was_pulled_in_by_this_batch || unit.lacks_inputs {
            return Ok(());
        }
        if self.asks_for_recheck(name) {
            return Ok(());
        }
        let Some(unit) = self.host.installed.get(name) else { return Ok(()) };
        let load_error = unit.observed.load_error();
        let has_run = unit.observed.is_failed() || unit.checkpoint.start != StartState::NotYet;

        // This comes before the load error, which may be about a file of the host's.
        self.confirm_file_is_ours(name).await?;
        if let Some(load_error) = load_error {
            return Err(BusError::Refused(load_error).into());
        }
        if has_run {
            self.reset_run_history(name).await?;
        }
        if names::is_socket(name) {
            self.make_way_for_socket(spec).await?;
        }
        if let Some(last_trigger) = self.desired.history(name).last_trigger {
            self.timer_stamps.advance(name, last_trigger)?;
        }

        tracing::info!(unit = %name, "starting {name}");
        if spec.is_job() {
            self.runs.begin(self.host, name, wanted.intent.run)?;
        }
        let enqueued = match self.enqueue_start(spec).await {
            Err(BusError::Refused(why)) => {
                return Err(self.explain_refusal(name, why).await?.into());
            }
            outcome => outcome?,
        };
        self.await_job(name, enqueued.job);
        self.acknowledge(name, &wanted.intent);
        self.revive_dependents_of(name);
        for (other, job) in enqueued.others {
            if job.kind == JobKind::Start
                && let Some(dependency) = self.host.installed.fleet_name(&other)
            {
                self.mark_pulled_in(&dependency, job);
            }
        }
        Ok(())
    }

    /// The start of a stub is when systemd first reads its file, and so finds any fault in that.
    async fn explain_refusal(
        &mut self,
        name: &UnitName,
        why: String,
    ) -> Result<BusError, BusError> {
        self.observe_one(name).await?;
        let load_error = self.host.installed.get(name).and_then(|unit| unit.observed.load_error());
        Ok(BusError::Refused(load_error.unwrap_or(why)))
    }

    /// Since a container was prepared, its image may have been pruned or its name taken. Podman would
    /// then pull with no login, or remove what has the name. So the next diff prepares it again.
    fn asks_for_recheck(&mut self, name: &UnitName) -> bool {
        let Some(unit) = self.host.installed.get_mut(name) else { return false };
        let is_recent =
            unit.prepared_at.take().is_some_and(|at| at.elapsed() < PREPARATION_LIFETIME);
        let container = Container::of(name, &unit.spec.file);
        let may_be_stale = unit.spec.runtime.pull_secret.is_some()
            || container.is_some_and(|container| container.given_name().is_some());
        unit.is_recheck_due = may_be_stale && !is_recent;
        unit.lacks_inputs = unit.is_recheck_due;
        unit.is_recheck_due
    }

    /// Has the units that are down only for want of this one started again with it. Otherwise the
    /// rollback of a version that could not start would leave them down.
    fn revive_dependents_of(&mut self, name: &UnitName) {
        let can_be_joined = name.is_container_or_pod();
        let is_waiting = |unit: &&InstalledUnit| {
            let is_down_for_it = match &unit.checkpoint.start {
                StartState::Failed(cause) if cause == StartState::DEPENDENCY_FAILED => {
                    names::refers_to(&unit.spec.requires(), name)
                }
                // A container cannot outlast the pod or the container whose network it shares.
                StartState::Failed(_) | StartState::Started => {
                    can_be_joined
                        && !unit.spec.runs_to_completion()
                        && unit.spec.quadlet_references().contains_key(name)
                }
                StartState::NotYet | StartState::StoppedWith(..) => false,
            };
            is_down_for_it && !unit.is_up() && !unit.spec.is_job()
        };
        let waiting = self.host.installed.values().filter(is_waiting);
        for dependent in Vec::from_iter(waiting.map(|unit| unit.spec.name.clone())) {
            let start = StartState::StoppedWith(name.clone(), None);
            self.update_checkpoint(&dependent, |checkpoint| checkpoint.start = start);
        }
    }

    /// Makes sure that systemd has the right files for the unit and for all that it pulls in. A
    /// socket, for one, fails to start if its service's file is missing.
    async fn refresh_definitions_for(&mut self, spec: &UnitSpec) -> Result<(), BusError> {
        let mut needed = spec.pulls_in();
        needed.insert(spec.name.clone());
        for reference in &needed {
            if let Some(name) = self.host.installed.fleet_name(&reference.in_systemd()) {
                self.repair(&name);
            }
        }
        if needed.iter().any(|reference| self.is_outdated(reference)) {
            self.reload_if_outdated().await?;
            self.observe_one(&spec.name).await?;
        }
        Ok(())
    }

    /// A unit with conditions is pinned until its job has ended. Otherwise systemd would forget
    /// that it had skipped the start before the agent could ask.
    async fn enqueue_start(&self, spec: &UnitSpec) -> Result<Enqueued, BusError> {
        let name = &spec.name;
        if !spec.has_conditions() {
            return self.systemd.enqueue(name, JobKind::Start).await;
        }
        self.systemd.pin(name).await?;
        let enqueued = self.systemd.enqueue(name, JobKind::Start).await;
        if enqueued.is_err() {
            unless_refused(self.systemd.unpin(name).await)?;
        }
        enqueued
    }

    /// Takes a job that systemd has added for a dependency as that unit's own start.
    fn mark_pulled_in(&mut self, name: &UnitName, job: Job) {
        let Some(wanted) = self.desired.wanted.get(name) else { return };
        let Some(unit) = self.host.installed.get(name) else { return };
        let is_wanted_run = unit.checkpoint.run == Some(wanted.intent.run);
        // A unit with conditions needs a start of its own, to learn whether they were met.
        // So does a job, to have its run noted.
        let needs_own_start = unit.spec.has_conditions() || unit.spec.is_job();
        if is_wanted_run && !self.desired.is_only_loaded(name) && !needs_own_start {
            self.await_job(name, job);
            self.acknowledge(name, &wanted.intent);
        }
    }

    /// Notes in the unit's checkpoint that the request has been served.
    pub(super) fn acknowledge(&mut self, name: &UnitName, intent: &Intent) {
        let Some(unit) = self.host.installed.get_mut(name) else { return };
        if unit.checkpoint.request != intent.request {
            unit.failures = Failures::default();
        }
        let is_launched = intent.state == DesiredState::Launched;
        let served = UnitCheckpoint {
            run: Some(intent.run),
            request: intent.request,
            start: if is_launched { StartState::Started } else { StartState::NotYet },
            is_start_pending: unit.has_job(JobKind::Start),
            fence_trips: self.host.fences.trips.max(unit.checkpoint.fence_trips),
            reload: unit.checkpoint.reload,
        };
        self.update_checkpoint(name, |checkpoint| *checkpoint = served);
    }
}
