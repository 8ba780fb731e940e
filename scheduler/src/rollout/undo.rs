//! Going back: what an undo restores, and what it leaves for the next one.

use std::collections::BTreeSet;

use fleet_model::UnitName;
use fleet_model::stack::{
    InvalidStack, Purpose, Revision, RevisionId, Rollout, Stack, StackName, State,
};

use super::cascade::has_same_units;
use super::order::{check_parent, is_current, known, stored};
use super::run::Run;
use super::{RolloutInput, adhoc};

pub(super) struct Undo {
    pub revision: Revision,
    /// `None` if it goes forward again, to a revision that an earlier undo has left.
    pub back_to: Option<RevisionId>,
}

/// What undoing the stack is to roll out: the revision `to`, or else the release before the latest.
pub(super) fn declare(
    scene: RolloutInput,
    name: &StackName,
    to: Option<RevisionId>,
    warnings: &mut Vec<String>,
) -> Result<Undo, InvalidStack> {
    let (catalog, refuse) = (scene.catalog, |why: String| Err(InvalidStack(why)));
    let stack = known(catalog, name)?;
    let no_earlier = || InvalidStack(format!("{name} has no earlier revision to go back to"));
    if !name.is_declared() {
        if to.is_some() {
            return refuse(format!("--to is for stacks; for {name}, apply the file that you want"));
        }
        let id = stack.releases.latest().ok_or_else(no_earlier)?;
        let revision = adhoc::inverse(scene, stored(catalog, name, id)?);
        return Ok(Undo { revision, back_to: Some(id) });
    }

    // An apply that only started a stopped unit again has left nothing to take back.
    let current = stack.current.and_then(|id| catalog.revision(name, id));
    let differs = |id: &RevisionId| {
        catalog.revision(name, *id).zip(current).is_none_or(|(old, current)| {
            !is_current(catalog, name, stack, old) || !has_same_units(old, current)
        })
    };
    let earlier = || stack.releases.0.iter().copied().rev().skip(1).find(differs);
    let id = to.or_else(earlier).ok_or_else(no_earlier)?;
    let revision = stored(catalog, name, id)?;
    if revision.source.is_none() {
        return refuse(format!(
            "revision {id} of {name} declares no units; see `fleetctl rollout history {name}`"
        ));
    }
    if let Some(parent) = &revision.parent {
        check_parent(catalog, name, parent).map_err(InvalidStack)?;
    }
    if let (Some(current), None, State::RolledBack) = (stack.current, to, stack.rollout.state) {
        warnings.push(format!("the last rollout was rolled back already, so this goes further: from revision {current} to revision {id}"));
    }
    let back_to = Some(id).filter(|id| Some(*id) <= stack.releases.latest());
    Ok(Undo { revision: revision.declaration(), back_to })
}

impl Run<'_> {
    /// The rollout that an operator asked for. For a child that follows, it is an ancestor's.
    pub fn cause(&self) -> Option<&Rollout> {
        let stacks = &self.scene.catalog.stacks;
        let parent = |stack: &&Stack| stacks.get(stack.parent.as_ref()?);
        let line = std::iter::successors(Some(&self.stack), parent).take(stacks.len());
        line.map(|stack| &stack.rollout).find(|rollout| rollout.purpose != Purpose::Follow)
    }

    /// Whether it is putting back earlier versions, after a failure or for an undo.
    pub fn is_rollback(&self) -> bool {
        self.rollout().back || self.cause().is_some_and(|cause| cause.back_to.is_some())
    }

    /// Forgets the removed units that have no data, once no revision is left to bring them back.
    pub fn forget_removed_units(&mut self) {
        let RolloutInput { cluster, catalog } = self.scene;
        let kept = self.stack.kept().into_iter().filter_map(|id| catalog.revision(self.name, id));
        let named: BTreeSet<_> = kept.flat_map(|it| it.changes()).map(|it| &it.name).collect();
        let has_data =
            |unit: &UnitName| cluster.placements.get(unit).is_some_and(|it| it.tied_to.is_some());
        let is_due = |unit: &&UnitName| !named.contains(unit) && !has_data(unit);
        let forgotten: BTreeSet<_> = self.stack.removed.iter().filter(is_due).cloned().collect();
        self.stack.removed.retain(|unit| !forgotten.contains(unit));
    }

    /// Brings the list of releases up to date for a rollout that is done. The stack must still have
    /// the revision and the variables from before it.
    pub fn note_release(&mut self) {
        let (is_rollback, is_declared) = (self.is_rollback(), self.name.is_declared());
        let Stack { releases, rollout, current, inherited, .. } = &mut self.stack;
        if let Some(revision) = rollout.back_to {
            releases.undo_from(revision);
            releases.0.extend(is_declared.then_some(revision));
            return;
        }
        // The undo that restored the latest release has its units, and any newer parent's variables.
        if let (Some(latest), Some(current), true) = (releases.0.last_mut(), current, is_declared) {
            *latest = *current;
        }
        // It has followed its parent back, so what ran on the parent's undone variables is undone too.
        if is_rollback {
            let revision = |id: &RevisionId| self.scene.catalog.revision(self.name, *id);
            releases.0.retain(|id| revision(id).is_none_or(|old| old.inherited != *inherited));
        }
        releases.push(rollout.revision);
    }
}
