//! Equivalence classes: units that every machine must treat alike.
//!
//! When a unit fits nowhere, an equivalent one fits nowhere either, and for the same reasons.
//! Without this shortcut, a thousand instances too many would each be tried on every machine, in
//! every plan. A wrong "no" here only costs time, so the test is strict.

use std::cell::OnceCell;

use fleet_model::{PlacementOptions, UnitSpec};

use super::group::contains;
use super::state::PlanState;

/// Tells whether two groups are equivalent. It caches what it needs, so it serves one cluster only.
#[derive(Default)]
pub(super) struct Equivalence<'a> {
    /// This is a walk over the whole cluster, so it is made only once it is needed.
    units_with_conflicts: OnceCell<Vec<&'a UnitSpec>>,
}

impl<'a> Equivalence<'a> {
    /// Whether each group is a single unit, and nothing on any machine could treat them differently.
    pub fn holds(&self, state: &PlanState<'a>, one: &[&UnitSpec], other: &[&UnitSpec]) -> bool {
        let ([one], [other]) = (one, other) else { return false };
        // The patterns of a frozen unit may be in its assignment alone, where they are not looked for.
        one.placement == other.placement
            && state.frozen.is_empty()
            && is_new(state, one)
            && is_new(state, other)
            && !self.any_pattern_tells_apart(state, one, other)
    }

    /// Whether two groups that are placed would find the same other machines feasible.
    pub fn holds_for_placed(
        &self,
        state: &PlanState<'a>,
        one: &[&UnitSpec],
        other: &[&UnitSpec],
    ) -> bool {
        let has_same_options = match (one, other) {
            ([one], [other]) => one.placement == other.placement,
            _ => comparable_options(one) == comparable_options(other),
        };
        let are_alike = |(one, other): (&&UnitSpec, &&UnitSpec)| {
            [one, other].iter().all(|unit| state.refusals(&unit.name).is_empty())
                && !self.any_pattern_tells_apart(state, one, other)
        };
        has_same_options && state.frozen.is_empty() && one.iter().zip(other).all(are_alike)
    }

    /// Units with equal options still differ in name, and `Conflicts=` can match just one of them.
    fn any_pattern_tells_apart(
        &self,
        state: &PlanState<'a>,
        one: &UnitSpec,
        other: &UnitSpec,
    ) -> bool {
        let units = self.units_with_conflicts.get_or_init(|| units_with_conflicts(state));
        units.iter().any(|unit| unit.tells_apart(&one.name, &other.name))
    }
}

/// Whether the unit has no past with any machine that would set it apart from its equals.
fn is_new(state: &PlanState, unit: &UnitSpec) -> bool {
    !state.cluster.assignments.contains_key(&unit.name)
        && state.bound_machine(unit).is_none()
        && state.refusals(&unit.name).is_empty()
}

/// The cluster's units that have `Conflicts=`, with most repetitions of the same patterns left out.
fn units_with_conflicts<'a>(state: &PlanState<'a>) -> Vec<&'a UnitSpec> {
    let cluster = state.cluster;
    let staged_globals = cluster.staged.values().flat_map(|staged| staged.values());
    let globals = cluster.globals.values().chain(staged_globals).map(|global| &global.unit);
    let unsettled = cluster.units.values().chain(globals).map(|unit| &*unit.spec);
    let all = unsettled.chain(cluster.settled.units());
    let mut units: Vec<_> = all.filter(|unit| unit.has_conflicts()).collect();
    // A template's instances are neighbours in the order of names, so this leaves about one of each.
    units.dedup_by(|unit, previous| unit.has_conflicts_of(previous));
    units
}

/// The members' options without the `MachineOf=` among them, which names different units in every
/// group. So `app@1` with its `log@1` equals `app@2` with its `log@2`.
pub(super) fn comparable_options(group: &[&UnitSpec]) -> Vec<PlacementOptions> {
    let without_inner_targets = |unit: &&UnitSpec| {
        let mut options = PlacementOptions::clone(&unit.placement);
        options.machine_of.retain(|target| !contains(group, target));
        options
    };
    group.iter().map(without_inner_targets).collect()
}
