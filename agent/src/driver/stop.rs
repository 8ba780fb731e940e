//! The stop step, and keeping track of the units that a stop takes down with it.

use std::time::Instant;

use fleet_model::{Nonce, UnitName};

use super::context::Driver;
use super::error::StepError;
use super::reload::linked_units;
use crate::manager::{BusError, Job, JobKind, Manager};
use crate::names;
use crate::state::{StartState, UnitCheckpoint};

/// After this many stops in a row, fighting whatever starts the unit only harms it.
const MAX_STOP_ATTEMPTS: u8 = 3;

impl<M: Manager> Driver<'_, M> {
    /// Ends the unit's current run, so that its file can go or its next run can start.
    pub(super) async fn stop(
        &mut self,
        name: &UnitName,
        batch_time: Instant,
    ) -> Result<(), StepError> {
        let Some(unit) = self.host.installed.get_mut(name) else { return Ok(()) };
        let wanted = self.desired.wanted.get(name);
        let keeps_file = wanted.is_some_and(|wanted| unit.has_version_of(&wanted.spec));
        let stopped_run = unit.checkpoint.run;
        unit.stopped_at = Some(batch_time);
        if unit.health_restarts.is_due(batch_time) {
            unit.note_restarts(1, batch_time);
        }
        unit.health_restarts.note_stop(batch_time);

        // Only a unit whose file must go is stopped again and again until it stays down.
        let earlier_attempts = if keeps_file { 0 } else { unit.stop_attempts };
        if earlier_attempts >= MAX_STOP_ATTEMPTS {
            unit.stop_attempts = 0;
            return Err(match unit.runs.failed_stop {
                Some(_) => StepError::WillNotStop,
                None => StepError::KeepsStarting,
            });
        }

        if unit.is_up() {
            if wanted.is_some() && !keeps_file {
                self.check_successor_can_start(name)?;
            }
            self.confirm_process_is_ours(name).await?;
            if earlier_attempts > 0 {
                self.stop_triggers_of(name, stopped_run).await?;
            }
            tracing::info!(unit = %name, "stopping {name}");
            self.enqueue_stop(name, stopped_run).await?;
            if let Some(unit) = self.host.installed.get_mut(name) {
                unit.stop_attempts = if keeps_file { 0 } else { earlier_attempts + 1 };
            }
        } else {
            // No job is queued, because it would still stop the units that require this one.
            self.reset_run_history(name).await?;
            self.observe_one(name).await?;
        }

        let run = wanted.map(|wanted| wanted.intent.run).or(stopped_run);
        self.update_checkpoint(name, |checkpoint| {
            let request = checkpoint.request;
            *checkpoint = UnitCheckpoint { run, request, ..UnitCheckpoint::default() };
        });
        Ok(())
    }

    /// The last check before a running unit is stopped for a new version.
    ///
    /// Preparing has shown that the new file can be written. But that may have been long ago, the
    /// links and the checkpoint need room too, and a unit that is only loaded may not be prepared.
    fn check_successor_can_start(&self, name: &UnitName) -> Result<(), StepError> {
        if self.files.is_full() {
            return Err(StepError::NoRoomToReplace);
        }
        if !self.files.has_room_to_reload() && self.needs_reload_to_replace(name) {
            return Err(StepError::NoRoomToReload);
        }
        Ok(())
    }

    /// systemd keeps the old definition in memory for as long as another unit refers to it.
    pub(super) fn needs_reload_to_replace(&self, name: &UnitName) -> bool {
        self.host.installed.values().any(|unit| {
            if unit.spec.name == *name {
                linked_units(&unit.spec).next().is_some()
            } else {
                names::refers_to(&unit.spec.pulls_in(), name)
            }
        })
    }

    /// Stops the sockets, timers and paths that keep starting the unit. They come back with it.
    async fn stop_triggers_of(
        &mut self,
        name: &UnitName,
        stopped_run: Option<Nonce>,
    ) -> Result<(), BusError> {
        for trigger in self.host.active_triggers_of(name) {
            let enqueued = self.systemd.enqueue(&trigger, JobKind::Stop).await?;
            self.mark_stopped_with(&trigger, enqueued.job, name, stopped_run);
        }
        Ok(())
    }

    /// Queues the stop of a unit that has this run, and notes the units that it takes down.
    pub(super) async fn enqueue_stop(
        &mut self,
        name: &UnitName,
        stopped_run: Option<Nonce>,
    ) -> Result<(), BusError> {
        let enqueued = self.systemd.enqueue(name, JobKind::Stop).await?;
        self.await_job(name, enqueued.job);
        for (other, job) in enqueued.others {
            if job.kind == JobKind::Stop
                && let Some(dependent) = self.host.installed.fleet_name(&other)
            {
                self.mark_stopped_with(&dependent, job, name, stopped_run);
            }
        }
        Ok(())
    }

    /// Notes that `job` stops a running unit because of `cause`, so that it is started again later.
    fn mark_stopped_with(
        &mut self,
        name: &UnitName,
        job: Job,
        cause: &UnitName,
        cause_run: Option<Nonce>,
    ) {
        let Some(unit) = self.host.installed.get_mut(name) else { return };
        if unit.is_started() && unit.is_up() {
            unit.observed.job = Some(job);
            let start = StartState::StoppedWith(cause.clone(), cause_run);
            self.update_checkpoint(name, |checkpoint| checkpoint.start = start);
        }
    }
}
