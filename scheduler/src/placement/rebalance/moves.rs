//! Whether a rebalance may make one move, and what that would gain.

use fleet_model::{MachineId, UnitSpec};

use crate::placement::feasibility::{can_leave, check_placement};
use crate::placement::group::Group;
use crate::placement::host::Host;
use crate::placement::preference::causes_no_further_move;
use crate::placement::score::{Score, score_on};
use crate::placement::state::PlanState;

/// A group that a rebalance may move.
#[derive(Clone)]
pub(super) struct Candidate<'a> {
    pub group: Group<'a>,
    /// Where the group is when the round begins.
    pub origin: &'a MachineId,
    /// Where the search has put it. This is `origin` until the group is chosen to move.
    pub current: &'a MachineId,
    /// The gain that a move must exceed to be worth restarting the group.
    pub minimum_gain: Score,
}

/// Whether a rebalance may bring the group, which must not be placed, to the machine.
pub(super) fn may_arrive<'a>(
    state: &PlanState<'a>,
    host: &Host<'a>,
    group: &[&'a UnitSpec],
) -> bool {
    // A rebalance is never worth stopping a global for, not even one that yields.
    check_placement(state, host, group).is_ok()
        && causes_no_further_move(state, host, group)
        && !group.iter().any(|unit| host.has_global_in_conflict_with(unit))
}

/// Whether a rebalance may take the group off the machine.
pub(super) fn may_leave<'a>(
    state: &PlanState<'a>,
    group: &[&'a UnitSpec],
    from: &MachineId,
) -> bool {
    let Some(host) = state.hosts.get(from) else { return false };
    host.globals.is_empty() || can_leave(state, host, group)
}

/// By how much the move would lower the group's score, or `None` if it cannot be made.
pub(super) fn gain_of_move<'a>(
    state: &mut PlanState<'a>,
    group: &[&'a UnitSpec],
    from: &MachineId,
    to: &MachineId,
) -> Option<Score> {
    let is_there = group.iter().all(|unit| state.is_placed_on(&unit.name, from));
    if !is_there || !may_leave(state, group, from) {
        return None;
    }
    state.without(group, |state| {
        if !may_arrive(state, state.hosts.get(to)?, group) {
            return None;
        }
        Some(score_on(state, group, from) - score_on(state, group, to))
    })
}
