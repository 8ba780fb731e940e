//! Letting running jobs finish before their units leave a machine.
//!
//! The group's timers and paths are paused first, so that no new run begins in the meantime and
//! no timer is ever active on two machines. A job that outlasts `ready_timeout` is named in the step.

use std::collections::BTreeSet;

use fleet_model::{DesiredState, MachineId, Phase, Stage, Step, Steps, UnitName, UnitSpec};

use super::Run;
use crate::placement::board::Board;

/// Has the board pause the timers and paths of the steps that have yet to leave their machine.
pub(super) fn pause_triggers<'s>(board: &mut Board, in_flight: impl Iterator<Item = &'s Step>) {
    for step in in_flight.filter(|step| matches!(step.stage, Stage::Finishing | Stage::Starting)) {
        for name in &step.units {
            if board.spec(name).is_some_and(UnitSpec::starts_jobs) {
                board.paused.insert((name.clone(), step.from.clone()));
            }
        }
    }
}

impl Run<'_, '_> {
    /// Those of the units that are in the middle of a run on the machine.
    pub(super) fn running_jobs<'n>(
        &self,
        units: impl IntoIterator<Item = &'n UnitName>,
        machine: &MachineId,
    ) -> BTreeSet<UnitName> {
        let cluster = self.board.cluster;
        let is_running =
            |name: &&UnitName| cluster.report(name, machine).is_some_and(|it| it.is_running_job);
        units.into_iter().filter(is_running).cloned().collect()
    }

    /// Whether the step's units are running a job on their machine, or may start one at any moment.
    pub(super) fn has_jobs_to_finish(&self, step: &Step) -> bool {
        let cluster = self.board.cluster;
        let may_fire = |unit: &&UnitSpec| {
            let assigned = cluster.assignments.get(&unit.name).and_then(|on| on.get(&step.from));
            let is_paused = assigned.is_none_or(|it| it.unit.intent.state == DesiredState::Loaded);
            let has_answered = cluster
                .answer(&unit.name, &step.from)
                .is_some_and(|status| matches!(status.phase, Phase::Loaded | Phase::Failed));
            unit.starts_jobs() && !(is_paused && has_answered)
        };
        cluster.machines.contains_key(&step.from)
            && (self.members(step).iter().any(may_fire)
                || !self.running_jobs(&step.units, &step.from).is_empty())
    }

    /// The step that follows one at `Stage::Finishing`, once that is due.
    pub(super) fn await_jobs(&mut self, index: u32, step: &Step, overdue: bool) -> Option<Step> {
        if let Some(why) = self.called_off(step) {
            return Some(step.clone().at(Stage::Skipped, why));
        }
        if self.has_jobs_to_finish(step) && !overdue {
            return None;
        }
        if step.units.iter().all(|name| self.board.cluster.globals.contains_key(name)) {
            return Some(self.naming_jobs_cut_short(step.clone()).at(Stage::Stopped, ""));
        }
        // The step would otherwise wait for itself.
        self.in_flight.remove(&(self.id, index));
        let next = self.begin(step);
        self.in_flight.insert((self.id, index), step.clone());
        next
    }

    /// For a step whose old copy is being stopped now.
    pub(super) fn naming_jobs_cut_short(&self, step: Step) -> Step {
        Step { cut_short: self.running_jobs(&step.units, &step.from), ..step }
    }

    /// A step that waits for the global jobs that are running on a machine, if there are any that
    /// have not had their time yet.
    pub(super) fn step_for_global_jobs(&self, machine: &MachineId, steps: &Steps) -> Option<Step> {
        let mut running = self.running_jobs(self.board.cluster.globals.keys(), machine);
        for earlier in steps.values().filter(|step| step.from == *machine) {
            running.retain(|name| !earlier.cut_short.contains(name));
        }
        (!running.is_empty())
            .then(|| Step::queued(running, machine.clone(), None).at(Stage::Finishing, ""))
    }
}
