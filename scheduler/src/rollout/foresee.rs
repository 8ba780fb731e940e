//! What a rollout will lead to, for the operator who is about to begin it.

use std::sync::Arc;

use fleet_model::stack::{
    Catalog, Change, Purpose, Renderer, Revision, StackError, StackName, Vars,
};
use fleet_model::{DesiredState, Intent, Nonce, Unit, UnitSpec};

use super::RolloutInput;
use super::cascade::{current_source, has_same_units};
use super::draft::{complete, removal};
use crate::settle;

/// The descendants that would roll in turn, each with its revision. Those that could not get a warning.
pub(super) fn descendants(
    scene: RolloutInput,
    name: &StackName,
    purpose: Purpose,
    vars: &Vars,
    renderer: &dyn Renderer,
    warnings: &mut Vec<String>,
) -> Vec<(StackName, Revision)> {
    let stacks = &scene.catalog.stacks;
    if purpose == Purpose::Delete {
        let doomed = Catalog::descendants(stacks, name);
        return doomed.map(|(child, _)| (child.clone(), removal(scene, child))).collect();
    }
    let (mut rolling, mut parents) =
        (Vec::new(), Vec::from_iter(purpose.declares().then(|| (name, vars.clone()))));
    while let Some((parent, vars)) = parents.pop() {
        let children = scene.catalog.children(parent).filter(|(child, stack)| {
            *child != name && stack.current.is_some() && stack.tried != vars
        });
        for (child, stack) in children {
            let mut preview = || {
                let (current, source) = current_source(scene, child, stack)?;
                let next = renderer.preview(source, &vars)?.revision;
                parents.push((child, next.vars.clone()));
                if !has_same_units(current, &next) {
                    rolling.push((child.clone(), complete(scene, child, next, false)?));
                }
                Ok(())
            };
            match preview() {
                Ok(()) => {}
                Err(StackError::Invalid(why)) => {
                    warnings.push(format!("the child {child} will not be able to follow: {why}"))
                }
                Err(StackError::Unavailable(why)) => {
                    warnings.push(format!("what the child {child} will do is not shown: {why}"))
                }
            }
        }
    }
    rolling
}

/// A warning for each changed unit that would have no machine once all of the revision stands.
pub(super) fn homeless(scene: RolloutInput, revision: &Revision) -> Vec<String> {
    let is_heeded =
        |change: &&Change| change.has_effect() && !scene.catalog.tags(&change.name).ignored;
    let regular = revision.groups.iter().filter(|group| !group.global);
    let changes: Vec<_> = regular.flat_map(|group| group.changes()).filter(is_heeded).collect();
    if changes.iter().all(|change| change.after.is_none()) {
        return Vec::new();
    }
    let mut trial = scene.cluster.clone();
    for Change { name, after, .. } in &changes {
        let run = trial.units.remove(name).map_or(Nonce::NONE, |old| old.intent.run);
        let after = after.as_ref().filter(|after| after.state != DesiredState::Inactive);
        trial.units.extend(after.and_then(|after| {
            let spec = Arc::new(UnitSpec::new(name.clone(), after.file.clone()).ok()?);
            let intent = Intent { run, ..Intent::new(after.file.id(), after.state, Nonce::NONE) };
            Some((name.clone(), Unit { spec, intent }))
        }));
    }
    // What follows a global that is yet to be created cannot be judged.
    let is_judged =
        |unit: &Unit| {
            unit.spec.placement.machine_of.iter().all(|target| {
                trial.units.contains_key(target) || trial.globals.contains_key(target)
            })
        };
    let judged: Vec<_> = changes
        .iter()
        .map(|change| &change.name)
        .filter(|name| trial.units.get(name).is_some_and(is_judged))
        .collect();
    let placements = settle(trial).placements;
    let waiting = judged.into_iter().filter_map(|name| {
        Some((name, placements.get(name).filter(|placement| placement.machine().is_none())?))
    });
    waiting
        .map(|(name, placement)| format!("{name} would find no machine: {}", placement.reason))
        .collect()
}
