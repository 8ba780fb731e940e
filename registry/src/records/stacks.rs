//! What the records say of stacks.

use std::collections::BTreeSet;

use fleet_model::stack::{Catalog, Ownership, RevisionId, Stack, StackName};
use fleet_model::{DesiredState, Unit, UnitName};

use super::Records;
use crate::key::Key;

impl Records {
    pub fn stacks(&self) -> impl Iterator<Item = (&StackName, &Stack)> {
        self.stacks.iter().map(|(name, entry)| (name, &entry.value))
    }

    pub fn tags(&self, name: &UnitName) -> Ownership {
        self.units.get(name).map(|entry| entry.value.1.clone()).unwrap_or_default()
    }

    /// It is whole only from the records of [`Scope::Everything`](crate::Scope::Everything).
    pub fn catalog(&self) -> Catalog {
        let tagged = self.units.iter().filter(|(_, entry)| entry.value.1 != Ownership::default());
        let unreadable = self.damaged.keys().filter_map(|key| match key {
            Key::Stack(name) => Some(name.clone()),
            _ => None,
        });
        Catalog {
            stacks: self.stacks().map(|(name, stack)| (name.clone(), stack.clone())).collect(),
            revisions: self
                .revisions
                .iter()
                .map(|(key, entry)| (key.clone(), entry.value.clone()))
                .collect(),
            inactive: self.inactive().map(|unit| (unit.spec.name.clone(), unit)).collect(),
            tags: tagged.map(|(name, entry)| (name.clone(), entry.value.1.clone())).collect(),
            unreadable: unreadable.collect(),
        }
    }

    /// Those that can be read.
    pub(super) fn inactive(&self) -> impl Iterator<Item = Unit> {
        let inactive =
            self.units.iter().filter(|(_, entry)| entry.value.0.state == DesiredState::Inactive);
        inactive.filter_map(|(name, entry)| self.resolve(name, &entry.value.0).ok())
    }

    /// The units of the rollouts that have not ended.
    pub(super) fn rolling_units(&self) -> impl Iterator<Item = &UnitName> {
        let open = self.stacks().filter(|(_, stack)| stack.rollout.state.is_open());
        let revisions = open.filter_map(|(name, stack)| {
            self.revisions.get(&(name.clone(), stack.rollout.revision))
        });
        revisions.flat_map(|entry| entry.value.changes()).map(|change| &change.name)
    }

    pub(crate) fn has_live_rollout(&self) -> bool {
        self.stacks().any(|(_, stack)| stack.rollout.state.is_live())
    }

    /// When the stack's record was last written, or 0 if there is none.
    pub(crate) fn stack_revision(&self, name: &StackName) -> i64 {
        let damaged = || self.damaged.get(&Key::Stack(name.clone())).map(|entry| entry.modified);
        self.stacks.get(name).map(|entry| entry.modified).or_else(damaged).unwrap_or_default()
    }

    /// Whether they can be read or not.
    pub(crate) fn revisions_of(&self, name: &StackName) -> BTreeSet<RevisionId> {
        let damaged = self.damaged.keys().filter_map(|key| match key {
            Key::Revision(stack, id) => Some((stack, id)),
            _ => None,
        });
        let all = self.revisions.keys().map(|(stack, id)| (stack, id)).chain(damaged);
        all.filter(|(stack, _)| *stack == name).map(|(_, id)| *id).collect()
    }
}
