//! Watches the instances that have been changed, until each has succeeded or failed.
//!
//! An update is *in flight* from the write that changes its instance until the instance has stayed
//! ready for `min_healthy`. A canary stays in flight until its group's gate opens.

use fleet_model::MachineId;
use fleet_model::stack::{InFlight, Policy, UpdatePhase};

use super::action::Action;
use super::instances::InstanceState;
use super::pass::{Halt, RolloutPass};
use super::readiness::Readiness;
use crate::rollout::clock::Timer;

/// What this pass makes of an update in flight.
enum UpdateOutcome {
    /// It is still in flight, with this record.
    Continues(InFlight),
    /// Nothing more is expected of the instance.
    Complete,
    /// It has failed, for this reason.
    Failed(String),
}

impl RolloutPass<'_> {
    /// Brings the instance's update up to date, if it has one in flight. Fails if the update has
    /// failed, or if the instance has failed since its update was complete.
    pub fn watch_instance(
        &mut self,
        instance: &InstanceState,
        policy: &Policy,
    ) -> Result<(), Halt> {
        if let Some(warning) = &instance.condition.unconfirmed {
            self.stack.rollout.warn(warning.clone());
        }
        let id = &instance.id;
        let failure = |reason| Halt::Failed { instance: Some(id.clone()), reason };
        let Some(update) = self.stack.rollout.in_flight.remove(id) else {
            if self.has_failed_since_update(instance, policy) {
                return Err(failure(instance.condition.detail.clone()));
            }
            return Ok(());
        };
        // Its records were changed when its update began, so they should need nothing more.
        if instance.action.affects_machine() {
            return Err(Halt::Blocked(format!("another command has put {id} back as it was")));
        }
        if instance.action == Action::Skip {
            return Ok(());
        }
        match self.check_update(instance, update, policy) {
            UpdateOutcome::Continues(update) => {
                self.stack.rollout.in_flight.insert(id.clone(), update);
                Ok(())
            }
            UpdateOutcome::Complete => Ok(()),
            UpdateOutcome::Failed(reason) => Err(failure(reason)),
        }
    }

    /// A fault that is slow to show must not be rolled out any further.
    fn has_failed_since_update(&mut self, instance: &InstanceState, policy: &Policy) -> bool {
        if !instance.is_updated || instance.action != Action::Nothing || self.is_rolling_back() {
            return false;
        }
        match instance.condition.readiness {
            Readiness::Failed => true,
            // It may only be warming up, on a new machine. Meanwhile it fills the window.
            Readiness::Unhealthy => self.is_past_healthy_deadline(instance, policy),
            _ => false,
        }
    }

    fn check_update(
        &mut self,
        instance: &InstanceState,
        update: InFlight,
        policy: &Policy,
    ) -> UpdateOutcome {
        let condition = &instance.condition;
        let readiness = condition.readiness;
        // An instance that was down before the rollout need do no better once it is put back.
        let is_excused = self.is_rolling_back() && self.rollout().were_down.contains(&instance.id);

        let must_stay_ready = is_canary(&update) || (condition.is_long_running && !is_excused);
        if readiness == Readiness::Ready
            && must_stay_ready
            && let Some(machine) = &condition.machine
        {
            return self.check_stays_ready(instance, machine, update, policy);
        }
        match readiness {
            Readiness::Ready | Readiness::Absent => UpdateOutcome::Complete,
            // The machine did not run this global before either.
            Readiness::Refused if !update.was_up => UpdateOutcome::Complete,
            // A machine that is gone has nothing to put back.
            Readiness::Lost if self.is_rolling_back() => UpdateOutcome::Complete,
            _ if is_excused && readiness.is_broken() && update.phase != UpdatePhase::Removing => {
                self.stack.rollout.warn(format!(
                    "{} is put back, but is down as it was before: {}",
                    instance.id, condition.detail
                ));
                UpdateOutcome::Complete
            }
            Readiness::Failed | Readiness::Lost | Readiness::Refused => {
                UpdateOutcome::Failed(condition.detail.clone())
            }
            // It has been ready on this machine, so it is not just warming up.
            Readiness::Unhealthy if starts_when_ready(instance, &update).is_some() => {
                UpdateOutcome::Failed(condition.detail.clone())
            }
            Readiness::Pending
            | Readiness::Unplaced
            | Readiness::Stopped
            | Readiness::Unhealthy => self.wait_until_ready(instance, update, policy),
        }
    }

    /// The instance is ready on `machine`, and must stay so for `min_healthy` with no restart.
    fn check_stays_ready(
        &mut self,
        instance: &InstanceState,
        machine: &MachineId,
        mut update: InFlight,
        policy: &Policy,
    ) -> UpdateOutcome {
        let starts = &instance.condition.starts;
        let earlier_starts = starts_when_ready(instance, &update);
        if earlier_starts.is_some_and(|earlier| earlier != starts) {
            return UpdateOutcome::Failed(format!(
                "{} on {} has restarted since it got ready",
                instance.id.unit,
                machine.short()
            ));
        }
        // A canary that has moved must prove itself again on its new machine.
        let was_proven_here = update.phase == UpdatePhase::Proven && earlier_starts.is_some();
        let is_proven = was_proven_here || {
            let timer =
                Timer::Ready(self.rollout().request(), instance.id.clone(), machine.clone());
            self.clock.has_elapsed(timer, policy.min_healthy)
        };
        if is_canary(&update) {
            update.phase = if is_proven { UpdatePhase::Proven } else { UpdatePhase::Canary };
        } else if is_proven {
            return UpdateOutcome::Complete;
        }
        update.seen = Some((machine.clone(), starts.clone()));
        UpdateOutcome::Continues(update)
    }

    /// The instance is not ready, and has until `healthy_deadline` to get so.
    fn wait_until_ready(
        &mut self,
        instance: &InstanceState,
        mut update: InFlight,
        policy: &Policy,
    ) -> UpdateOutcome {
        let condition = &instance.condition;
        // A download takes as long as it takes. The agent gives up on one that makes no progress.
        if condition.has_no_deadline {
            self.stack.rollout.obstacle.get_or_insert_with(|| condition.detail.clone());
        } else if self.is_past_healthy_deadline(instance, policy) {
            // The old version may find no machine either, which must not stall the rollback.
            if condition.readiness == Readiness::Unplaced && !self.is_rolling_back() {
                self.stack.rollout.were_down.insert(instance.id.clone());
            }
            return UpdateOutcome::Failed(format!(
                "healthy_deadline ({:?}) has passed, and {}",
                policy.healthy_deadline, condition.detail
            ));
        }
        if condition.readiness.is_broken() {
            self.stack.rollout.obstacle.get_or_insert_with(|| condition.detail.clone());
        }
        if update.phase == UpdatePhase::Proven {
            update.phase = UpdatePhase::Canary;
        }
        UpdateOutcome::Continues(update)
    }

    fn is_past_healthy_deadline(&mut self, instance: &InstanceState, policy: &Policy) -> bool {
        let timer = Timer::Unready(self.rollout().request(), instance.id.clone());
        self.clock.has_elapsed(timer, policy.healthy_deadline)
    }
}

fn is_canary(update: &InFlight) -> bool {
    matches!(update.phase, UpdatePhase::Canary | UpdatePhase::Proven)
}

/// The start times that the instance's units had when it got ready on its present machine. It is
/// `None` if the instance has not been ready there.
fn starts_when_ready<'u>(instance: &InstanceState, update: &'u InFlight) -> Option<&'u Vec<u64>> {
    let (machine, starts) = update.seen.as_ref()?;
    (instance.condition.machine.as_ref() == Some(machine)).then_some(starts)
}
