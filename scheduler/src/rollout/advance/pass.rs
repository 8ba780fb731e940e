//! The state of one pass over one rollout, and the questions that every step asks of it.

use fleet_model::stack::{
    Change, Edit, InstanceId, Purpose, Rollout, Stack, StackName, State, UnitTarget,
};
use fleet_model::{Global, Holds, MachineId};

use crate::rollout::clock::Clock;
use crate::rollout::input::RolloutInput;

/// One pass over one rollout. What it changes is stored in one write, whole or not at all.
pub(super) struct RolloutPass<'a> {
    /// The stored state, which does not show this pass's changes.
    pub input: RolloutInput<'a>,
    /// The name of the stack.
    pub name: &'a StackName,
    pub clock: &'a mut Clock,
    /// What placement must leave alone. All rollouts add to the same holds.
    pub holds: &'a mut Holds,
    /// The stack as this pass has left it so far.
    pub stack: Stack,
    /// The units' records that this pass changes.
    pub edits: Vec<Edit>,
    /// The versions of globals that this pass gives to single machines.
    pub staged: Vec<(MachineId, Global)>,
}

/// Why a rollout cannot go on.
pub(super) enum Halt {
    /// The revision is at fault, so the group's `on_failure` applies.
    Failed {
        /// The updated instance that shows the fault. It is `None` if a check found the fault
        /// before the instance was changed.
        instance: Option<InstanceId>,
        reason: String,
    },
    /// Something else is at fault, so a rollback would be no cure.
    Blocked(String),
}

impl RolloutPass<'_> {
    pub fn rollout(&self) -> &Rollout {
        &self.stack.rollout
    }

    /// Whether updates may begin, as they may not while the rollout is paused or stalled.
    pub fn is_rolling(&self) -> bool {
        self.rollout().state == State::Rolling
    }

    /// Whether this rollout has been reversed, and is putting back what it has changed.
    pub fn is_rolling_back(&self) -> bool {
        self.rollout().back
    }

    /// What the unit is to be, in the present direction. `None` is no unit.
    pub fn target<'c>(&self, change: &'c Change) -> Option<&'c UnitTarget> {
        if self.is_rolling_back() { change.before.as_ref() } else { change.after.as_ref() }
    }

    /// The unit's target, if a machine is to have the unit.
    pub fn active_target<'c>(&self, change: &'c Change) -> Option<&'c UnitTarget> {
        self.target(change).filter(|target| target.is_active())
    }

    /// What the unit is leaving behind, in the present direction. `None` is no unit.
    pub fn origin<'c>(&self, change: &'c Change) -> Option<&'c UnitTarget> {
        if self.is_rolling_back() { change.after.as_ref() } else { change.before.as_ref() }
    }

    /// The stack that is to own the unit. Only a stack with a file owns units, and a rollback gives
    /// up those that were adopted.
    pub fn target_owner(&self, change: &Change) -> Option<&StackName> {
        let is_given_up = change.adopts && self.is_rolling_back();
        (self.name.is_declared() && !is_given_up).then_some(self.name)
    }

    /// The rollout that an operator asked for. For a child that follows, it is an ancestor's.
    pub fn root_cause(&self) -> Option<&Rollout> {
        let stacks = &self.input.catalog.stacks;
        let parent = |stack: &&Stack| stacks.get(stack.parent.as_ref()?);
        // The limit ends the walk even if the stored parents form a circle.
        let lineage = std::iter::successors(Some(&self.stack), parent).take(stacks.len());
        lineage.map(|stack| &stack.rollout).find(|rollout| rollout.purpose != Purpose::Follow)
    }

    /// Whether it puts back earlier versions: in a rollback, or for an undo of this stack or of an
    /// ancestor.
    pub fn restores_earlier_versions(&self) -> bool {
        self.is_rolling_back() || self.root_cause().is_some_and(|cause| cause.back_to.is_some())
    }
}
