//! Keeping room for the loss of a machine or a zone, if the cluster is set to.
//!
//! Adding up free resources would not do, because free room can be in pieces too small to use, or on
//! machines that the units may not run on. So the planner simulates every failure, counts the groups
//! that would lack room, and places a new group only if that *shortfall* does not grow. It
//! skips the failures for which `margin.rs` can show that there is room.

use fleet_model::{PlacementOptions, UnitSpec};

use super::equivalence::comparable_options;
use super::failure::simulate;
use super::feasibility::check_placement;
use super::group::Group;
use super::margin::doubtful_failures;
use super::queue::has_displaced_member;
use super::rejection::{Cause, Rejection};
use super::select::{place_group_with, place_in_order};
use super::state::PlanState;

/// Each try simulates every failure, so a group is tried on its best few machines only.
const MAX_MACHINES_TRIED: usize = 8;

/// Whether the group must leave the headroom free. The headroom is there for displaced units, so
/// they may use it.
pub(super) fn applies_to(state: &PlanState, group: &[&UnitSpec]) -> bool {
    state.cluster.headroom.is_some()
        && group.iter().any(|unit| unit.reserves())
        && !has_displaced_member(state, group)
}

/// The rejection to report for a group that is still pending although it fits a machine. Only the
/// headroom can have kept it off.
pub(super) fn rejection<'a>(
    state: &PlanState<'a>,
    group: &[&'a UnitSpec],
) -> Option<Rejection<'a>> {
    let domain = state.cluster.headroom.as_ref()?;
    if !applies_to(state, group) {
        return None;
    }
    Some(Rejection { unit: &group.first()?.name, cause: Cause::Headroom(domain) })
}

/// How many groups would find no machine for lack of room alone, summed over all failures.
///
/// More room would not help other stranded groups, such as pinned ones, so none is kept for them.
fn shortfall(state: &mut PlanState) -> usize {
    count_stranded(state, lacks_only_room)
}

/// How many groups would find no machine for any reason, summed over all failures. Those that are
/// bound to their machines never would, and are left out.
pub(super) fn stranded_groups(state: &mut PlanState) -> usize {
    count_stranded(state, |state, group| !group.iter().any(|unit| state.cluster.is_bound(unit)))
}

fn count_stranded<'a>(
    state: &mut PlanState<'a>,
    counts: impl Fn(&PlanState<'a>, &[&'a UnitSpec]) -> bool,
) -> usize {
    let Some(domain) = &state.cluster.headroom else { return 0 };
    let mut count = 0;
    for failure in doubtful_failures(state, domain) {
        simulate(state, &failure, |state, group| {
            if counts(state, group) {
                count += 1;
            }
        });
    }
    count
}

/// Whether some machine would take the group if it were emptier.
fn lacks_only_room<'a>(state: &PlanState<'a>, group: &[&'a UnitSpec]) -> bool {
    state.hosts.values().any(|host| match check_placement(state, host, group) {
        Err(Rejection { cause: Cause::NoRoom(shortage), .. }) => shortage.is_for_now(),
        _ => false,
    })
}

/// Places the groups that do not add to the shortfall, and returns whether there were any.
pub(super) fn place_keeping_headroom<'a>(state: &mut PlanState<'a>, groups: &[Group<'a>]) -> bool {
    let mut placer = HeadroomPlacer { allowed_shortfall: None, rejected: Vec::new() };
    placer.place_all(state, groups.iter().map(Vec::as_slice).collect())
}

/// What is remembered from one try to the next, in order to save simulations.
struct HeadroomPlacer {
    /// The shortfall without the groups that are being tried. A cluster that is short already may
    /// still take groups that make it no worse. It is only computed once a try shows a shortfall.
    allowed_shortfall: Option<usize>,
    /// The options of groups that there is no headroom for, so that their equals are not tried.
    rejected: Vec<Vec<PlacementOptions>>,
}

impl HeadroomPlacer {
    /// Tries all the groups at once, which usually works and takes one simulation of each failure.
    /// If it does not, each half is tried in the same way.
    fn place_all<'a>(
        &mut self,
        state: &mut PlanState<'a>,
        mut groups: Vec<&[&'a UnitSpec]>,
    ) -> bool {
        if !self.rejected.is_empty() {
            groups.retain(|group| !self.rejected.contains(&comparable_options(group)));
        }
        if let [only] = groups[..] {
            return self.place_one(state, only);
        }
        place_in_order(state, &Vec::from_iter(groups.iter().map(|group| group.to_vec())));
        groups.retain(|group| group.iter().all(|unit| state.is_placed(&unit.name)));
        if groups.is_empty() {
            return false;
        }
        if self.keep_or_unplace(state, &groups) {
            return true;
        }
        let second_half = groups.split_off(groups.len() / 2);
        let placed_from_first = self.place_all(state, groups);
        let placed_from_second = self.place_all(state, second_half);
        placed_from_first || placed_from_second
    }

    /// Tries one group on one machine after another, the best first.
    fn place_one<'a>(&mut self, state: &mut PlanState<'a>, group: &[&'a UnitSpec]) -> bool {
        let mut tried = Vec::new();
        while tried.len() < MAX_MACHINES_TRIED
            && let Some(machine) = place_group_with(state, group, &tried, None)
        {
            if self.keep_or_unplace(state, &[group]) {
                return true;
            }
            tried.push(machine);
        }
        // A group that had no choice of machine says little about others with the same options.
        if tried.len() > 1 {
            self.rejected.push(comparable_options(group));
        }
        false
    }

    /// Leaves the groups placed if they have not added to the shortfall, and unplaces them if they
    /// have. Returns whether they were kept.
    fn keep_or_unplace<'a>(
        &mut self,
        state: &mut PlanState<'a>,
        groups: &[&[&'a UnitSpec]],
    ) -> bool {
        let with_groups = shortfall(state);
        if with_groups <= self.allowed_shortfall.unwrap_or(0) {
            self.allowed_shortfall = Some(with_groups);
            return true;
        }

        // The shortfall may have been there before, which can only be measured without the groups.
        let machines: Vec<_> =
            groups.iter().map(|group| state.placed_on(&group.first()?.name)).collect();
        for group in groups {
            state.unplace(group);
        }
        let allowed = *self.allowed_shortfall.get_or_insert_with(|| shortfall(state));
        if with_groups > allowed {
            return false;
        }
        for (group, machine) in groups.iter().zip(machines) {
            if let Some(machine) = machine {
                state.place(machine, group);
            }
        }
        true
    }
}
