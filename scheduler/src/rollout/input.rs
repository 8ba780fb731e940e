//! What every decision about a rollout is made from, and the look-ups that they share.

use std::time::UNIX_EPOCH;

use fleet_model::stack::{Catalog, InvalidStack, Revision, RevisionId, Stack, StackName};
use fleet_model::{Cluster, MachineSelector, Nonce, Unit, UnitName};

/// The stored state that rollouts read.
#[derive(Clone, Copy)]
pub struct RolloutInput<'a> {
    /// The machines, the active units, and what the machines report.
    pub cluster: &'a Cluster,
    /// The stacks, their revisions, the inactive units, and who owns each unit.
    pub catalog: &'a Catalog,
}

impl<'a> RolloutInput<'a> {
    /// Finds a unit, whether it is regular, global or inactive.
    pub(super) fn unit(self, name: &UnitName) -> Option<&'a Unit> {
        let global = || self.cluster.globals.get(name).map(|global| &global.unit);
        let inactive = || self.catalog.inactive.get(name);
        self.cluster.units.get(name).or_else(global).or_else(inactive)
    }

    /// Every unit, whether it is regular, global or inactive.
    pub(super) fn units(self) -> impl Iterator<Item = &'a Unit> {
        let globals = self.cluster.globals.values().map(|global| &global.unit);
        self.cluster.units.values().chain(globals).chain(self.catalog.inactive.values())
    }

    /// The stack that a unit rolls under.
    pub(super) fn stack_of(self, unit: &UnitName) -> StackName {
        self.catalog.ownership(unit).stack_of(unit)
    }

    /// The revision that is being rolled out, or else the current one.
    pub(super) fn revision_in_force(self, name: &StackName) -> Option<&'a Revision> {
        let stack = self.catalog.stacks.get(name)?;
        let rollout = &stack.rollout;
        let is_going_out = rollout.state.is_open() && rollout.purpose.declares() && !rollout.back;
        let id = if is_going_out { rollout.revision } else { stack.current? };
        Some(self.catalog.revision(name, id)?)
    }

    /// The machines that the stack is confined to, if it is. A stack that has yet to be rolled out
    /// in full goes by its latest try.
    pub(super) fn confinement(self, name: &StackName) -> Option<&'a MachineSelector> {
        let latest_try = || {
            let id = self.catalog.stacks.get(name)?.rollout.revision;
            Some(&**self.catalog.revision(name, id)?)
        };
        self.revision_in_force(name).or_else(latest_try)?.source.as_ref()?.machines.as_ref()
    }

    /// Finds a stack that an operator has named.
    pub(super) fn require_stack(self, name: &StackName) -> Result<&'a Stack, InvalidStack> {
        self.catalog.stacks.get(name).ok_or_else(|| self.catalog.lacks(name))
    }

    /// Finds a revision that a request cannot do without.
    pub(super) fn require_revision(
        self,
        name: &StackName,
        id: RevisionId,
    ) -> Result<&'a Revision, InvalidStack> {
        match self.catalog.revision(name, id) {
            Some(revision) => Ok(revision),
            None => Err(InvalidStack(format!(
                "{name} has no revision {id} that can be read; see `fleetctl rollout history {name}`"
            ))),
        }
    }

    /// The stack's latest revision that was rolled out in full, if it has one that can be read.
    pub(super) fn current_revision(self, name: &StackName, stack: &Stack) -> Option<&'a Revision> {
        let revision = self.catalog.revision(name, stack.current?)?;
        Some(revision)
    }

    /// Returns the stack `parent`, if `child` may inherit from it.
    pub(super) fn check_parent(
        self,
        child: &StackName,
        parent: &StackName,
    ) -> Result<&'a Stack, InvalidStack> {
        if Catalog::is_within(&self.catalog.stacks, parent, child) {
            let why = format!("with the parent {parent}, {child} would be its own ancestor");
            return Err(InvalidStack(why));
        }
        let why = match self.catalog.stacks.get(parent) {
            None => format!("the parent {parent} does not exist; apply it first"),
            Some(stack) if stack.is_being_deleted() => {
                format!("the parent {parent} is being deleted")
            }
            Some(stack) if stack.current.is_none() => {
                format!("the parent {parent} has yet to be rolled out in full")
            }
            Some(stack) => return Ok(stack),
        };
        Err(InvalidStack(why))
    }
}

/// The identity and the date of a rollout that begins now. The caller supplies them, so that the
/// decisions stay pure.
#[derive(Clone, Copy)]
pub struct Stamp {
    /// Tells the rollout from every other.
    pub nonce: Nonce,
    /// The time in seconds since 1970.
    pub created: u64,
}

impl Stamp {
    /// A random nonce and the present time.
    pub fn now() -> Self {
        // A rollout's requests count up from its nonce, and must never reach the reserved values.
        let nonce = Nonce(fastrand::u64(1 << 32..1 << 63));
        let created = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        Self { nonce, created }
    }
}
