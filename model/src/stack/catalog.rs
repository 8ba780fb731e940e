//! What rollouts need to know beside the cluster, and what they write.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{InvalidStack, Revision, RevisionId, Stack, StackName};
use crate::{Global, MachineId, Unit, UnitName, Write, closest};

pub type Stacks = BTreeMap<StackName, Stack>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Catalog {
    pub stacks: Stacks,
    pub revisions: BTreeMap<(StackName, RevisionId), Arc<Revision>>,
    /// Units that are only stored, templates among them.
    pub inactive: BTreeMap<UnitName, Unit>,
    /// Of the units that have any.
    pub tags: BTreeMap<UnitName, Ownership>,
    /// Stacks whose own record cannot be read.
    pub unreadable: BTreeSet<StackName>,
}

/// What a unit's record says of stacks.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ownership {
    pub owner: Option<StackName>,
    /// Rollouts pass it by.
    pub ignored: bool,
    /// The rollout that has given machines their own versions of this global.
    pub rolling: Option<StackName>,
}

/// One unit's write.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Edit {
    pub name: UnitName,
    pub write: Write,
    pub tags: Ownership,
}

/// What is stored for one stack, whole or not at all.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StackWrite {
    pub name: StackName,
    /// `None` deletes it.
    pub stack: Option<Stack>,
    pub revision: Option<(RevisionId, Arc<Revision>)>,
    pub edits: Vec<Edit>,
    pub staged: Vec<(MachineId, Global)>,
}

impl StackWrite {
    /// The most edits and staged globals that one write can carry.
    pub const MAX_UNITS: usize = 40;

    pub fn of(name: StackName, stack: Stack) -> Self {
        Self { name, stack: Some(stack), revision: None, edits: Vec::new(), staged: Vec::new() }
    }
}

impl Catalog {
    pub fn tags(&self, name: &UnitName) -> &Ownership {
        static NONE: Ownership = Ownership { owner: None, ignored: false, rolling: None };
        self.tags.get(name).unwrap_or(&NONE)
    }

    pub fn revision(&self, name: &StackName, id: RevisionId) -> Option<&Arc<Revision>> {
        self.revisions.get(&(name.clone(), id))
    }

    /// Why there is no such stack.
    pub fn lacks(&self, name: &StackName) -> InvalidStack {
        InvalidStack(match closest(name.as_str(), self.stacks.keys().map(StackName::as_str)) {
            _ if self.unreadable.contains(name) => {
                format!("the record of {name} cannot be read; apply its file again")
            }
            Some(meant) => format!("there is no stack or rollout {name}; did you mean {meant}?"),
            None => format!("there is no stack or rollout {name}; see `fleetctl rollout status`"),
        })
    }

    pub fn children<'a>(
        &'a self,
        parent: &'a StackName,
    ) -> impl Iterator<Item = (&'a StackName, &'a Stack)> + Clone {
        self.stacks.iter().filter(move |(_, stack)| stack.parent.as_ref() == Some(parent))
    }

    /// Whether the stack is `top`, or descends from it.
    pub fn is_within(stacks: &Stacks, name: &StackName, top: &StackName) -> bool {
        let lineage = std::iter::successors(Some(name), |name| stacks.get(*name)?.parent.as_ref());
        lineage.take(stacks.len() + 1).any(|ancestor| ancestor == top)
    }

    pub fn descendants<'a>(
        stacks: &'a Stacks,
        top: &'a StackName,
    ) -> impl Iterator<Item = (&'a StackName, &'a Stack)> {
        stacks.iter().filter(move |(name, _)| *name != top && Self::is_within(stacks, name, top))
    }

    pub fn owned_by<'a>(
        &'a self,
        stack: &'a StackName,
    ) -> impl Iterator<Item = (&'a UnitName, &'a Ownership)> {
        self.tags.iter().filter(move |(_, tags)| tags.owner.as_ref() == Some(stack))
    }
}
