//! The scheduling queue: which groups are ready to be placed, and in what order.
//!
//! The planner is greedy, and never takes a choice back. The order is what makes up for that: a group
//! with few possible machines goes before one that could have gone anywhere.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use fleet_model::{Location, RefusalKind, UnitName, UnitSpec, WaitReason};

use super::group::{Group, contains, split_into_groups, with_followers};
use super::ranking::shape_of;
use super::score::dominant_share;
use super::state::PlanState;

/// The groups that the pending units form, in order of name.
pub(super) fn pending_groups<'a>(state: &PlanState<'a>) -> Vec<Group<'a>> {
    complete_groups(state, state.pending_units())
}

/// Splits the units into groups. It leaves out those that follow, directly or not, a unit which is
/// neither among them, nor placed, nor a global. They cannot run anywhere.
pub(super) fn complete_groups<'a>(
    state: &PlanState<'a>,
    mut units: Vec<&'a UnitSpec>,
) -> Vec<Group<'a>> {
    let names: BTreeSet<_> = units.iter().map(|unit| &unit.name).collect();
    let is_missing = |target: &&UnitName| {
        !state.is_placed(target) && !state.is_global(target) && !names.contains(target)
    };
    let targets = units.iter().flat_map(|unit| &unit.placement.machine_of);
    let blocked = with_followers(targets.filter(is_missing), units.iter().copied());
    units.retain(|unit| !blocked.contains(&unit.name));
    split_into_groups(&units)
}

/// How much choice of machines a group has. The least comes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Freedom {
    is_unpinned: bool,
    takes_any_metadata: bool,
}

/// A group's position in the queue. The fields are compared in order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct QueueKey<'a, Shape> {
    priority: Reverse<i32>,
    freedom: Freedom,
    /// Large groups go first, because small ones can still fill the gaps afterwards.
    size: Reverse<i64>,
    /// Groups of one shape stay together, so that they can share a ranking.
    shape: Shape,
    first_member: Option<&'a UnitName>,
}

/// Sorts the groups by priority. Among equals, those with the least choice come first, and then the
/// largest.
pub(super) fn sort_hardest_first(state: &PlanState, groups: &mut [Group]) {
    groups.sort_by_cached_key(|group| QueueKey {
        priority: priority_of(group),
        freedom: freedom_of(state, group),
        size: Reverse(dominant_share(&state.totals, group)),
        shape: shape_of(group),
        first_member: group.first().map(|unit| &unit.name),
    });
}

/// A group has the highest `Priority=` of its members. The result sorts the highest first.
pub(super) fn priority_of(group: &[&UnitSpec]) -> Reverse<i32> {
    Reverse(group.iter().map(|unit| unit.placement.priority).max().unwrap_or_default())
}

fn freedom_of(state: &PlanState, group: &[&UnitSpec]) -> Freedom {
    let names_a_machine = group.iter().any(|unit| unit.placement.machine_id.is_some());
    let ignores_metadata = |unit: &&UnitSpec| {
        let options = &unit.placement;
        options.metadata.is_empty()
            && options.comparisons.is_empty()
            && options.confinement.is_none()
    };
    Freedom {
        is_unpinned: !names_a_machine && placed_target(state, group).is_none(),
        takes_any_metadata: group.iter().all(ignores_metadata),
    }
}

/// Whether the unit had a machine before it became unplaced, as opposed to being new.
///
/// An assignment to a host that owns the unit's name does not count, because the unit never ran there.
pub(super) fn was_displaced(state: &PlanState, unit: &UnitSpec) -> bool {
    let location = state.cluster.placements.get(&unit.name).map(|placement| &placement.location);
    if !matches!(location, Some(Location::On(_) | Location::Nowhere(WaitReason::Displaced))) {
        return false;
    }
    state.refusals(&unit.name).values().all(|refusal| refusal.kind != RefusalKind::NameTaken)
}

/// Whether any member of the group [`was_displaced`].
pub(super) fn has_displaced_member(state: &PlanState, group: &[&UnitSpec]) -> bool {
    group.iter().any(|unit| was_displaced(state, unit))
}

/// A placed unit outside the group that a member follows. It leaves the group one machine to go to.
pub(super) fn placed_target<'a>(state: &PlanState, group: &[&'a UnitSpec]) -> Option<&'a UnitName> {
    let mut targets = group.iter().flat_map(|unit| &unit.placement.machine_of);
    targets.find(|target| state.is_placed(target) && !contains(group, target))
}
