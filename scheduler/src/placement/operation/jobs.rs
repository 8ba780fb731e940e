//! Letting running jobs finish before their units leave a machine.
//!
//! The group's *triggers*, which are its timers and paths, are paused first. So no new run begins in
//! the meantime, and no timer is ever active on two machines. What a trigger has started is
//! stopped after `ready_timeout`, and named in the step. A run that the leader has begun is stopped
//! only by a forced drain, and the leader begins none while a step is in flight.

use fleet_model::{DesiredState, MachineId, Phase, Run, Stage, Step, Steps, UnitSpec};

use super::pass::{OperationPass, StepsInFlight};
use crate::placement::state::PlanState;

/// Pauses the triggers of the steps whose groups have yet to leave their machine.
pub(super) fn pause_triggers(state: &mut PlanState, in_flight: &StepsInFlight) {
    for step in in_flight.values() {
        if !matches!(step.stage, Stage::Finishing | Stage::Preparing | Stage::Starting) {
            continue;
        }
        for name in &step.units {
            if state.spec(name).is_some_and(UnitSpec::starts_jobs) {
                state.paused_triggers.insert((name.clone(), step.from.clone()));
            }
        }
    }
}

impl OperationPass<'_, '_> {
    /// Whether the step's units are running a job on their machine, or may start one at any moment.
    pub(super) fn has_jobs_to_finish(&self, step: &Step) -> bool {
        if !self.state.cluster.machines.contains_key(&step.from) {
            return false;
        }
        self.members(step).iter().any(|unit| self.may_start_a_job(unit, &step.from))
            || !self.running_jobs(&step.units, &step.from).is_empty()
            || self.runs_on_source(step).next().is_some()
    }

    /// The runs that the leader has given to the machine which the step leaves.
    pub(super) fn runs_on_source(&self, step: &Step) -> impl Iterator<Item = &Run> {
        let active =
            step.units.iter().filter_map(|name| self.state.cluster.job(name).active.as_ref());
        active.filter(|run| run.machine() == Some(&step.from))
    }

    /// Whether the step goes on waiting although its time is up.
    pub(super) fn must_outwait_run(&self, step: &Step) -> bool {
        !self.is_forced_drain() && self.runs_on_source(step).any(|run| run.started.is_some())
    }

    /// Whether the unit is a trigger that the machine has not yet confirmed to be paused.
    fn may_start_a_job(&self, unit: &UnitSpec, machine: &MachineId) -> bool {
        if !unit.starts_jobs() {
            return false;
        }
        let assignment = self.state.assignment(&unit.name, machine);
        let is_told_to_pause =
            assignment.is_none_or(|assigned| assigned.unit.intent.state == DesiredState::Loaded);
        let answer = self.state.cluster.answer(&unit.name, machine);
        let has_confirmed =
            answer.is_some_and(|status| matches!(status.phase, Phase::Loaded | Phase::Failed));
        !(is_told_to_pause && has_confirmed)
    }

    /// A step that waits for the global jobs that are running on a machine, if there are any that
    /// have not had their time yet.
    pub(super) fn step_for_global_jobs(&self, machine: &MachineId, steps: &Steps) -> Option<Step> {
        let mut running = self.running_jobs(self.state.cluster.globals.keys(), machine);
        for earlier in steps.values().filter(|step| step.from == *machine) {
            running.retain(|name| !earlier.cut_short.contains(name));
        }
        if running.is_empty() {
            return None;
        }
        Some(Step::queued(running, machine.clone(), None).at(Stage::Finishing, ""))
    }
}
