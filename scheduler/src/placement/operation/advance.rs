//! Going through the operations and their steps.

use fleet_model::{OperationId, OperationUpdate, Outcome, Request, Stage, Steps, Verdict};

use super::drain::DrainProgress;
use super::jobs::pause_triggers;
use super::pass::{OperationPass, StepsInFlight};
use super::prepare::hold_back_prepared_copies;
use crate::placement::state::PlanState;

/// Advances every operation, the oldest first, and returns the progress to store.
pub(in crate::placement) fn advance_operations(
    state: &mut PlanState,
) -> Vec<(OperationId, OperationUpdate)> {
    let operations = &state.cluster.operations;
    let mut in_flight = StepsInFlight::new();
    for (&id, (_, steps)) in operations {
        for (&index, step) in steps.iter().filter(|(_, step)| step.stage.is_in_flight()) {
            in_flight.insert((id, index), step.clone());
        }
    }

    let mut progress = Vec::new();
    for (&id, (operation, steps)) in operations {
        // A long list of steps is stored in several parts, and the operation waits for them all.
        let is_fully_stored = steps.len() >= operation.planned as usize;
        if !is_fully_stored && !operation.cancelled {
            continue;
        }
        let mut pass =
            OperationPass { state, id, operation, in_flight: &mut in_flight, updates: Vec::new() };
        pass.advance_steps_in_flight(steps);
        pass.begin_queued_steps(steps);
        // This goes by the stored steps, so an operation ends only after its last step is stored.
        if steps.values().all(|step| step.stage.is_final()) {
            pass.conclude(steps);
        }
        progress.extend(pass.updates.into_iter().map(|update| (id, update)));
    }
    pause_triggers(state, &in_flight);
    hold_back_prepared_copies(state, &in_flight);
    progress
}

impl<'a> OperationPass<'a, '_> {
    fn advance_steps_in_flight(&mut self, steps: &'a Steps) {
        for (&index, step) in steps.iter().filter(|(_, step)| step.stage.is_in_flight()) {
            if let Some(next) = self.next_stage(index, step) {
                self.set_step(index, next);
            }
        }
    }

    /// Begins queued steps strictly in their order, because a later one may need the room that an
    /// earlier one leaves. So the first step that has to wait blocks all those behind it.
    fn begin_queued_steps(&mut self, steps: &Steps) {
        // A step that has just gone back into the queue comes before those that never left it.
        let mut is_blocked = self.updated_steps().any(|step| step.stage == Stage::Queued);
        for (&index, step) in steps.iter().filter(|(_, step)| step.stage == Stage::Queued) {
            if let Some(why) = self.why_called_off(step) {
                self.set_step(index, step.clone().at(Stage::Skipped, why));
                continue;
            }
            if is_blocked || self.is_at_max_in_flight() {
                is_blocked = true;
                continue;
            }
            match self.begin(step) {
                Some(next) => self.set_step(index, next),
                None => is_blocked = true,
            }
        }
    }

    fn is_at_max_in_flight(&self) -> bool {
        self.own_steps_in_flight().count() >= self.operation.pace.max_in_flight.get() as usize
    }

    /// Ends an operation whose steps are all over, unless it is a drain with more to do.
    fn conclude(&mut self, steps: &Steps) {
        let problems = match &self.operation.request {
            Request::Drain { machines, .. } if !self.operation.cancelled => {
                match self.finish_drain(machines, steps) {
                    DrainProgress::UnderWay => return,
                    DrainProgress::Over { problems } => problems,
                }
            }
            _ => Vec::new(),
        };
        let has_failed_step = steps.values().any(|step| step.stage == Stage::Failed);
        let verdict = if self.operation.cancelled {
            Verdict::Cancelled
        } else if has_failed_step || !problems.is_empty() {
            Verdict::Failed
        } else {
            Verdict::Done
        };
        self.updates.push(OperationUpdate::End(Outcome { verdict, problems }));
    }
}
