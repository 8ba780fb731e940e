//! What one rollout is to do. Only its variables change once it is stored.

use std::fmt;
use std::sync::Arc;

use super::{Policy, PolicyValues, Source, StackName, Vars};
use crate::{DesiredState, Unit, UnitFile, UnitName, Version};

/// Counts up from 1 within a stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RevisionId(pub u32);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Revision {
    /// Kept so that the stack can be rendered again when its parent changes.
    pub source: Option<Source>,
    pub parent: Option<StackName>,
    /// The parent's variables, and all that the templates saw.
    pub inherited: Vars,
    pub vars: Vars,
    /// In the order of the work, so those that go come last.
    pub groups: Vec<Group>,
    /// Overrides every group's policy, for its own rollout alone.
    pub pace: PolicyValues,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    pub name: String,
    pub policy: Policy,
    /// A global group has one instance, which rolls machine by machine.
    pub global: bool,
    pub instances: Vec<Instance>,
}

/// Units that are updated together.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instance {
    pub main: Change,
    pub companions: Vec<Change>,
}

/// A unit as the rollout found it, and as it is to be. `None` is no unit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub name: UnitName,
    pub before: Option<UnitTarget>,
    pub after: Option<UnitTarget>,
    /// It was found with no owner, and so has none if it is put back.
    pub adopts: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnitTarget {
    pub file: Arc<UnitFile>,
    pub state: DesiredState,
}

impl fmt::Display for RevisionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl UnitTarget {
    pub fn of(unit: &Unit) -> Self {
        Self { file: unit.spec.file.clone(), state: unit.intent.state }
    }

    /// All that a machine acts on. Comments and layout are no part of it.
    pub fn effect(&self) -> (Version, DesiredState) {
        (Version::of(self.file.hash(), &crate::Manifest::default()), self.state)
    }

    pub fn is_active(&self) -> bool {
        self.state != DesiredState::Inactive
    }
}

impl Change {
    /// What it is to be, with no regard yet to what it is.
    pub fn to(name: UnitName, after: Option<UnitTarget>) -> Self {
        Self { name, before: None, after, adopts: false }
    }

    pub fn has_effect(&self) -> bool {
        self.before.as_ref().map(UnitTarget::effect) != self.after.as_ref().map(UnitTarget::effect)
    }
}

impl Instance {
    pub fn alone(main: Change) -> Self {
        Self { main, companions: Vec::new() }
    }

    pub fn changes(&self) -> impl Iterator<Item = &Change> + Clone {
        [&self.main].into_iter().chain(&self.companions)
    }

    pub fn changes_mut(&mut self) -> impl Iterator<Item = &mut Change> {
        [&mut self.main].into_iter().chain(&mut self.companions)
    }

    pub fn has_effect(&self) -> bool {
        self.changes().any(Change::has_effect)
    }
}

impl Group {
    pub const MAX_INSTANCES: u32 = 5_000;

    pub fn changes(&self) -> impl Iterator<Item = &Change> {
        self.instances.iter().flat_map(Instance::changes)
    }
}

impl Revision {
    pub fn changes(&self) -> impl Iterator<Item = &Change> {
        self.groups.iter().flat_map(Group::changes)
    }

    /// The policy that the group is rolled by. The pace was checked before it was stored.
    pub fn policy(&self, group: &Group) -> Policy {
        group.policy.clone().with(&self.pace).unwrap_or_else(|_| group.policy.clone())
    }

    /// What it asks for, without what it found or removed.
    pub fn declaration(&self) -> Self {
        let mut declared = self.clone();
        for group in &mut declared.groups {
            group.instances.retain(|instance| instance.main.after.is_some());
            for instance in &mut group.instances {
                instance.companions.retain(|change| change.after.is_some());
                instance
                    .changes_mut()
                    .for_each(|change| (change.before, change.adopts) = (None, false));
            }
        }
        declared.groups.retain(|group| !group.instances.is_empty());
        declared
    }
}
