//! A group's first updates are canaries, and the others wait behind a gate until those have passed.
//!
//! A group has no gate in `Rollout::gates` while its canaries run. Once all have stayed ready for
//! `min_healthy`, the gate opens, or with `promote = "manual"` it awaits the operator.

use fleet_model::stack::{CanaryGate, Promote, UpdatePhase};

use super::action::Action;
use super::group::GroupState;
use super::instances::InstanceState;
use super::pass::RolloutPass;

impl RolloutPass<'_> {
    /// The phase in which the instance's update would begin now.
    pub fn first_phase(&self, group: &GroupState, instance: &InstanceState) -> UpdatePhase {
        match instance.action {
            Action::Remove => UpdatePhase::Removing,
            Action::Update | Action::Create if self.is_running_canaries(group) => {
                UpdatePhase::Canary
            }
            _ => UpdatePhase::Updating,
        }
    }

    /// Whether the group has begun as many canaries as its policy asks for.
    pub fn has_enough_canaries(&self, group: &GroupState) -> bool {
        self.updates_in_flight(group).count() >= group.canaries
    }

    /// Whether the group's canaries have passed, and an operator has yet to promote them.
    pub fn awaits_promotion(&self, group: &GroupState) -> bool {
        self.gate(group) == Some(CanaryGate::AwaitingPromotion)
    }

    /// Sets the gate once every canary has passed, and stops watching them once it is open.
    pub fn evaluate_canaries(&mut self, group: &GroupState, queue: &[&InstanceState]) {
        let Some(first) = self.updates_in_flight(group).next() else { return };
        if self.unproven_count(group) > 0 {
            return;
        }
        // Canaries never go beyond the first zone, so there may be fewer than the policy asks for.
        let could_be_canary = |waiting: &&InstanceState| {
            waiting.zone == first.zone && waiting.action != Action::UpdateIdle
        };
        let have_all_begun = self.has_enough_canaries(group) || !queue.iter().any(could_be_canary);
        if self.is_running_canaries(group) && have_all_begun {
            let gate = match group.policy.promote {
                Promote::Manual => CanaryGate::AwaitingPromotion,
                Promote::Auto => CanaryGate::Open,
            };
            self.stack.rollout.gates.insert(group.index, gate);
        }
        if self.gate(group) == Some(CanaryGate::Open) {
            for instance in &group.instances {
                self.stack.rollout.in_flight.remove(&instance.id);
            }
        }
    }

    fn is_running_canaries(&self, group: &GroupState) -> bool {
        group.canaries > 0 && self.gate(group).is_none()
    }

    fn gate(&self, group: &GroupState) -> Option<CanaryGate> {
        self.rollout().gates.get(&group.index).copied()
    }
}
