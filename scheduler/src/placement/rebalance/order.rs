//! Putting a set of moves in an order in which each one is possible when its turn comes.

use super::moves::{Candidate, gain_of_move};
use crate::placement::headroom::stranded_groups;
use crate::placement::score::Score;
use crate::placement::state::PlanState;

/// Makes those of the moves that can be made in some order, and returns them in that order.
///
/// If they would not leave the cluster more even, it changes nothing and returns `None`.
pub(super) fn apply_in_order<'a>(
    state: &mut PlanState<'a>,
    moves: Vec<Candidate<'a>>,
) -> Option<Vec<Candidate<'a>>> {
    // A rebalance must not use up headroom. That is costly to measure, so at first only the end
    // result is checked. If that is worse, the moves are made again, with a check after each.
    let allowed_stranded = stranded_groups(state);
    let mut trial = state.clone();
    let mut made = apply_possible_moves(&mut trial, moves.clone(), None)?;
    if stranded_groups(&mut trial) > allowed_stranded {
        trial = state.clone();
        made = apply_possible_moves(&mut trial, moves, Some(allowed_stranded))?;
    }
    *state = trial;
    Some(made)
}

/// Goes through the moves again and again, as one may free the room that an earlier one lacked.
/// Returns `None` if those that it made gain nothing together.
fn apply_possible_moves<'a>(
    state: &mut PlanState<'a>,
    mut remaining: Vec<Candidate<'a>>,
    max_stranded: Option<usize>,
) -> Option<Vec<Candidate<'a>>> {
    let mut made = Vec::new();
    let mut total_gain = Score::default();
    loop {
        let made_before = made.len();
        let mut blocked = Vec::new();
        for candidate in remaining {
            match try_apply(state, &candidate, max_stranded) {
                Some(gain) => {
                    total_gain = total_gain + gain;
                    made.push(candidate);
                }
                None => blocked.push(candidate),
            }
        }
        if made.len() == made_before {
            break;
        }
        remaining = blocked;
    }
    (total_gain > Score::default()).then_some(made)
}

/// Makes the move if it is possible now, and returns its gain.
fn try_apply<'a>(
    state: &mut PlanState<'a>,
    candidate: &Candidate<'a>,
    max_stranded: Option<usize>,
) -> Option<Score> {
    let Candidate { group, origin, current, .. } = candidate;
    let gain = gain_of_move(state, group, origin, current)?;
    state.move_to(current, group, &format!("a rebalance moved it from {}", origin.short()));
    // The stored assignment would otherwise let the group fail over to its origin despite a cordon.
    let names = group.iter().map(|unit| &unit.name);
    let newly_evicted: Vec<_> = names.filter(|name| !state.evicted.contains(name)).collect();
    state.evicted.extend(&newly_evicted);
    if max_stranded.is_some_and(|max| stranded_groups(state) > max) {
        state.evicted.retain(|name| !newly_evicted.contains(name));
        state.unplace(group);
        state.place(origin, group);
        return None;
    }
    Some(gain)
}
