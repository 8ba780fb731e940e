//! The main loop of a rebalance.

use fleet_model::Step;

use super::anneal::improve;
use super::order::apply_in_order;
use super::search::{Fenced, Search};
use crate::placement::planner::place_until_stable;
use crate::placement::state::PlanState;

/// Evens out the state in at most `max_moves` moves, and returns them as finished steps, in order.
pub(in crate::placement) fn rebalance(
    state: &mut PlanState,
    max_moves: Option<u32>,
    fenced: Fenced,
) -> Vec<Step> {
    let budget = max_moves.map_or(usize::MAX, |max| max as usize);
    let mut steps = Vec::new();
    while steps.len() < budget {
        let mut search = Search::new(state.clone(), fenced, budget - steps.len());
        search.add_best_moves();
        let greedy_moves = search.moves();
        improve(&mut search);

        // The improved moves may be impossible to order, as when two groups swap full machines. The
        // greedy ones were found one after another, so they are in a possible order already.
        let applied =
            apply_in_order(state, search.moves()).or_else(|| apply_in_order(state, greedy_moves));
        let Some(applied) = applied else { break };
        steps.extend(applied);
        // The leader will give any room that the moves free to pending units, so the next round
        // must not count on it.
        place_until_stable(state);
    }
    steps
}
