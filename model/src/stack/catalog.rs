//! What rollouts need to know beside the cluster, and what they write.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::error::InvalidStack;
use super::name::StackName;
use super::ownership::Ownership;
use super::record::Stack;
use super::revision::{Revision, RevisionId};
use super::secret::Secrets;
use crate::cluster::assignment::Global;
use crate::inputs::file::FileContents;
use crate::machine::id::MachineId;
use crate::name::UnitName;
use crate::text::suggest::closest;
use crate::unit::command::Write;
use crate::unit::record::Unit;

/// Every stack, by name.
pub type Stacks = BTreeMap<StackName, Stack>;

/// All that is stored about stacks, and the units that the cluster leaves out.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Catalog {
    pub stacks: Stacks,
    pub revisions: BTreeMap<(StackName, RevisionId), Arc<Revision>>,
    /// These units are only stored. The templates are among them.
    pub inactive: BTreeMap<UnitName, Unit>,
    /// A unit is listed here only if its record says something of stacks.
    pub ownerships: BTreeMap<UnitName, Ownership>,
    /// These stacks' own records cannot be read.
    pub unreadable: BTreeSet<StackName>,
    pub secrets: Secrets,
}

/// One unit's write.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Edit {
    pub name: UnitName,
    pub write: Write,
    pub ownership: Ownership,
}

/// What is stored for one stack, whole or not at all.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StackWrite {
    pub name: StackName,
    /// `None` deletes the stack.
    pub stack: Option<Stack>,
    /// This revision is stored with it.
    pub revision: Option<(RevisionId, Arc<Revision>)>,
    /// These are the contents of those of the revision's files that may not be stored yet.
    pub files: FileContents,
    pub edits: Vec<Edit>,
    /// Each of these machines gets its own version of a global.
    pub staged: Vec<(MachineId, Global)>,
}

impl StackWrite {
    /// The most edits and staged globals that one write can carry.
    pub const MAX_UNITS: usize = 40;

    /// A write of the stack alone.
    pub fn of(name: StackName, stack: Stack) -> Self {
        Self {
            name,
            stack: Some(stack),
            revision: None,
            files: FileContents::default(),
            edits: Vec::new(),
            staged: Vec::new(),
        }
    }
}

impl Catalog {
    /// What the unit's record says of stacks, which may be nothing.
    pub fn ownership(&self, name: &UnitName) -> &Ownership {
        static NONE: Ownership = Ownership { owner: None, ignored: false, rolling: None };
        self.ownerships.get(name).unwrap_or(&NONE)
    }

    /// One of a stack's revisions, if it is still stored.
    pub fn revision(&self, name: &StackName, id: RevisionId) -> Option<&Arc<Revision>> {
        self.revisions.get(&(name.clone(), id))
    }

    /// The error for a stack that is not in the catalog.
    pub fn lacks(&self, name: &StackName) -> InvalidStack {
        if self.unreadable.contains(name) {
            return InvalidStack(format!(
                "the record of {name} cannot be read; apply its file again"
            ));
        }
        let help = match closest(name.as_str(), self.stacks.keys().map(StackName::as_str)) {
            Some(meant) => format!("did you mean {meant}?"),
            None => "see `fleetctl rollout status`".to_owned(),
        };
        InvalidStack(format!("there is no stack or rollout {name}; {help}"))
    }

    /// The stacks that name this one as their parent.
    pub fn children<'a>(
        &'a self,
        parent: &'a StackName,
    ) -> impl Iterator<Item = (&'a StackName, &'a Stack)> + Clone {
        self.stacks.iter().filter(move |(_, stack)| stack.parent.as_ref() == Some(parent))
    }

    /// Whether the stack is `top`, or descends from it.
    pub fn is_within(stacks: &Stacks, name: &StackName, top: &StackName) -> bool {
        let lineage = std::iter::successors(Some(name), |name| stacks.get(*name)?.parent.as_ref());
        // The limit ends the walk even if the stored parents go round in a circle.
        lineage.take(stacks.len() + 1).any(|ancestor| ancestor == top)
    }

    /// The stack's children, their children, and so on.
    pub fn descendants<'a>(
        stacks: &'a Stacks,
        top: &'a StackName,
    ) -> impl Iterator<Item = (&'a StackName, &'a Stack)> {
        stacks.iter().filter(move |(name, _)| *name != top && Self::is_within(stacks, name, top))
    }

    /// The units that the stack owns.
    pub fn owned_by<'a>(
        &'a self,
        stack: &'a StackName,
    ) -> impl Iterator<Item = (&'a UnitName, &'a Ownership)> {
        self.ownerships.iter().filter(move |(_, ownership)| ownership.owner.as_ref() == Some(stack))
    }
}
