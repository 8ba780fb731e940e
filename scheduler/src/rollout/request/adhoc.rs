//! Revisions for which there is no stack file: a changed template, a new count, or a restart.

use std::collections::BTreeSet;

use fleet_model::stack::{
    Amount, Change, Group, Instance, InvalidStack, OnFailure, Policy, Revision, StackName,
    UnitTarget,
};
use fleet_model::{DesiredState, Unit, UnitName, UnitSpec};

use crate::rollout::input::RolloutInput;

/// Gives the text of `spec` to its unit, or to its instances if it is a template. Each unit keeps
/// its state, and one that does not exist is started.
pub(super) fn update(input: RolloutInput, spec: &UnitSpec) -> Revision {
    let existing = units_named(input, &spec.name);
    let mut changes = Changes::default();
    for unit in &existing {
        changes.set(unit.spec.name.clone(), spec, intended_state(input, unit));
    }
    if existing.is_empty() && !spec.name.is_template() {
        changes.set(spec.name.clone(), spec, DesiredState::Launched);
    }
    let mut revision = changes.into_revision(spec.name.as_str(), &Policy::default());
    if spec.name.is_template() {
        store_template_last(&mut revision, spec);
    }
    revision
}

/// The state that the unit has, or is on its way to. A global that is being created is only loaded
/// until the last machine has had its turn, so its own record does not say.
fn intended_state(input: RolloutInput, unit: &Unit) -> DesiredState {
    let name = &unit.spec.name;
    let staged_target = || {
        let stack_name = input.catalog.ownership(name).rolling.as_ref()?;
        let stack = input.catalog.stacks.get(stack_name)?;
        let revision = input.catalog.revision(stack_name, stack.rollout.revision)?;
        revision.changes().find(|change| change.name == *name)?.after.as_ref()
    };
    staged_target().map_or(unit.intent.state, |target| target.state)
}

/// Gives the template `count` launched instances. `local` serves only if the cluster has neither
/// the template nor an instance of it.
pub(super) fn scale(
    input: RolloutInput,
    template: &UnitName,
    count: u32,
    local: Option<&UnitSpec>,
) -> Result<Revision, InvalidStack> {
    if !template.is_template() {
        let why = format!("{template} is no template; name one such as web@.service");
        return Err(InvalidStack(why));
    }
    if count > Group::MAX_INSTANCES {
        return Err(InvalidStack(format!("the count cannot be over {}", Group::MAX_INSTANCES)));
    }
    let count = count as usize;
    let mut existing = units_named(input, template);
    let in_cluster = input.unit(template).or(existing.first().copied()).map(|unit| &*unit.spec);
    let Some(spec) = in_cluster.or(local) else {
        return Err(InvalidStack(format!(
            "{template} is neither stored nor a file here; check the name and the path"
        )));
    };
    if spec.placement.global || existing.iter().any(|unit| unit.spec.placement.global) {
        return Err(InvalidStack(format!("{template} is global, so it has no count")));
    }
    let new_names = unused_names(input, template, count.saturating_sub(existing.len()))?;

    // Ignored instances are kept first, since no rollout can remove them, and then launched ones.
    existing.sort_by_key(|unit| {
        let is_ignored = input.catalog.ownership(&unit.spec.name).ignored;
        let is_launched = unit.intent.state == DesiredState::Launched;
        (!is_ignored, !is_launched)
    });
    let (kept, surplus) = existing.split_at(existing.len().min(count));
    let mut changes = Changes::default();
    for unit in surplus.iter().rev() {
        changes.regular.push(Instance::alone(Change::to(unit.spec.name.clone(), None)));
    }
    for unit in kept {
        changes.set(unit.spec.name.clone(), &unit.spec, DesiredState::Launched);
    }
    for name in new_names {
        changes.set(name, spec, DesiredState::Launched);
    }

    // No text changes and nothing that stays is stopped, so there is no call for going slowly.
    let all_at_once = Policy {
        canaries: Amount::Count(0),
        max_in_flight: Amount::Percent(100),
        ..Policy::default()
    };
    let mut revision = changes.into_revision(template.as_str(), &all_at_once);
    if in_cluster.is_none() {
        store_template_last(&mut revision, spec);
    }
    Ok(revision)
}

/// The names of the template's `count` lowest-numbered instances that do not exist.
fn unused_names(
    input: RolloutInput,
    template: &UnitName,
    count: usize,
) -> Result<Vec<UnitName>, InvalidStack> {
    let mut names = Vec::new();
    let mut number: u32 = 0;
    while names.len() < count {
        number += 1;
        let Ok(name) = template.with_instance(number) else {
            return Err(InvalidStack(format!("{template} has too long a name to be numbered")));
        };
        if input.unit(&name).is_none() {
            names.push(name);
        }
    }
    Ok(names)
}

/// Returns the stack that the units roll under, and the revision that restarts them.
pub(super) fn restart(
    input: RolloutInput,
    names: &[UnitName],
) -> Result<(StackName, Revision), InvalidStack> {
    let units = launched_units(input, names)?;
    let Some(first) = units.first() else { return Err(InvalidStack("name a unit".into())) };
    let stack = input.stack_of(&first.spec.name);
    if let Some(other) = units.iter().find(|unit| input.stack_of(&unit.spec.name) != stack) {
        return Err(InvalidStack(format!(
            "{} rolls with {stack}, and {} with {}; restart them apart",
            first.spec.name,
            other.spec.name,
            input.stack_of(&other.spec.name)
        )));
    }

    let mut changes = Changes::default();
    for unit in &units {
        changes.set(unit.spec.name.clone(), &unit.spec, unit.intent.state);
    }
    let mut revision = match declared_group(input, &stack, &first.spec.name) {
        Some(group) => changes.into_revision(&group.name, &group.policy),
        None => changes.into_revision(stack.as_str(), &Policy::default()),
    };
    // Taking a global back would restart it once more, on each machine that has had its turn.
    for group in revision.groups.iter_mut().filter(|group| group.global) {
        group.policy.on_failure = OnFailure::Pause;
    }
    Ok((stack, revision))
}

/// The launched units that the names stand for, each once. Every name must stand for at least one.
fn launched_units<'a>(
    input: RolloutInput<'a>,
    names: &[UnitName],
) -> Result<Vec<&'a Unit>, InvalidStack> {
    let mut units = Vec::new();
    let mut seen = BTreeSet::new();
    for name in names {
        let mut launched = units_named(input, name);
        launched.retain(|unit| unit.intent.state == DesiredState::Launched);
        if launched.is_empty() {
            let problem = if name.is_template() {
                "has no instance that is launched"
            } else {
                "is not launched"
            };
            return Err(InvalidStack(format!("{name} {problem}; see `fleetctl list-unit-files`")));
        }
        for unit in launched {
            if seen.insert(&unit.spec.name) {
                units.push(unit);
            }
        }
    }
    Ok(units)
}

/// The group that the stack's file puts the unit in, if the stack has a file.
fn declared_group<'a>(
    input: RolloutInput<'a>,
    stack: &StackName,
    unit: &UnitName,
) -> Option<&'a Group> {
    if !stack.is_declared() {
        return None;
    }
    let current = input.current_revision(stack, input.catalog.stacks.get(stack)?)?;
    current.groups.iter().find(|group| group.changes().any(|change| change.name == *unit))
}

/// The unit itself, or a template's instances by number.
fn units_named<'a>(input: RolloutInput<'a>, name: &UnitName) -> Vec<&'a Unit> {
    if !name.is_template() {
        return input.unit(name).into_iter().collect();
    }

    let is_instance =
        |unit: &&Unit| unit.spec.name.family() == name.family() && !unit.spec.name.is_template();
    let mut instances: Vec<_> = input.units().filter(is_instance).collect();
    sort_by_number(&mut instances);
    instances
}

/// Puts `web@2` before `web@10`.
pub(in crate::rollout) fn sort_by_number(instances: &mut [&Unit]) {
    instances.sort_by_key(|unit| (unit.spec.name.as_str().len(), &unit.spec.name));
}

/// The template goes last, so that no new instance is made from text that has yet to prove itself.
fn store_template_last(revision: &mut Revision, template: &UnitSpec) {
    let stored = UnitTarget { file: template.file.clone(), state: DesiredState::Inactive };
    revision.groups.push(Group {
        name: "template".into(),
        policy: Policy::default(),
        global: false,
        instances: vec![Instance::alone(Change::to(template.name.clone(), Some(stored)))],
    });
}

/// The instances of a revision, before they are put in groups. Each is one unit.
#[derive(Default)]
pub(in crate::rollout) struct Changes {
    regular: Vec<Instance>,
    global: Vec<Instance>,
}

impl Changes {
    /// Asks that the unit `name` have the text of `spec`, and that state.
    fn set(&mut self, name: UnitName, spec: &UnitSpec, state: DesiredState) {
        self.add(name, spec, UnitTarget { file: spec.file.clone(), state });
    }

    /// Asks that the unit `name` be as `target` says. `spec` is what that means.
    pub fn add(&mut self, name: UnitName, spec: &UnitSpec, target: UnitTarget) {
        let instance = Instance::alone(Change::to(name, Some(target)));
        if spec.placement.global {
            self.global.push(instance);
        } else {
            self.regular.push(instance);
        }
    }

    /// The regular units make one group with the given name, and each global makes one of its own.
    pub fn into_revision(self, group_name: &str, policy: &Policy) -> Revision {
        let mut groups = Vec::new();
        if !self.regular.is_empty() {
            groups.push(Group {
                name: group_name.to_owned(),
                policy: policy.clone(),
                global: false,
                instances: self.regular,
            });
        }
        for instance in self.global {
            groups.push(Group {
                name: instance.main.name.as_str().to_owned(),
                policy: policy.clone(),
                global: true,
                instances: vec![instance],
            });
        }
        Revision { groups, ..Revision::default() }
    }
}
