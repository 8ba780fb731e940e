//! Chooses what an undo rolls out. `advance/finish.rs` then updates the list of releases.

use fleet_model::stack::{
    Change, InvalidStack, Revision, RevisionId, Stack, StackName, State, UnitTarget,
};

use crate::rollout::input::RolloutInput;
use crate::rollout::revision::{has_same_source, has_same_units};

/// What an undo is to do.
pub(super) struct Undo {
    /// What the units are to be.
    pub revision: Revision,
    /// The value of `Rollout::back_to`, which is stored, and has two meanings:
    ///
    /// - For a stack with a file, it is the release that is **restored**. Each such revision declares
    ///   the whole stack, so the undo rolls the earlier one out again.
    /// - With no stack file, it is the release that is **taken back**. Each such revision covers only
    ///   the units that one command changed, so the undo rolls out the inverse of the latest.
    ///
    /// It is `None` if the undo goes forward again, to a revision that an earlier undo has left.
    /// That counts as a new release.
    pub back_to: Option<RevisionId>,
}

/// Declares an undo to the revision `to`, or else to the release before the latest.
pub(super) fn declare(
    input: RolloutInput,
    name: &StackName,
    to: Option<RevisionId>,
    warnings: &mut Vec<String>,
) -> Result<Undo, InvalidStack> {
    let stack = input.require_stack(name)?;
    if name.is_declared() {
        return restore_release(input, name, stack, to, warnings);
    }
    if to.is_some() {
        let why = format!("--to is for stacks; for {name}, apply the file that you want");
        return Err(InvalidStack(why));
    }
    let latest = stack.releases.latest().ok_or_else(|| no_earlier_revision(name))?;
    let revision = inverse(input, input.require_revision(name, latest)?);
    Ok(Undo { revision, back_to: Some(latest) })
}

/// Declares the undo of a stack that has a file.
fn restore_release(
    input: RolloutInput,
    name: &StackName,
    stack: &Stack,
    to: Option<RevisionId>,
    warnings: &mut Vec<String>,
) -> Result<Undo, InvalidStack> {
    let id = to.or_else(|| previous_release(input, name, stack));
    let id = id.ok_or_else(|| no_earlier_revision(name))?;
    let revision = input.require_revision(name, id)?;
    if revision.source.is_none() {
        return Err(InvalidStack(format!(
            "revision {id} of {name} declares no units; see `fleetctl rollout history {name}`"
        )));
    }
    if let Some(parent) = &revision.parent {
        input.check_parent(name, parent)?;
    }
    if to.is_none()
        && stack.rollout.state == State::RolledBack
        && let Some(current) = stack.current
    {
        warnings.push(format!(
            "the last rollout was rolled back already, so this goes further: from revision {current} to revision {id}"
        ));
    }
    let goes_back = stack.releases.latest().is_some_and(|latest| id <= latest);
    Ok(Undo { revision: revision.declaration(), back_to: goes_back.then_some(id) })
}

/// The newest release before the latest that differs from the current revision. An apply that only
/// started a stopped unit again has left nothing to take back.
fn previous_release(input: RolloutInput, name: &StackName, stack: &Stack) -> Option<RevisionId> {
    let current = input.current_revision(name, stack);
    let is_same_as_current = |id: RevisionId| {
        let Some((old, current)) = input.catalog.revision(name, id).zip(current) else {
            return false;
        };
        has_same_source(input, name, stack, old) && has_same_units(old, current)
    };
    let mut earlier = stack.releases.0.iter().copied().rev().skip(1);
    earlier.find(|id| !is_same_as_current(*id))
}

/// The revision that takes back those changes of `release` that still stand.
fn inverse(input: RolloutInput, release: &Revision) -> Revision {
    let still_stands = |change: &Change| {
        let stored = input.unit(&change.name).map(|unit| UnitTarget::of(unit).released_effect());
        stored == change.after.as_ref().map(UnitTarget::released_effect)
    };
    let mut inverse = release.clone();
    for group in &mut inverse.groups {
        group.instances.retain(|instance| still_stands(&instance.main));
        // With no stack file, an instance has no companions.
        for instance in &mut group.instances {
            instance.main.after = instance.main.before.take();
        }
    }
    inverse.groups.retain(|group| !group.instances.is_empty());
    inverse
}

fn no_earlier_revision(name: &StackName) -> InvalidStack {
    InvalidStack(format!("{name} has no earlier revision to go back to"))
}
