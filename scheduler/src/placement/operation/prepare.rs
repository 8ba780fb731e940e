//! Having the new machine fetch a group's files, artifacts and secrets before the move itself.
//!
//! The group gets a second copy there, which is loaded and not started. So a group that stops first
//! is not down for the length of a download, and a download that fails has disturbed nothing.

use fleet_model::{MachineId, Phase, Stage, Step, UnitSpec};

use super::pass::{OperationPass, Readiness, StepInFlight, StepsInFlight};
use crate::placement::state::PlanState;

/// Keeps the copies that are being prepared from being started.
pub(super) fn hold_back_prepared_copies(state: &mut PlanState, in_flight: &StepsInFlight) {
    for step in in_flight.values().filter(|step| step.stage == Stage::Preparing) {
        state.preparing.extend(step.units.iter().cloned());
    }
}

impl<'a> OperationPass<'a, '_> {
    /// Whether the group has anything to fetch, and an old copy that can run in the meantime.
    pub(super) fn needs_preparation(&self, group: &[&UnitSpec]) -> bool {
        group.iter().any(|unit| unit.has_inputs())
            && group.iter().all(|unit| self.state.is_placed(&unit.name))
    }

    pub(super) fn begin_preparation(
        &mut self,
        step: Step,
        group: &[&'a UnitSpec],
        to: &'a MachineId,
    ) -> Step {
        for unit in group {
            self.state.add_surge_copy(unit, to);
        }
        Step { to: Some(to.clone()), ..step }.at(Stage::Preparing, "")
    }

    /// `Stage::Preparing`: waits until the new machine has all that the group needs.
    pub(super) fn await_preparation(
        &mut self,
        moving: &StepInFlight<'a>,
        to: &'a MachineId,
    ) -> Option<Step> {
        // The old machine has been lost, and the second copy has taken over.
        if self.is_placed_on(&moving.group, to) {
            return Some(moving.at(Stage::Starting, ""));
        }
        let next = match self.abandon_surge(moving, to) {
            Some(next) => next,
            None => match self.preparedness(moving, to) {
                Readiness::Pending => return None,
                Readiness::Failed(why) => moving.at(Stage::Undoing, why),
                Readiness::Ready => {
                    return Some(self.start_new_copy(moving.step.clone(), &moving.group, to));
                }
            },
        };
        self.remove_surge_copies(moving.step, to);
        Some(next)
    }

    fn preparedness(&self, moving: &StepInFlight, to: &MachineId) -> Readiness {
        let mut preparedness = Readiness::Ready;
        for unit in moving.group.iter().filter(|unit| unit.has_inputs()) {
            let failed = |what| Readiness::failed_on(to, unit, what);
            let Some(status) = self.state.cluster.answer(&unit.name, to) else {
                if moving.is_overdue {
                    return failed("got no answer".into());
                }
                preparedness = Readiness::Pending;
                continue;
            };
            match status.phase {
                // A download takes as long as it takes. The agent gives up on one that stalls.
                Phase::Preparing => preparedness = Readiness::Pending,
                Phase::Failed => return failed(format!("failed: {}", status.detail)),
                Phase::Refused(_) => return failed(format!("was refused: {}", status.detail)),
                _ => {}
            }
        }
        preparedness
    }
}
