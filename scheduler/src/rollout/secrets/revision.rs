//! The revision that gives one stack's units a value of a secret, and changes nothing else.

use std::collections::BTreeSet;
use std::sync::Arc;

use fleet_model::stack::{Change, Group, Instance, Policy, Revision, StackName, UnitTarget};
use fleet_model::{Unit, UnitName, ValueId};

use super::users::has_other_value;
use crate::rollout::input::RolloutInput;
use crate::rollout::request::adhoc::{Changes, sort_by_number};

/// `outdated` are those of the stack's units that have another value. They roll in the groups, in
/// the order and by the policies of the stack's current release.
pub(super) fn with_value(
    input: RolloutInput,
    stack: &StackName,
    outdated: &[&Unit],
    value: &ValueId,
) -> Revision {
    let mut left: BTreeSet<_> = outdated.iter().map(|unit| &unit.spec.name).collect();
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
        changes.add(unit.spec.name.clone(), &unit.spec, target_with(unit, value));
    }
    groups.extend(changes.into_revision(stack.as_str(), &Policy::default()).groups);
    Revision { groups, ..Revision::default() }
}

/// The instance as it is now, with the value. It is `None` if its main unit has gone.
fn instance_with(input: RolloutInput, declared: &Instance, value: &ValueId) -> Option<Instance> {
    let change = |name: &UnitName| {
        Some(Change::to(name.clone(), Some(target_with(input.unit(name)?, value))))
    };
    let companions = declared.companions.iter().filter_map(|companion| change(&companion.name));
    Some(Instance { main: change(&declared.main.name)?, companions: companions.collect() })
}

fn target_with(unit: &Unit, value: &ValueId) -> UnitTarget {
    let mut target = UnitTarget::of(unit);
    if has_other_value(&target.file, &value.name, value.generation) {
        let mut manifest = target.file.manifest().clone();
        manifest.secrets.insert(value.name.clone(), value.generation);
        target.file = Arc::new(target.file.with_manifest(manifest));
    }
    target
}
