//! Revisions for which there is no stack file: a changed template, a new count, a restart.

use std::collections::BTreeSet;
use std::sync::Arc;

use fleet_model::stack::{
    Amount, Change, Group, Instance, InvalidStack, OnFailure, Policy, Revision, StackName,
    UnitTarget,
};
use fleet_model::{DesiredState, Unit, UnitFile, UnitName, UnitSpec};

use super::RolloutInput;

/// The unit itself, or a template's instances, with `web@2` before `web@10`.
fn instances<'a>(scene: RolloutInput<'a>, name: &UnitName) -> Vec<&'a Unit> {
    if !name.is_template() {
        return scene.unit(name).into_iter().collect();
    }
    let globals = scene.cluster.globals.values().map(|global| &global.unit);
    let all = scene.cluster.units.values().chain(globals).chain(scene.catalog.inactive.values());
    let mut found: Vec<_> = all
        .filter(|unit| unit.spec.name.family() == name.family() && !unit.spec.name.is_template())
        .collect();
    found.sort_by_key(|unit| (unit.spec.name.as_str().len(), &unit.spec.name));
    found
}

fn version(file: &Arc<UnitFile>, state: DesiredState) -> Option<UnitTarget> {
    Some(UnitTarget { file: file.clone(), state })
}

/// Each change comes with whether its unit is global. The regular ones make one group.
fn revision(
    name: &str,
    policy: &Policy,
    changes: impl IntoIterator<Item = (Change, bool)>,
) -> Revision {
    let group = |name: &str, global, instances| Group {
        name: name.to_owned(),
        policy: policy.clone(),
        global,
        instances,
    };
    let (globals, regular): (Vec<_>, Vec<_>) =
        changes.into_iter().partition(|(_, is_global)| *is_global);
    let regular: Vec<_> = regular.into_iter().map(|(change, _)| Instance::alone(change)).collect();
    let regular = (!regular.is_empty()).then(|| group(name, false, regular));
    let globals = globals.into_iter().map(|(change, _)| {
        group(change.name.clone().as_str(), true, vec![Instance::alone(change)])
    });
    Revision { groups: regular.into_iter().chain(globals).collect(), ..Revision::default() }
}

/// The template is stored last, so that no new instance is made from text that has yet to prove itself.
fn then_store(mut revision: Revision, template: &UnitSpec) -> Revision {
    let change = Change::to(template.name.clone(), version(&template.file, DesiredState::Inactive));
    revision
        .groups
        .extend(self::revision("template", &Policy::default(), [(change, false)]).groups);
    revision
}

/// A global that is being created is only loaded, until the last machine has had its turn.
fn intended_state(scene: RolloutInput, Unit { spec, intent }: &Unit) -> DesiredState {
    let rolling = scene.catalog.tags(&spec.name).rolling.as_ref();
    let revision = rolling.and_then(|name| {
        scene.catalog.revision(name, scene.catalog.stacks.get(name)?.rollout.revision)
    });
    let wanted = revision.and_then(|revision| {
        revision.changes().find(|change| change.name == spec.name)?.after.as_ref()
    });
    wanted.map_or(intent.state, |wanted| wanted.state)
}

/// Each unit keeps its state. One that does not exist is started.
pub(super) fn update(scene: RolloutInput, spec: &UnitSpec) -> Revision {
    let found = instances(scene, &spec.name).into_iter();
    let mut states: Vec<_> =
        found.map(|unit| (&unit.spec.name, intended_state(scene, unit))).collect();
    if states.is_empty() && !spec.name.is_template() {
        states.push((&spec.name, DesiredState::Launched));
    }
    let changes = states.into_iter().map(|(name, state)| {
        (Change::to(name.clone(), version(&spec.file, state)), spec.placement.global)
    });
    let revision = revision(spec.name.as_str(), &Policy::default(), changes);
    if spec.name.is_template() { then_store(revision, spec) } else { revision }
}

/// `local` serves only if the template is not stored.
pub(super) fn scale(
    scene: RolloutInput,
    template: &UnitName,
    count: u32,
    local: Option<&UnitSpec>,
) -> Result<Revision, InvalidStack> {
    let refuse = |why: String| Err(InvalidStack(why));
    let (mut found, stored) =
        (instances(scene, template), scene.unit(template).map(|unit| &*unit.spec));
    if !template.is_template() {
        return refuse(format!("{template} is no template; name one such as web@.service"));
    }
    if count > Group::MAX_INSTANCES {
        return refuse(format!("the count cannot be over {}", Group::MAX_INSTANCES));
    }
    let Some(model) = stored.or(found.first().map(|unit| &*unit.spec)).or(local) else {
        return refuse(format!(
            "{template} is neither stored nor a file here; check the name and the path"
        ));
    };
    if model.placement.global || found.iter().any(|unit| unit.spec.placement.global) {
        return refuse(format!("{template} is global, so it has no count"));
    }
    let numbered = (1..).filter_map(|number: u32| {
        template
            .with_instance(number)
            .map_or(Some(None), |name| scene.unit(&name).is_none().then_some(Some(name)))
    });
    let new: Option<Vec<_>> = numbered.take((count as usize).saturating_sub(found.len())).collect();
    let Some(new) = new else {
        return refuse(format!("{template} has too long a name to be numbered"));
    };
    let is_first = stored.is_none() && found.is_empty();
    found.sort_by_key(|unit| {
        (!scene.catalog.tags(&unit.spec.name).ignored, unit.intent.state != DesiredState::Launched)
    });
    let (kept, surplus) = found.split_at(found.len().min(count as usize));
    let surplus = surplus.iter().rev().map(|unit| Change::to(unit.spec.name.clone(), None));
    let kept = kept.iter().map(|unit| {
        Change::to(unit.spec.name.clone(), version(&unit.spec.file, DesiredState::Launched))
    });
    let new =
        new.into_iter().map(|name| Change::to(name, version(&model.file, DesiredState::Launched)));
    // No text changes and nothing that stays is stopped, so there is no call for going slowly.
    let policy = Policy {
        canaries: Amount::Count(0),
        max_in_flight: Amount::Percent(100),
        ..Policy::default()
    };
    let revision = revision(
        template.as_str(),
        &policy,
        surplus.chain(kept).chain(new).map(|change| (change, false)),
    );
    Ok(if is_first { then_store(revision, model) } else { revision })
}

/// The stack that the units roll under, and the revision. A template stands for its instances.
pub(super) fn restart(
    scene: RolloutInput,
    names: &[UnitName],
) -> Result<(StackName, Revision), InvalidStack> {
    let (mut units, mut seen) = (Vec::new(), BTreeSet::new());
    for name in names {
        let mut found = instances(scene, name);
        found.retain(|unit| unit.intent.state == DesiredState::Launched);
        if found.is_empty() {
            let what = if name.is_template() {
                "has no instance that is launched"
            } else {
                "is not launched"
            };
            return Err(InvalidStack(format!("{name} {what}; see `fleetctl list-unit-files`")));
        }
        units.extend(found.into_iter().filter(|unit| seen.insert(&unit.spec.name)));
    }
    let subject = |Unit { spec, .. }: &Unit| {
        scene.catalog.tags(&spec.name).owner.clone().unwrap_or_else(|| StackName::of(&spec.name))
    };
    let first = units.first().ok_or_else(|| InvalidStack("name a unit".into()))?;
    let (stack, first) = (subject(first), &first.spec.name);
    if let Some(other) = units.iter().find(|unit| subject(unit) != stack) {
        return Err(InvalidStack(format!(
            "{first} rolls with {stack}, and {} with {}; restart them apart",
            other.spec.name,
            subject(other)
        )));
    }
    let current = scene
        .catalog
        .stacks
        .get(&stack)
        .filter(|_| stack.is_declared())
        .and_then(|head| scene.catalog.revision(&stack, head.current?));
    let declared = current.and_then(|current| {
        current.groups.iter().find(|group| group.changes().any(|change| change.name == *first))
    });
    let policy = declared.map(|group| group.policy.clone()).unwrap_or_default();
    let changes = units.iter().map(|unit| {
        (Change::to(unit.spec.name.clone(), Some(UnitTarget::of(unit))), unit.spec.placement.global)
    });
    let mut revision =
        revision(declared.map_or(stack.as_str(), |group| &group.name), &policy, changes);
    // Taking a global back would restart it once more, on each machine that has had its turn.
    revision
        .groups
        .iter_mut()
        .filter(|group| group.global)
        .for_each(|group| group.policy.on_failure = OnFailure::Pause);
    Ok((stack, revision))
}

/// Takes back the changes of a revision that still stand.
pub(super) fn inverse(scene: RolloutInput, done: &Revision) -> Revision {
    let mut revision = done.clone();
    for group in &mut revision.groups {
        let stands = |Change { name, after, .. }: &Change| {
            scene.unit(name).map(|unit| UnitTarget::of(unit).effect())
                == after.as_ref().map(UnitTarget::effect)
        };
        group.instances.retain(|instance| stands(&instance.main));
        group
            .instances
            .iter_mut()
            .for_each(|Instance { main, .. }| main.after = main.before.take());
    }
    revision.groups.retain(|group| !group.instances.is_empty());
    revision
}
