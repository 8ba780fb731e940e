//! Compares an instance's records with the revision, and says what the rollout must do to them.

use fleet_model::stack::{Change, Instance, InstanceId, Purpose, UnitTarget};
use fleet_model::{DesiredState, UnitName, Version};

use super::pass::{Halt, RolloutPass};

/// What a rollout has yet to do to an instance. A group's actions are taken in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Action {
    /// Write something that no machine acts on, such as a new comment.
    Refresh,
    /// Take the instance off its machine.
    Remove,
    /// Replace or restart the instance.
    Update,
    /// Start or load an instance that no machine has.
    Create,
    /// Make an update after which nothing runs there. It can prove nothing, so it is no canary.
    UpdateIdle,
    /// The records are as they should be, though the update may still be in flight.
    Nothing,
    /// The instance is not the rollout's to touch, or to wait for.
    Skip,
}

impl Action {
    /// Whether a machine must act on it, so that it waits for its turn and is then in flight.
    pub fn affects_machine(self) -> bool {
        matches!(self, Self::Remove | Self::Update | Self::Create | Self::UpdateIdle)
    }
}

/// The ID of the instance as a whole. It sorts just before a global's IDs on single machines.
pub(super) fn instance_id(instance: &Instance) -> InstanceId {
    InstanceId { unit: instance.main.name.clone(), machine: None }
}

/// All of a unit that a machine acts on.
type Effect = (Version, DesiredState);

impl RolloutPass<'_> {
    /// What the instance's own records need. For a global, each machine has an action besides.
    pub fn action_for(&self, instance: &Instance) -> Result<Action, Halt> {
        if instance.changes().any(|change| self.input.catalog.ownership(&change.name).ignored) {
            if self.is_partly_staged(instance) {
                return Err(Halt::Blocked(format!(
                    "{} is partly rolled out, so it cannot be passed by; unignore it",
                    instance.main.name
                )));
            }
            return Ok(Action::Skip);
        }
        if let Some(conflict) = instance.changes().find_map(|it| self.ownership_conflict(it)) {
            // A rollback puts back what it can.
            if self.is_rolling_back() {
                return Ok(Action::Skip);
            }
            return Err(Halt::Blocked(conflict));
        }

        let is_unfinished = self.is_partly_staged(instance) || self.must_verify(instance);
        if instance.changes().all(|change| self.is_at_target(change)) {
            let action = if is_unfinished {
                self.action_to_verify(instance)
            } else {
                self.action_at_target(instance)
            };
            return Ok(action);
        }
        if !is_unfinished
            && let Some(change) = instance.changes().find(|it| self.was_changed_by_another(it))
        {
            if self.is_rolling_back() || !instance.has_effect() {
                return Ok(Action::Nothing);
            }
            return Err(Halt::Blocked(format!(
                "another command has changed {}; put it back or `fleetctl ignore` it before you resume, or apply with --supersede",
                change.name
            )));
        }
        Ok(self.action_towards_target(&instance.main))
    }

    /// The records are at the target, but no rollout has seen the machines get there.
    fn action_to_verify(&self, instance: &Instance) -> Action {
        if self.active_target(&instance.main).is_some() {
            Action::Update
        } else if self.input.unit(&instance.main.name).is_none() {
            Action::Remove
        } else {
            self.action_at_target(instance)
        }
    }

    /// The records are at the target, in all that a machine acts on.
    fn action_at_target(&self, instance: &Instance) -> Action {
        let is_wanted = self.active_target(&instance.main).is_some();
        if is_wanted && instance.changes().any(|change| self.awaits_restart(change)) {
            Action::Update
        } else if instance.changes().any(|change| self.has_outdated_record(change)) {
            Action::Refresh
        } else {
            Action::Nothing
        }
    }

    fn action_towards_target(&self, main: &Change) -> Action {
        let stored = self.input.unit(&main.name);
        let is_active = stored.is_some_and(|unit| unit.intent.state != DesiredState::Inactive);
        match self.target(main) {
            Some(target) if target.is_active() && is_active => Action::Update,
            Some(target) if target.is_active() => Action::Create,
            // It is only stored, both before and after, as a template is.
            Some(_) if !is_active => Action::Refresh,
            Some(_) | None => Action::Remove,
        }
    }

    /// Says why the unit's record is not this rollout's to write, if it is not.
    fn ownership_conflict(&self, change: &Change) -> Option<String> {
        let name = &change.name;
        if self.input.cluster.unreadable.contains(name) {
            return Some(format!("a record of {name} cannot be read"));
        }
        let ownership = self.input.catalog.ownership(name);
        let mut claimants = ownership.owner.iter().chain(&ownership.rolling);
        if let Some(other) = claimants.find(|other| *other != self.name) {
            return Some(format!("{name} has been taken by {other}"));
        }
        let is_yet_to_be_created =
            self.name.is_declared() && ownership.owner.is_none() && change.before.is_none();
        if is_yet_to_be_created && self.input.unit(name).is_some() {
            return Some(format!("another command has created {name}; destroy it and resume"));
        }
        None
    }

    fn stored_effect(&self, name: &UnitName) -> Option<Effect> {
        self.input.unit(name).map(|unit| UnitTarget::of(unit).effect())
    }

    fn is_at_target(&self, change: &Change) -> bool {
        self.stored_effect(&change.name) == self.target(change).map(UnitTarget::effect)
    }

    /// Whether the record is neither of the two that the rollout knows.
    fn was_changed_by_another(&self, change: &Change) -> bool {
        let stored = self.stored_effect(&change.name);
        let origin = self.origin(change).map(UnitTarget::effect);
        if stored == origin || self.is_at_target(change) {
            return false;
        }
        // A new text that an operator has stopped is still to be taken back.
        let version = |effect: Option<Effect>| effect.map(|(version, _state)| version);
        let has_text_to_take_back =
            self.is_rolling_back() && version(stored) == version(origin) && change.has_effect();
        !has_text_to_take_back
    }

    /// A restart changes no text, so only the unit's run shows whether it has had its turn.
    fn awaits_restart(&self, change: &Change) -> bool {
        let rollout = self.rollout();
        rollout.restarts()
            && self.input.unit(&change.name).is_some_and(|unit| unit.intent.run != rollout.nonce)
    }

    /// Whether the unit's comments, layout or owner differ from the target's.
    fn has_outdated_record(&self, change: &Change) -> bool {
        let Some(unit) = self.input.unit(&change.name) else { return false };
        let Some(target) = self.target(change) else { return false };
        let owner = self.input.catalog.ownership(&change.name).owner.as_ref();
        unit.intent.text != target.file.id() || owner != self.target_owner(change)
    }

    /// Whether it is a global of which some machines may have versions of their own.
    fn is_partly_staged(&self, instance: &Instance) -> bool {
        instance
            .changes()
            .any(|change| self.input.catalog.ownership(&change.name).rolling.is_some())
    }

    /// Whether the instance was changed on some machine, was never seen ready, and must be now.
    fn must_verify(&self, instance: &Instance) -> bool {
        let next_unverified = self.stack.unverified.range(instance_id(instance)..).next();
        next_unverified.is_some_and(|id| id.unit == instance.main.name)
            && self.is_worth_verifying(instance)
    }

    /// In a rollback, there is nothing to learn from an instance that was to stay as it was. One
    /// that a restart has left down is different: it is put back only once it runs again.
    pub fn is_worth_verifying(&self, instance: &Instance) -> bool {
        !self.is_rolling_back()
            || instance.has_effect()
            || self.rollout().purpose == Purpose::Restart
    }
}
