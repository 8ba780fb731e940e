//! Adds to a revision the removal of each unit that its stack no longer declares.

use std::collections::BTreeSet;

use fleet_model::UnitName;
use fleet_model::stack::{Change, Group, Instance, Policy, Revision, Stack, StackName};

use super::input::RolloutInput;

/// Adds the stack's other units, in the groups and instances that they were last declared in, and
/// in reverse order. They come last, so that a release which is rolled back has removed nothing.
pub(super) fn add_removals(input: RolloutInput, name: &StackName, revision: &mut Revision) {
    let mut undeclared = undeclared_units(input, name, revision);
    let mut removals = Vec::new();

    let earlier_groups = earlier_revisions(input, name).flat_map(|old| old.groups.iter().rev());
    for old in earlier_groups {
        let surplus = take_surplus(old, &mut undeclared, revision);
        if surplus.is_empty() {
            continue;
        }
        // Progress is kept by a group's name, so what goes needs another name than what stays.
        let is_name_in_use = revision.groups.iter().any(|group| group.name == old.name);
        let name =
            if is_name_in_use { format!("{} (surplus)", old.name) } else { old.name.clone() };
        let policy = Policy { serial: true, ..old.policy.clone() };
        removals.push(Group { name, policy, global: old.global, instances: surplus });
    }

    // No revision that is still stored declares these, so each gets a group of its own.
    for unit in undeclared {
        removals.push(Group {
            name: unit.as_str().to_owned(),
            policy: Policy { serial: true, ..Policy::default() },
            global: input.cluster.globals.contains_key(unit),
            instances: vec![Instance::alone(Change::to(unit.clone(), None))],
        });
    }
    revision.groups.extend(removals);
}

/// The units that the stack has, and that the revision does not name.
fn undeclared_units<'a>(
    input: RolloutInput<'a>,
    name: &'a StackName,
    revision: &Revision,
) -> BTreeSet<&'a UnitName> {
    let declared: BTreeSet<_> = revision.changes().map(|change| &change.name).collect();
    let owned = input.catalog.owned_by(name).map(|(unit, _)| unit);
    // A unit whose record is gone may not have stopped yet.
    let unconfirmed = input.catalog.stacks.get(name).into_iter().flat_map(Stack::unconfirmed);
    let lingering = unconfirmed.filter(|unit| input.unit(unit).is_none());
    owned.chain(lingering).filter(|unit| !declared.contains(unit)).collect()
}

/// The stack's current revision, and then all that have declared its units, the newest first.
fn earlier_revisions<'a>(
    input: RolloutInput<'a>,
    name: &'a StackName,
) -> impl Iterator<Item = &'a Revision> {
    let ids = input.catalog.stacks.get(name).into_iter().flat_map(|stack| {
        let declaring = stack.rollouts().rev().filter(|rollout| rollout.purpose.declares());
        stack.current.into_iter().chain(declaring.map(|rollout| rollout.revision))
    });
    ids.filter_map(move |id| input.catalog.revision(name, id)).map(|revision| &**revision)
}

/// Takes the units of the group `old` out of `undeclared`, and returns the instances that go, the
/// highest first. A companion whose instance stays is removed when that instance is updated, so its
/// removal is added to that instance in `revision`.
fn take_surplus(
    old: &Group,
    undeclared: &mut BTreeSet<&UnitName>,
    revision: &mut Revision,
) -> Vec<Instance> {
    let mut surplus = Vec::new();
    for instance in old.instances.iter().rev() {
        let names = instance.changes().filter_map(|change| undeclared.take(&change.name));
        let mut removals = names.map(|name| Change::to(name.clone(), None));
        let Some(first) = removals.next() else { continue };

        let mut declared = revision.groups.iter_mut().flat_map(|group| &mut group.instances);
        match declared.find(|kept| kept.main.name == instance.main.name) {
            Some(kept) => {
                kept.companions.push(first);
                kept.companions.extend(removals);
            }
            None => surplus.push(Instance { main: first, companions: removals.collect() }),
        }
    }
    surplus
}
