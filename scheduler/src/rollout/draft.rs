//! From what is declared to a whole revision: what each unit is now, and what must go.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fleet_model::UnitName;
use fleet_model::stack::{
    Change, Group, Instance, InvalidStack, Policy, Purpose, Revision, RevisionId, Rollout, Stack,
    StackName, StackWrite, UnitTarget,
};

use super::{RolloutInput, Stamp};

/// With `adopt`, a stack may take units that exist and have no owner.
pub(super) fn complete(
    scene: RolloutInput,
    name: &StackName,
    mut revision: Revision,
    adopt: bool,
) -> Result<Revision, InvalidStack> {
    revision.check_declared_size(name)?;
    if name.is_declared() {
        add_removals(scene, name, &mut revision);
    }
    found(scene, name, revision, adopt)
}

/// The same for a revision that is about some units only, and so removes no others.
pub(super) fn found(
    scene: RolloutInput,
    name: &StackName,
    revision: Revision,
    adopt: bool,
) -> Result<Revision, InvalidStack> {
    let claims = claims_of_others(scene, name);
    for group in &revision.groups {
        for change in group.changes() {
            check_claim(scene, name, &claims, change, group.global, adopt).map_err(InvalidStack)?;
        }
    }
    let revision = as_found(scene, revision);
    revision.check_stored_size(name)?;
    Ok(revision)
}

/// The revision that leaves a stack no units.
pub(super) fn removal(scene: RolloutInput, name: &StackName) -> Revision {
    let mut revision = Revision::default();
    add_removals(scene, name, &mut revision);
    as_found(scene, revision)
}

fn as_found(scene: RolloutInput, mut revision: Revision) -> Revision {
    let instances = revision.groups.iter_mut().flat_map(|group| &mut group.instances);
    for change in instances.flat_map(Instance::changes_mut) {
        change.before = scene.unit(&change.name).map(UnitTarget::of);
        change.adopts = change.before.is_some() && scene.catalog.tags(&change.name).owner.is_none();
    }
    revision
}

/// The write that begins to roll the revision out.
pub(super) fn begin(
    scene: RolloutInput,
    name: &StackName,
    revision: Revision,
    purpose: Purpose,
    Stamp { nonce, created }: Stamp,
) -> StackWrite {
    let stored = scene.catalog.stacks.get(name);
    let id = RevisionId(stored.map_or(1, |stack| stack.rollout.revision.0.saturating_add(1)));
    let rollout = Rollout::new(id, purpose, nonce, created);
    let mut stack = stored.cloned().unwrap_or_else(|| Stack::new(rollout.clone()));
    if stored.is_some() {
        stack.begin(rollout);
    }
    if purpose.declares() {
        let parent = revision.parent.as_ref().and_then(|parent| scene.catalog.stacks.get(parent));
        stack.tried = parent.map(|parent| parent.vars.clone()).unwrap_or_default();
        (stack.parent, stack.trouble) = (revision.parent.clone(), None);
    }
    StackWrite { revision: Some((id, Arc::new(revision))), ..StackWrite::of(name.clone(), stack) }
}

/// The units that other rollouts are at work on, or have yet to create.
fn claims_of_others<'a>(
    scene: RolloutInput<'a>,
    name: &StackName,
) -> BTreeMap<&'a UnitName, &'a StackName> {
    let open = scene
        .catalog
        .stacks
        .iter()
        .filter(|(other, stack)| *other != name && stack.rollout.state.is_open());
    let revisions = open.filter_map(|(other, stack)| {
        Some((other, scene.catalog.revision(other, stack.rollout.revision)?))
    });
    revisions
        .flat_map(|(other, revision)| revision.changes().map(move |change| (&change.name, other)))
        .collect()
}

fn check_claim(
    scene: RolloutInput,
    stack: &StackName,
    claims: &BTreeMap<&UnitName, &StackName>,
    Change { name, after, .. }: &Change,
    is_global: bool,
    adopt: bool,
) -> Result<(), String> {
    let tags = scene.catalog.tags(name);
    if scene.cluster.unreadable.contains(name) {
        return Err(format!("a record of {name} cannot be read; destroy the unit first"));
    }
    if let Some(owner) = tags.owner.as_ref().filter(|owner| *owner != stack) {
        return Err(format!("unit {name} belongs to the stack {owner}"));
    }
    if let Some(other) =
        claims.get(name).copied().or(tags.rolling.as_ref().filter(|other| *other != stack))
    {
        return Err(format!(
            "unit {name} is part of another rollout; see `fleetctl rollout status {other}`"
        ));
    }
    let Some(unit) = scene.unit(name) else { return Ok(()) };
    if stack.is_declared() && tags.owner.is_none() && !adopt {
        return Err(format!(
            "unit {name} exists and belongs to no stack; to take it over, apply with --adopt"
        ));
    }
    if unit.spec.placement.global != is_global
        && UnitTarget::of(unit).is_active()
        && after.is_some()
    {
        return Err(format!(
            "{name} cannot roll between global and regular; remove it first, or give the new one another name"
        ));
    }
    Ok(())
}

/// Adds the stack's other units, in the groups and instances that they were last declared in. They
/// come last, so that a release which is rolled back has removed nothing.
fn add_removals(scene: RolloutInput, name: &StackName, revision: &mut Revision) {
    let declared: BTreeSet<_> = revision.changes().map(|change| change.name.clone()).collect();
    let unconfirmed = scene.catalog.stacks.get(name).into_iter().flat_map(Stack::unconfirmed);
    // A unit whose record is gone may not have stopped yet.
    let lingering = unconfirmed.filter(|unit| scene.unit(unit).is_none());
    let ours = scene.catalog.owned_by(name).map(|(unit, _)| unit).chain(lingering);
    let mut left: BTreeSet<_> = ours.filter(|unit| !declared.contains(unit)).collect();
    let newest_first = scene.catalog.stacks.get(name).into_iter().flat_map(|stack| {
        let declaring = stack.rollouts().rev().filter(|rollout| rollout.purpose.declares());
        stack.current.into_iter().chain(declaring.map(|rollout| rollout.revision))
    });
    let mut gone = Vec::new();
    for old in newest_first
        .filter_map(|id| scene.catalog.revision(name, id))
        .flat_map(|old| old.groups.iter().rev())
    {
        let mut surplus = Vec::new();
        for instance in old.instances.iter().rev() {
            let names = instance.changes().filter_map(|change| left.take(&change.name));
            let mut removals = names.map(|name| Change::to(name.clone(), None)).peekable();
            let mut kept = revision.groups.iter_mut().flat_map(|group| &mut group.instances);
            if removals.peek().is_some()
                && let Some(kept) = kept.find(|kept| kept.main.name == instance.main.name)
            {
                kept.companions.extend(removals);
            } else {
                surplus.extend(
                    removals.next().map(|main| Instance { main, companions: removals.collect() }),
                );
            }
        }
        // Progress is kept by a group's name, so what goes needs another than what stays.
        let label = match revision.groups.iter().any(|group| group.name == old.name) {
            true => format!("{} (surplus)", old.name),
            false => old.name.clone(),
        };
        gone.extend(group_of_removals(&label, &old.policy, old.global, surplus));
    }
    for unit in left {
        let (global, alone) = (
            scene.cluster.globals.contains_key(unit),
            Instance::alone(Change::to(unit.clone(), None)),
        );
        gone.extend(group_of_removals(unit.as_str(), &Policy::default(), global, vec![alone]));
    }
    revision.groups.extend(gone);
}

fn group_of_removals(
    name: &str,
    policy: &Policy,
    global: bool,
    instances: Vec<Instance>,
) -> Option<Group> {
    let policy = Policy { serial: true, ..policy.clone() };
    (!instances.is_empty()).then(|| Group { name: name.to_owned(), policy, global, instances })
}
