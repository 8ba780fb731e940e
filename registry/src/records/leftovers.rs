//! The records that destroyed units leave behind.

use std::collections::BTreeSet;

use fleet_model::UnitName;
use fleet_model::stack::StackName;

use super::Records;
use crate::key::Key;

/// All of these need the records of [`Scope::Everything`](crate::Scope::Everything).
impl Records {
    /// The assignments, staged versions and placements of units that no longer exist.
    pub(crate) fn orphaned_orders(&self) -> Vec<Key> {
        let assignments =
            self.assignments.keys().map(|(unit, on)| Key::Assignment(on.clone(), unit.clone()));
        let staged = self.staged.keys().map(|(unit, on)| Key::Staged(on.clone(), unit.clone()));
        let kept: BTreeSet<_> = self.removed_by_stacks().collect();
        let placements = self.placements.keys().filter(|unit| !kept.contains(unit));
        let placements = placements.cloned().map(Key::Placement);
        let damaged = self
            .damaged
            .keys()
            .filter(|key| matches!(key, Key::Assignment(..) | Key::Staged(..) | Key::Placement(_)));
        let all = assignments.chain(staged).chain(placements).chain(damaged.cloned());
        all.filter(|key| key.unit().is_some_and(|unit| self.unit_revision(unit) == 0)).collect()
    }

    /// The units whose placements their stacks want kept.
    pub(crate) fn removed_by_stacks(&self) -> impl Iterator<Item = &UnitName> {
        self.stacks().flat_map(|(_, stack)| &stack.removed)
    }

    /// The finished rollouts of templates and lone units that no longer exist.
    pub(crate) fn orphaned_rollouts(&self) -> Vec<Key> {
        let subjects: BTreeSet<_> = self.unit_names().map(StackName::of).collect();
        let orphans = self.stacks().filter(|(name, stack)| {
            !name.is_declared() && !stack.rollout.state.is_open() && !subjects.contains(name)
        });
        orphans.flat_map(|(name, _)| self.keys_of_stack(name)).collect()
    }

    /// The stack's revisions, and then its own record.
    pub(crate) fn keys_of_stack(&self, name: &StackName) -> Vec<Key> {
        let revisions = self.revisions_of(name).into_iter();
        let revisions = revisions.map(|id| Key::Revision(name.clone(), id));
        revisions.chain([Key::Stack(name.clone())]).collect()
    }
}
