//! What one rollout is to do. Only its variables change once it is stored.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::{fmt, iter};

use super::name::StackName;
use super::policy::{Policy, PolicyValues};
use super::source::Source;
use super::vars::Vars;
use crate::name::UnitName;
use crate::unit::intent::DesiredState;
use crate::unit::record::Unit;
use crate::unit::version::Version;
use crate::unit_file::digest::ContentDigest;
use crate::unit_file::file::UnitFile;

/// A revision's number. They count up from 1 within a stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RevisionId(pub u32);

/// Each of a stack's units before and after one rollout, and what they were rendered from.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Revision {
    /// The source is kept so that the stack can be rendered again when its parent changes.
    pub source: Option<Source>,
    pub parent: Option<StackName>,
    /// These are the parent's variables.
    pub inherited: Vars,
    /// These are all the variables that the templates saw.
    pub vars: Vars,
    /// The groups are in the order of the work, so those that are removed come last.
    pub groups: Vec<Group>,
    /// These values override every group's policy, for this revision's own rollout alone.
    pub pace: PolicyValues,
}

/// Instances that are updated under one policy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    pub name: String,
    pub policy: Policy,
    /// A global group has one instance, which rolls machine by machine.
    pub global: bool,
    pub instances: Vec<Instance>,
}

/// A main unit and its companions, which are updated together.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instance {
    pub main: Change,
    pub companions: Vec<Change>,
}

/// A unit as the rollout found it, and as it is to be. `None` means that there is no such unit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub name: UnitName,
    pub before: Option<UnitTarget>,
    pub after: Option<UnitTarget>,
    /// It was found with no owner, and so has none if it is put back.
    pub adopts: bool,
}

/// The text and the desired state that a unit has on one side of a change.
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
    /// What the unit has now.
    pub fn of(unit: &Unit) -> Self {
        Self { file: unit.spec.file.clone(), state: unit.intent.state }
    }

    /// All that a machine acts on. Comments and layout are no part of it.
    pub fn effect(&self) -> (Version, DesiredState) {
        (self.file.version(), self.state)
    }

    /// The part of the effect that a release decides. Secrets change apart from releases.
    pub fn released_effect(&self) -> (Version, DesiredState) {
        (self.file.version_without_secrets(), self.state)
    }

    /// Whether the unit is loaded or launched.
    pub fn is_active(&self) -> bool {
        self.state != DesiredState::Inactive
    }
}

impl Change {
    /// A change that says what the unit is to be, with no regard yet to what it is.
    pub fn to(name: UnitName, after: Option<UnitTarget>) -> Self {
        Self { name, before: None, after, adopts: false }
    }

    /// The unit's name in the spare instance of a surge. A stack's own instances count from 1.
    pub fn spare_name(&self) -> Option<UnitName> {
        self.name.with_instance(0).ok()
    }

    /// Whether a machine would act on the change.
    pub fn has_effect(&self) -> bool {
        let before = self.before.as_ref().map(UnitTarget::effect);
        let after = self.after.as_ref().map(UnitTarget::effect);
        before != after
    }
}

impl Instance {
    /// An instance with no companions.
    pub fn alone(main: Change) -> Self {
        Self { main, companions: Vec::new() }
    }

    /// The main unit's change, and then those of its companions.
    pub fn changes(&self) -> impl Iterator<Item = &Change> + Clone {
        iter::once(&self.main).chain(&self.companions)
    }

    /// The same changes, to be edited.
    pub fn changes_mut(&mut self) -> impl Iterator<Item = &mut Change> {
        iter::once(&mut self.main).chain(&mut self.companions)
    }

    /// Whether a machine would act on any of its changes.
    pub fn has_effect(&self) -> bool {
        self.changes().any(Change::has_effect)
    }
}

impl Group {
    /// The largest count that a group may have.
    pub const MAX_INSTANCES: u32 = 5_000;

    /// The units of the spare instance that a surge makes, if the group has one.
    pub fn spare_units(&self) -> Vec<UnitName> {
        let model = self.instances.first().filter(|_| self.policy.surge);
        let changes = model.into_iter().flat_map(Instance::changes);
        changes.filter_map(|change| change.spare_name()).collect()
    }

    /// The changes of all its instances.
    pub fn changes(&self) -> impl Iterator<Item = &Change> {
        self.instances.iter().flat_map(Instance::changes)
    }
}

impl Revision {
    /// The units that a rollout of this revision may write: its own, and the spares of its surges.
    pub fn rolling_units(&self) -> impl Iterator<Item = UnitName> {
        let own = self.changes().map(|change| change.name.clone());
        own.chain(self.groups.iter().flat_map(Group::spare_units))
    }

    /// The changes of all its groups.
    pub fn changes(&self) -> impl Iterator<Item = &Change> {
        self.groups.iter().flat_map(Group::changes)
    }

    /// The unit files on both sides of its changes, each once.
    pub fn unit_files(&self) -> impl Iterator<Item = &UnitFile> {
        let targets = self.changes().flat_map(|change| change.before.iter().chain(&change.after));
        let mut seen = BTreeSet::new();
        targets.map(|target| &*target.file).filter(move |file| seen.insert(file.id()))
    }

    /// The stored files that it takes to roll it out, to roll it back, or to render it again.
    pub fn digests(&self) -> BTreeSet<ContentDigest> {
        let attached = self.source.iter().flat_map(|source| source.attachments.values());
        let given = self.unit_files().flat_map(|file| file.manifest().digests());
        attached.map(|file| file.digest).chain(given).collect()
    }

    /// The policy that the group is rolled by. The pace was checked before it was stored.
    pub fn policy(&self, group: &Group) -> Policy {
        group.policy.clone().with(&self.pace).unwrap_or_else(|_| group.policy.clone())
    }

    /// What the revision asks for, without what it found or removed.
    pub fn declaration(&self) -> Self {
        let mut declared = self.clone();
        for group in &mut declared.groups {
            group.instances.retain(|instance| instance.main.after.is_some());
            for instance in &mut group.instances {
                instance.companions.retain(|change| change.after.is_some());
                for change in instance.changes_mut() {
                    change.before = None;
                    change.adopts = false;
                }
            }
        }
        declared.groups.retain(|group| !group.instances.is_empty());
        declared
    }
}
