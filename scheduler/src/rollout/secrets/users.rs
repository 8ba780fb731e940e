//! Finds the units and the rollouts that use a secret.

use std::collections::{BTreeMap, BTreeSet};

use fleet_model::stack::{Revision, StackName};
use fleet_model::{Generation, SecretName, Unit, UnitFile, UnitName, UnitSpec};

use crate::rollout::input::RolloutInput;

/// Units, by the stack that each rolls under.
pub(super) type UnitsByStack<'a> = BTreeMap<StackName, Vec<&'a Unit>>;

/// For each secret that stored units name, those units.
pub fn units_by_secret(input: RolloutInput) -> BTreeMap<SecretName, BTreeSet<UnitName>> {
    let mut units = BTreeMap::<_, BTreeSet<_>>::new();
    for Unit { spec, .. } in input.units() {
        for secret in spec.secret_names() {
            units.entry(secret.clone()).or_default().insert(spec.name.clone());
        }
    }
    units
}

/// The stored units that name the secret, in `Secret=` or for an artifact.
pub(super) fn users_of<'a>(input: RolloutInput<'a>, secret: &SecretName) -> UnitsByStack<'a> {
    units_where(input, |spec| spec.secret_names().any(|name| name == secret))
}

/// The stored units that have a value of the secret other than `value`.
pub(super) fn outdated_units<'a>(
    input: RolloutInput<'a>,
    secret: &SecretName,
    value: Generation,
) -> UnitsByStack<'a> {
    // A copy that `fleetctl run` has made keeps its value, as it is gone after one run.
    let is_temporary = |spec: &UnitSpec| input.cluster.job(&spec.name).is_temporary;
    units_where(input, |spec| has_other_value(&spec.file, secret, value) && !is_temporary(spec))
}

fn units_where(input: RolloutInput<'_>, test: impl Fn(&UnitSpec) -> bool) -> UnitsByStack<'_> {
    let mut by_stack = UnitsByStack::new();
    for unit in input.units().filter(|unit| test(&unit.spec)) {
        by_stack.entry(input.stack_of(&unit.spec.name)).or_default().push(unit);
    }
    by_stack
}

fn has_other_value(file: &UnitFile, secret: &SecretName, value: Generation) -> bool {
    file.manifest().secrets.get(secret).is_some_and(|given| *given != value)
}

/// The stacks whose open rollouts may yet give a unit the secret, going on or going back.
pub(super) fn rollouts_with<'a>(
    input: RolloutInput<'a>,
    secret: &'a SecretName,
) -> impl Iterator<Item = &'a StackName> {
    let open = input.catalog.stacks.iter().filter(|(_, stack)| stack.rollout.state.is_open());
    open.filter_map(move |(name, stack)| {
        let revision = input.catalog.revision(name, stack.rollout.revision)?;
        names_secret(revision, secret).then_some(name)
    })
}

fn names_secret(revision: &Revision, secret: &SecretName) -> bool {
    let mut seen = BTreeSet::new();
    revision.changes().any(|change| {
        let targets = change.before.iter().chain(&change.after);
        let mut new_targets = targets.filter(|target| seen.insert(target.file.id()));
        new_targets.any(|target| {
            let spec = UnitSpec::new(change.name.clone(), target.file.clone());
            spec.is_ok_and(|spec| spec.secret_names().any(|name| name == secret))
        })
    })
}
