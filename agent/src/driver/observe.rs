//! Asking systemd about units, to keep the host's state true.

use std::time::Instant;

use fleet_model::UnitName;

use super::context::Driver;
use crate::manager::{BusError, JobKind, Manager, ObservedState, unless_refused};
use crate::state::RunHistory;

impl<M: Manager> Driver<'_, M> {
    /// Looks at every installed unit.
    pub async fn observe_all(&mut self) -> Result<(), BusError> {
        let names = self.host.installed.names();
        self.observe(&names).await
    }

    /// Looks at these units, in one call.
    pub async fn observe(&mut self, names: &[UnitName]) -> Result<(), BusError> {
        let states = self.systemd.look_up(names).await?;
        for (name, observed) in names.iter().zip(states) {
            self.record_observation(name, observed).await?;
        }
        Ok(())
    }

    pub(super) async fn observe_one(&mut self, name: &UnitName) -> Result<(), BusError> {
        self.observe(std::slice::from_ref(name)).await
    }

    async fn record_observation(
        &mut self,
        name: &UnitName,
        mut observed: ObservedState,
    ) -> Result<(), BusError> {
        let Some(unit) = self.host.installed.get_mut(name) else { return Ok(()) };
        if observed.failure_cause.is_none() {
            observed.failure_cause = self.systemd.failure_cause(name, &observed).await?;
        }
        // The first look at a unit that was found running is no change.
        let active = &observed.state.active;
        if *active != unit.observed.state.active
            && !unit.observed.is_unknown()
            && !unit.observed.is_reload_with(active)
        {
            unit.changed_at = Some(Instant::now());
        }
        if !observed.is_active() {
            unit.active_since = None;
        } else if unit.active_since.is_none() {
            unit.active_since = unless_refused(self.systemd.active_since(name).await)?;
        }
        if observed.state != unit.observed.state
            && let Some(failure) = self.host.step_failures.get_mut(name)
        {
            failure.may_retry = true;
        }

        let previous = std::mem::replace(&mut unit.observed, observed);
        // After a restart or a new connection, the start in the checkpoint may still be running.
        if unit.checkpoint.is_start_pending && unit.awaited_job.is_none() {
            unit.awaited_job = unit.observed.job.filter(|job| job.kind == JobKind::Start);
        }
        if unit.spec.is_persistent_timer() {
            unit.last_trigger = self.timer_stamps.last_trigger(name);
        }
        unit.update_run_history();
        if unit.spec.runtime.move_after.is_some() {
            unit.failures.observe(&unit.observed, Instant::now());
        }

        let next = unit.next_checkpoint(&previous);
        if next != unit.checkpoint {
            self.update_checkpoint(name, |checkpoint| *checkpoint = next);
        }
        Ok(())
    }

    /// Makes both systemd and the agent forget how the unit has fared.
    ///
    /// After a stop that was asked for, neither the way in which the unit ended nor the number of
    /// its starts says anything about its next run. `StartLimitBurst=` is there for crashes.
    pub(super) async fn reset_run_history(&mut self, name: &UnitName) -> Result<(), BusError> {
        unless_refused(self.systemd.reset_failed(name).await)?;
        if let Some(unit) = self.host.installed.get_mut(name) {
            unit.runs = RunHistory::default();
        }
        Ok(())
    }
}
