//! What every step works with, and the bookkeeping that they share.

use fleet_model::{Phase, RefusalKind, UnitName};

use super::client::SystemdClient;
use super::error::StepError;
use crate::inputs::collect::Collector;
use crate::inputs::error::InputError;
use crate::inputs::layout::Layout;
use crate::jobs::Runs;
use crate::manager::{BusError, Job};
use crate::placement::PlacementFacts;
use crate::prepare::{Preparations, PrepareError};
use crate::state::{DesiredUnits, HostState, StepFailure, UnitCheckpoint};
use crate::storage::disk::log_failure;
use crate::storage::{StateStore, TimerStamps, UnitFiles};
use crate::watchdog::Watchdog;

/// The parts of the agent that a step needs, borrowed for one call.
pub(crate) struct Driver<'a, M> {
    pub systemd: SystemdClient<'a, M>,
    pub files: &'a UnitFiles,
    pub inputs: &'a Layout,
    pub collector: &'a mut Collector,
    pub store: &'a StateStore,
    pub timer_stamps: &'a TimerStamps,
    pub watchdog: &'a Watchdog,
    pub desired: &'a DesiredUnits,
    pub host: &'a mut HostState,
    pub preparations: &'a mut Preparations,
    pub runs: &'a mut Runs,
}

impl<M> Driver<'_, M> {
    /// Changes the unit's checkpoint, and saves it. One that cannot be saved still holds until the
    /// daemon restarts.
    pub(super) fn update_checkpoint(
        &mut self,
        name: &UnitName,
        change: impl FnOnce(&mut UnitCheckpoint),
    ) {
        if let Some(unit) = self.host.installed.get_mut(name) {
            change(&mut unit.checkpoint);
            log_failure(self.store.save_checkpoint(&unit.spec, &unit.checkpoint));
        }
    }

    /// Notes that the unit has a job whose result the agent waits for.
    pub(super) fn await_job(&mut self, name: &UnitName, job: Job) {
        if let Some(unit) = self.host.installed.get_mut(name) {
            unit.observed.job = Some(job);
            unit.awaited_job = Some(job);
        }
    }

    /// Records how a unit's step went. A failure is that unit's alone, so this fails only if the
    /// connection to systemd is lost.
    pub fn record_outcome(
        &mut self,
        name: &UnitName,
        outcome: Result<(), StepError>,
    ) -> Result<(), BusError> {
        let earlier = self.host.step_failures.remove(name);
        let error = match outcome {
            Ok(()) => return Ok(()),
            Err(StepError::Bus(lost @ BusError::Lost(_))) => return Err(lost),
            Err(error) => error,
        };
        let detail = error.to_string();
        if earlier.is_none_or(|earlier| earlier.detail != detail) {
            tracing::warn!(unit = %name, "{name}: {detail}");
        }
        let failure = StepFailure {
            request: self.desired.request(name),
            phase: self.phase_after(name, &error),
            detail,
            may_retry: false,
            is_final: error.of_inputs().is_some_and(InputError::is_final),
        };
        self.host.step_failures.insert(name.clone(), failure);
        Ok(())
    }

    fn phase_after(&self, name: &UnitName, error: &StepError) -> Phase {
        match error {
            StepError::NameTaken { .. } => Phase::Refused(RefusalKind::NameTaken),
            // The fault is this machine's, so the engine is asked to find another.
            _ if error.is_of_disk() && self.could_go_elsewhere(name) => {
                Phase::Refused(RefusalKind::NotAdmitted)
            }
            _ => Phase::Failed,
        }
    }

    fn could_go_elsewhere(&self, name: &UnitName) -> bool {
        let is_regular = self.desired.wanted.get(name).is_some_and(|unit| !unit.spec.is_global());
        is_regular && !self.host.installed.contains_key(name)
    }

    /// Drops the preparations that are no longer wanted, records those that have ended as steps,
    /// and shows the rest to the diff.
    pub fn sync_preparations(&mut self) -> Result<(), BusError> {
        self.preparations.discard_unwanted(self.desired, self.host);
        for outcome in self.preparations.take_outcomes() {
            let name = &outcome.name;
            let result = outcome.result.map_err(|error| self.explain_unprepared(name, error));
            self.record_outcome(name, result)?;
        }
        self.host.preparations = self.preparations.states();
        Ok(())
    }

    fn explain_unprepared(&self, name: &UnitName, error: PrepareError) -> StepError {
        match error {
            PrepareError::Disk(_) if self.host.is_up(name) && self.files.is_full() => {
                StepError::NoRoomToReplace
            }
            // With nothing installed, this is the same fault as a failure to install.
            PrepareError::Disk(error) if !self.host.installed.contains_key(name) => error.into(),
            error if !self.host.installed.contains_key(name) => StepError::NotPreparedAtAll(error),
            error => StepError::NotPrepared(error),
        }
    }
}
