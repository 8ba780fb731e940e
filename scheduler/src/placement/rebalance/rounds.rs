//! The main loop of a rebalance.

use std::collections::BTreeMap;

use fleet_model::{Stage, Step};

use super::anneal::improve;
use super::moves::Candidate;
use super::order::apply_in_order;
use super::search::{Fenced, Search};
use crate::placement::group::names;
use crate::placement::planner::place_until_stable;
use crate::placement::state::PlanState;

/// Evens out the state in at most `max_moves` moves, and returns them as finished steps, in order.
pub(in crate::placement) fn rebalance(
    state: &mut PlanState,
    max_moves: Option<u32>,
    fenced: Fenced,
) -> Vec<Step> {
    let budget = max_moves.map_or(usize::MAX, |max| max as usize);
    let before = state.clone();
    let mut moves = Vec::new();
    while moves.len() < budget {
        let mut search = Search::new(state.clone(), fenced, budget - moves.len());
        search.add_best_moves();
        let greedy_moves = search.moves();
        improve(&mut search);

        // The improved moves may be impossible to order, as when two groups swap full machines. The
        // greedy ones were found one after another, so they are in a possible order already.
        let applied =
            apply_in_order(state, search.moves()).or_else(|| apply_in_order(state, greedy_moves));
        let Some(applied) = applied else { break };
        moves.extend(applied);
        // The leader will give any room that the moves free to pending units, so the next round
        // must not count on it.
        place_until_stable(state);
    }
    if let Some((after, fewer)) = without_detours(before, &moves) {
        *state = after;
        moves = fewer;
    }
    moves.iter().map(finished_step).collect()
}

/// A later round may move a group again, which would restart it twice. This gives the same result with
/// one move for each group, if there are any such detours and the moves are possible without them.
fn without_detours<'a>(
    mut state: PlanState<'a>,
    moves: &[Candidate<'a>],
) -> Option<(PlanState<'a>, Vec<Candidate<'a>>)> {
    let mut direct: Vec<Candidate> = Vec::new();
    let mut index_by_group = BTreeMap::new();
    for next in moves {
        let index = *index_by_group.entry(names(&next.group)).or_insert(direct.len());
        match direct.get_mut(index) {
            Some(earlier) => earlier.current = next.current,
            None => direct.push(next.clone()),
        }
    }
    if direct.len() == moves.len() {
        return None;
    }
    direct.retain(|candidate| candidate.current != candidate.origin);
    let count = direct.len();
    let applied = apply_in_order(&mut state, direct).filter(|applied| applied.len() == count)?;
    Some((state, applied))
}

fn finished_step(candidate: &Candidate) -> Step {
    let from = candidate.origin.clone();
    let to = candidate.current.clone();
    Step::queued(names(&candidate.group), from, Some(to)).at(Stage::Moved, "")
}
