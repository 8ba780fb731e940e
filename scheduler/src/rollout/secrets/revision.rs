//! The revision that gives one stack's units a value of a secret, and changes no text or file.

use std::collections::BTreeSet;
use std::sync::Arc;

use fleet_model::stack::{Change, Group, Instance, Policy, Revision, StackName, UnitTarget};
use fleet_model::{Unit, UnitName, ValueId};

use crate::rollout::input::RolloutInput;
use crate::rollout::request::adhoc::{Changes, sort_by_number};

/// The units that lack a value roll in the groups, in the order and by the policies of the stack's
/// current release.
pub(super) fn with_value(input: RolloutInput, stack: &StackName, value: &ValueId) -> Revision {
    let is_outdated = |unit: &&Unit| {
        target_with(input, unit, value).file.manifest() != unit.spec.file.manifest()
            && input.stack_of(&unit.spec.name) == *stack
    };
    let outdated = input.units().filter(is_outdated);
    let mut left: BTreeSet<_> = outdated.map(|unit| &unit.spec.name).collect();
    // Only a revision that comes from a stack file has all of its stack's units.
    let stored = input.catalog.stacks.get(stack).filter(|_| stack.is_declared());
    let current = stored.and_then(|stored| input.current_revision(stack, stored));
    let mut groups = Vec::new();
    for group in current.iter().flat_map(|revision| &revision.groups) {
        let mut instances = Vec::new();
        for declared in &group.instances {
            let is_outdated = declared.changes().any(|change| left.contains(&change.name));
            if is_outdated && let Some(instance) = instance_with(input, declared, value) {
                for change in instance.changes() {
                    left.remove(&change.name);
                }
                instances.push(instance);
            }
        }
        if !instances.is_empty() {
            let Group { name, policy, global, .. } = group;
            groups.push(Group {
                name: name.clone(),
                policy: policy.clone(),
                global: *global,
                instances,
            });
        }
    }

    // No release has these units. They are of no stack, or were started by a plain command.
    let mut others: Vec<_> = left.into_iter().filter_map(|name| input.unit(name)).collect();
    sort_by_number(&mut others);
    let mut changes = Changes::default();
    for unit in others {
        changes.add(unit.spec.name.clone(), &unit.spec, target_with(input, unit, value));
    }
    groups.extend(changes.into_revision(stack.as_str(), &Policy::default()).groups);
    Revision { groups, ..Revision::default() }
}

/// The instance as it is now, with the value. It is `None` if its main unit has gone.
fn instance_with(input: RolloutInput, declared: &Instance, value: &ValueId) -> Option<Instance> {
    let change = |name: &UnitName| {
        Some(Change::to(name.clone(), Some(target_with(input, input.unit(name)?, value))))
    };
    let companions = declared.companions.iter().filter_map(|companion| change(&companion.name));
    Some(Instance { main: change(&declared.main.name)?, companions: companions.collect() })
}

/// The unit's other secrets are brought up to date too. If their key was lost, the stack can start
/// only with new values of them all.
fn target_with(input: RolloutInput, unit: &Unit, value: &ValueId) -> UnitTarget {
    let mut target = UnitTarget::of(unit);
    let mut manifest = target.file.manifest().clone();
    for (name, generation) in &mut manifest.secrets {
        if *name == value.name {
            *generation = value.generation;
        } else if let Some(other) = input.catalog.secrets.get(name)
            && other.change.is_none()
        {
            *generation = other.in_force;
        }
    }
    if manifest != *target.file.manifest() {
        target.file = Arc::new(target.file.with_manifest(manifest));
    }
    target
}
