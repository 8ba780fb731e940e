//! What a rollout will lead to, for the operator who is about to begin it.

use std::collections::BTreeSet;
use std::sync::Arc;

use fleet_model::stack::{
    Catalog, Change, Purpose, Rendered, Renderer, Revision, Stack, StackError, StackName, Vars,
};
use fleet_model::{Cluster, FailureDomain, FileContents, Intent, Nonce, Unit, UnitName, UnitSpec};

use crate::rollout::children::current_source;
use crate::rollout::input::RolloutInput;
use crate::rollout::revision::{UnownedUnits, complete, deletion, has_same_units};
use crate::settle;

/// Returns a warning for each `zone_key` that no machine has.
pub(super) fn unknown_zone_keys(input: RolloutInput, revision: &Revision) -> Vec<String> {
    let keys: BTreeSet<_> =
        revision.groups.iter().filter_map(|group| revision.policy(group).zone_key).collect();
    let mut warnings = Vec::new();
    for key in keys {
        let domain = FailureDomain::Metadata(key.clone());
        if domain.check_against(input.cluster.machines.values()).is_err() {
            warnings.push(format!("no machine has the metadata key {key}, so all are in one zone"));
        }
    }
    warnings
}

/// Returns a warning for each changed unit that would have no machine once the rollout is done.
pub(super) fn unplaceable_units(input: RolloutInput, revision: &Revision) -> Vec<String> {
    let regular_groups = revision.groups.iter().filter(|group| !group.global);
    let changes: Vec<_> = regular_groups
        .flat_map(|group| group.changes())
        .filter(|change| change.has_effect() && !input.catalog.ownership(&change.name).ignored)
        .collect();
    if changes.iter().all(|change| change.after.is_none()) {
        return Vec::new();
    }

    let mut simulated = input.cluster.clone();
    for change in &changes {
        simulate(change, &mut simulated);
    }
    let names = changes.iter().map(|change| &change.name);
    let predictable: Vec<_> = names.filter(|name| is_predictable(name, &simulated)).collect();
    let placements = settle(simulated).placements;

    let mut warnings = Vec::new();
    for name in predictable {
        if let Some(placement) = placements.get(name)
            && placement.machine().is_none()
        {
            warnings.push(format!("{name} would find no machine: {}", placement.reason));
        }
    }
    warnings
}

/// Makes the change in a copy of the cluster.
fn simulate(change: &Change, cluster: &mut Cluster) {
    let old = cluster.units.remove(&change.name);
    let Some(after) = change.after.as_ref().filter(|after| after.is_active()) else { return };
    // A text that is not valid is reported when the rollout comes to write it.
    let Ok(spec) = UnitSpec::new(change.name.clone(), after.file.clone()) else { return };
    let run = old.map_or(Nonce::NONE, |old| old.intent.run);
    let intent = Intent { run, ..Intent::new(after.file.id(), after.state, Nonce::NONE) };
    cluster.units.insert(change.name.clone(), Unit { spec: Arc::new(spec), intent });
}

/// The simulation creates no globals, so it cannot place a unit that follows a new one.
fn is_predictable(name: &UnitName, simulated: &Cluster) -> bool {
    let Some(unit) = simulated.units.get(name) else { return false };
    let exists =
        |target| simulated.units.contains_key(target) || simulated.globals.contains_key(target);
    unit.spec.placement.machine_of.iter().all(exists)
}

/// What a change would do to a stack's descendants.
#[derive(Default)]
pub(super) struct Descendants {
    pub rollouts: Vec<(StackName, Revision)>,
    /// The files that have been rendered for those.
    pub files: FileContents,
}

/// Returns the descendants that would roll in turn, each with its revision. There is a warning for
/// each that could not.
pub(super) fn descendants(
    input: RolloutInput,
    name: &StackName,
    purpose: Purpose,
    vars: &Vars,
    renderer: &dyn Renderer,
    warnings: &mut Vec<String>,
) -> Descendants {
    if purpose == Purpose::Delete {
        let deleted = Catalog::descendants(&input.catalog.stacks, name);
        let rollouts = deleted.map(|(child, _)| (child.clone(), deletion(input, child))).collect();
        return Descendants { rollouts, ..Descendants::default() };
    }
    if !purpose.declares() {
        return Descendants::default();
    }
    let mut walk = DescendantWalk {
        input,
        renderer,
        changed_parents: vec![(name, vars.clone())],
        found: Descendants::default(),
    };
    while let Some((parent, vars)) = walk.changed_parents.pop() {
        for (child, stack) in input.catalog.children(parent) {
            let would_follow = child != name && stack.current.is_some() && stack.tried != vars;
            if would_follow && let Err(error) = walk.visit(child, stack, &vars) {
                warnings.push(warning_about(child, error));
            }
        }
    }
    walk.found
}

/// Follows a change of variables down the tree of stacks.
struct DescendantWalk<'a> {
    input: RolloutInput<'a>,
    renderer: &'a dyn Renderer,
    /// The stacks whose children have yet to be visited, each with its new variables.
    changed_parents: Vec<(&'a StackName, Vars)>,
    found: Descendants,
}

impl<'a> DescendantWalk<'a> {
    fn visit(
        &mut self,
        name: &'a StackName,
        child: &Stack,
        inherited: &Vars,
    ) -> Result<(), StackError> {
        let (current, source) = current_source(self.input, name, child)?;
        let Rendered { revision: next, files, .. } = self.renderer.preview(source, inherited)?;
        self.changed_parents.push((name, next.vars.clone()));
        if !has_same_units(current, &next) {
            let revision = complete(self.input, name, next, UnownedUnits::Refuse)?;
            self.found.rollouts.push((name.clone(), revision));
            self.found.files.merge(&files);
        }
        Ok(())
    }
}

fn warning_about(child: &StackName, error: StackError) -> String {
    match error {
        StackError::Invalid(why) => format!("the child {child} will not be able to follow: {why}"),
        StackError::Unavailable(why) | StackError::Forbidden(why) => {
            format!("what the child {child} will do is not shown: {why}")
        }
    }
}
