//! Children follow their parent: to its new variables one at a time, and when it is deleted.

use std::collections::{BTreeMap, BTreeSet};

use fleet_model::stack::{
    InvalidStack, Purpose, Revision, Stack, StackName, StackWrite, State, Vars, render,
};

use super::draft::{begin, complete, removal};
use super::{Scene, Stamp};

/// The write that is due, if any. `busy` are the parents for which this pass has begun a child.
pub(super) fn follow_parent<'a>(
    scene: Scene<'a>,
    name: &StackName,
    stack: &'a Stack,
    stamp: Stamp,
    busy: &mut BTreeSet<&'a StackName>,
) -> Option<StackWrite> {
    let parent_name = stack.parent.as_ref()?;
    let parent = scene.catalog.stacks.get(parent_name)?;
    if parent.is_being_deleted() {
        let is_due = parent.rollout.state == State::Rolling && !stack.is_being_deleted();
        return is_due.then(|| begin(scene, name, removal(scene, name), Purpose::Delete, stamp));
    }

    if !stack.is_due(parent)
        || scene.catalog.children(parent_name).any(|(_, sibling)| sibling.is_following())
        || !busy.insert(parent_name)
    {
        return None;
    }
    let tried = Stack { tried: parent.vars.clone(), trouble: None, ..stack.clone() };
    Some(roll_to(scene, name, &tried, stamp).unwrap_or_else(|InvalidStack(why)| {
        StackWrite::of(name.clone(), Stack { trouble: Some(why), ..tried })
    }))
}

fn roll_to(
    scene: Scene,
    name: &StackName,
    stack: &Stack,
    stamp: Stamp,
) -> Result<StackWrite, InvalidStack> {
    let (current, next) = rendered_again(scene, name, stack, &stack.tried)?;
    if has_same_units(current, &next) && !stack.rollout.state.is_open() {
        let Revision { vars, inherited, .. } = next;
        // An undo that comes back to this revision must not bring older variables with it.
        let amended = Revision {
            vars: vars.clone(),
            inherited: inherited.clone(),
            ..Revision::clone(current)
        };
        let revision = stack.current.map(|id| (id, amended.into()));
        return Ok(StackWrite {
            revision,
            ..StackWrite::of(name.clone(), Stack { vars, inherited, ..stack.clone() })
        });
    }
    Ok(begin(scene, name, complete(scene, name, next, false)?, Purpose::Follow, stamp))
}

/// The child's current revision, and what its source comes to with these variables.
pub(super) fn rendered_again<'a>(
    scene: Scene<'a>,
    name: &StackName,
    stack: &Stack,
    inherited: &Vars,
) -> Result<(&'a Revision, Revision), InvalidStack> {
    let current = stack.current.and_then(|id| scene.catalog.revision(name, id));
    let (current, source) =
        current.and_then(|current| Some((current, current.source.as_ref()?))).ok_or_else(|| {
            InvalidStack(
                "the record of its current revision cannot be read; apply its file again".into(),
            )
        })?;
    Ok((current, render(source, inherited)?.revision))
}

pub(super) fn has_same_units(one: &Revision, other: &Revision) -> bool {
    let units = |revision: &Revision| -> BTreeMap<_, _> {
        revision
            .changes()
            .filter_map(|change| Some((change.name.clone(), change.after.clone()?)))
            .collect()
    };
    units(one) == units(other)
}
