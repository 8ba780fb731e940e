//! Turns what is declared into a revision that can be rolled out, and begins its rollout.
//!
//! A declaration says only what each unit is to be. A complete revision also says what each unit is
//! now, which is what a rollback restores, and which units must go.

use std::collections::BTreeMap;
use std::sync::Arc;

use fleet_model::UnitName;
use fleet_model::stack::{
    Change, Group, Instance, InvalidStack, Purpose, Revision, RevisionId, Rollout, Source, Stack,
    StackName, StackWrite, UnitTarget,
};

use super::input::{RolloutInput, Stamp};
use super::removals::add_removals;
use super::secrets::bind::bind_secrets;

/// What a stack does with a unit that it declares, which exists already and has no owner.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum UnownedUnits {
    Refuse,
    Adopt,
}

/// Completes a revision that declares all of a stack's units. The stack's other units are removed.
pub(super) fn complete(
    input: RolloutInput,
    name: &StackName,
    mut revision: Revision,
    unowned: UnownedUnits,
) -> Result<Revision, InvalidStack> {
    revision.check_declared_size(name)?;
    bind_secrets(&input.catalog.secrets, name, &mut revision)?;
    if name.is_declared() {
        add_removals(input, name, &mut revision);
    }
    complete_without_removals(input, name, revision, unowned)
}

/// Completes a revision that is about some units only, and so removes no others.
pub(super) fn complete_without_removals(
    input: RolloutInput,
    name: &StackName,
    mut revision: Revision,
    unowned: UnownedUnits,
) -> Result<Revision, InvalidStack> {
    let claims = claims_of_other_rollouts(input, name);
    for group in &revision.groups {
        for change in group.changes() {
            check_not_taken(input, name, &claims, &change.name)?;
            check_replaceable(input, name, group, change, unowned)?;
        }
    }
    record_present_state(input, &mut revision);
    revision.check_stored_size(name)?;
    Ok(revision)
}

/// The revision that leaves a stack no units.
pub(super) fn deletion(input: RolloutInput, name: &StackName) -> Revision {
    let mut revision = Revision::default();
    add_removals(input, name, &mut revision);
    record_present_state(input, &mut revision);
    revision
}

/// Fills in the `before` side of every change.
fn record_present_state(input: RolloutInput, revision: &mut Revision) {
    let instances = revision.groups.iter_mut().flat_map(|group| &mut group.instances);
    for change in instances.flat_map(Instance::changes_mut) {
        change.before = input.unit(&change.name).map(UnitTarget::of);
        change.adopts =
            change.before.is_some() && input.catalog.ownership(&change.name).owner.is_none();
    }
}

/// For each unit that another open rollout names, that rollout's stack.
type Claims<'a> = BTreeMap<&'a UnitName, &'a StackName>;

/// The revisions are searched because a unit that has yet to be created has no record to say so.
fn claims_of_other_rollouts<'a>(input: RolloutInput<'a>, name: &StackName) -> Claims<'a> {
    let stacks = input.catalog.stacks.iter();
    let open = stacks.filter(|(other, stack)| *other != name && stack.rollout.state.is_open());
    let claims = open.flat_map(|(other, stack)| {
        let revision = input.catalog.revision(other, stack.rollout.revision);
        let changes = revision.into_iter().flat_map(|revision| revision.changes());
        changes.map(move |change| (&change.name, other))
    });
    claims.collect()
}

/// Fails if the unit is, or may be, another stack's or another rollout's.
fn check_not_taken(
    input: RolloutInput,
    stack: &StackName,
    claims: &Claims,
    unit: &UnitName,
) -> Result<(), InvalidStack> {
    if input.cluster.unreadable.contains(unit) {
        let why = format!("a record of {unit} cannot be read; destroy the unit first");
        return Err(InvalidStack(why));
    }
    let ownership = input.catalog.ownership(unit);
    if let Some(owner) = &ownership.owner
        && owner != stack
    {
        return Err(InvalidStack(format!("unit {unit} belongs to the stack {owner}")));
    }
    let staged_by = ownership.rolling.as_ref().filter(|other| *other != stack);
    if let Some(other) = claims.get(unit).copied().or(staged_by) {
        return Err(InvalidStack(format!(
            "unit {unit} is part of another rollout; see `fleetctl rollout status {other}`"
        )));
    }
    Ok(())
}

/// Fails if the unit exists, and this change may not take its place.
fn check_replaceable(
    input: RolloutInput,
    stack: &StackName,
    group: &Group,
    change: &Change,
    unowned: UnownedUnits,
) -> Result<(), InvalidStack> {
    let name = &change.name;
    let Some(existing) = input.unit(name) else { return Ok(()) };
    let would_adopt = stack.is_declared() && input.catalog.ownership(name).owner.is_none();
    if would_adopt && unowned == UnownedUnits::Refuse {
        return Err(InvalidStack(format!(
            "unit {name} exists and belongs to no stack; to take it over, apply with --adopt"
        )));
    }
    let changes_kind = existing.spec.placement.global != group.global && change.after.is_some();
    if changes_kind && UnitTarget::of(existing).is_active() {
        return Err(InvalidStack(format!(
            "{name} cannot roll between global and regular; remove it first, or give the new one another name"
        )));
    }
    Ok(())
}

/// Returns the write that stores a complete revision and begins to roll it out.
pub(super) fn begin_rollout(
    input: RolloutInput,
    name: &StackName,
    revision: Revision,
    purpose: Purpose,
    stamp: Stamp,
) -> StackWrite {
    let stacks = &input.catalog.stacks;
    let stored = stacks.get(name);
    let id = RevisionId(stored.map_or(1, |stack| stack.rollout.revision.0.saturating_add(1)));
    let rollout = Rollout::new(id, purpose, stamp.nonce, stamp.created);
    let mut stack = match stored {
        Some(stored) => {
            let mut stack = stored.clone();
            stack.begin(rollout);
            stack
        }
        None => Stack::new(rollout),
    };
    if purpose.declares() {
        let parent = revision.parent.as_ref().and_then(|parent| stacks.get(parent));
        stack.tried = parent.map(|parent| parent.vars.clone()).unwrap_or_default();
        stack.parent = revision.parent.clone();
        stack.follow_error = None;
    }
    let mut write = StackWrite::of(name.clone(), stack);
    write.revision = Some((id, Arc::new(revision)));
    write
}

/// Whether two revisions ask for the same units, with the same texts, files and states. Which values
/// their secrets had is no part of a release.
pub(super) fn has_same_units(one: &Revision, other: &Revision) -> bool {
    let is_same = |one: &UnitTarget, other: &UnitTarget| {
        one.released_effect() == other.released_effect() && one.file.text() == other.file.text()
    };
    let ones = declared_units(one);
    let others = declared_units(other);
    ones.keys().eq(others.keys()) && ones.values().zip(others.values()).all(|(a, b)| is_same(a, b))
}

fn declared_units(revision: &Revision) -> BTreeMap<&UnitName, &UnitTarget> {
    revision.changes().filter_map(|change| Some((&change.name, change.after.as_ref()?))).collect()
}

/// Whether the stack has the files and the variables of `revision` already.
pub(super) fn has_same_source(
    input: RolloutInput,
    name: &StackName,
    stack: &Stack,
    revision: &Revision,
) -> bool {
    let Some(current) = input.current_revision(name, stack) else { return false };
    source_without_path(current) == source_without_path(revision)
        && stack.vars == revision.vars
        && stack.inherited == revision.inherited
}

/// The same files, applied from another folder, are no change.
fn source_without_path(revision: &Revision) -> Option<Source> {
    revision.source.clone().map(|source| Source { origin: String::new(), ..source })
}
