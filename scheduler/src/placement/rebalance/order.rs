//! Putting a set of moves in an order in which each one is possible when its turn comes.

use fleet_model::{Stage, Step};

use super::moves::{Candidate, gain_of_move};
use crate::placement::group::names;
use crate::placement::headroom::shortfall;
use crate::placement::score::Score;
use crate::placement::state::PlanState;

/// Makes those of the moves that can be made in some order, and returns them as steps.
///
/// If they would not leave the cluster more even, it changes nothing and returns `None`.
pub(super) fn apply_in_order<'a>(
    state: &mut PlanState<'a>,
    moves: Vec<Candidate<'a>>,
) -> Option<Vec<Step>> {
    // A rebalance must not use up headroom. That is costly to measure, so at first only the end
    // result is checked. If that is worse, the moves are made again, with a check after each.
    let allowed_shortfall = shortfall(state);
    let mut trial = state.clone();
    let mut steps = apply_possible_moves(&mut trial, moves.clone(), None)?;
    if shortfall(&mut trial) > allowed_shortfall {
        trial = state.clone();
        steps = apply_possible_moves(&mut trial, moves, Some(allowed_shortfall))?;
    }
    *state = trial;
    Some(steps)
}

/// Goes through the moves again and again, as one may free the room that an earlier one lacked.
/// Returns `None` if those that it made gain nothing together.
fn apply_possible_moves<'a>(
    state: &mut PlanState<'a>,
    mut remaining: Vec<Candidate<'a>>,
    max_shortfall: Option<usize>,
) -> Option<Vec<Step>> {
    let mut steps = Vec::new();
    let mut total_gain = Score::default();
    loop {
        let steps_before = steps.len();
        let mut blocked = Vec::new();
        for candidate in remaining {
            match try_apply(state, &candidate, max_shortfall) {
                Some(gain) => {
                    total_gain = total_gain + gain;
                    steps.push(finished_step(&candidate));
                }
                None => blocked.push(candidate),
            }
        }
        if steps.len() == steps_before {
            break;
        }
        remaining = blocked;
    }
    (total_gain > Score::default()).then_some(steps)
}

/// Makes the move if it is possible now, and returns its gain.
fn try_apply<'a>(
    state: &mut PlanState<'a>,
    candidate: &Candidate<'a>,
    max_shortfall: Option<usize>,
) -> Option<Score> {
    let Candidate { group, origin, current, .. } = candidate;
    let gain = gain_of_move(state, group, origin, current)?;
    state.move_to(current, group, &format!("a rebalance moved it from {}", origin.short()));
    if max_shortfall.is_some_and(|max| shortfall(state) > max) {
        state.unplace(group);
        state.place(origin, group);
        return None;
    }
    Some(gain)
}

fn finished_step(candidate: &Candidate) -> Step {
    let from = candidate.origin.clone();
    let to = candidate.current.clone();
    Step::queued(names(&candidate.group), from, Some(to)).at(Stage::Moved, "")
}
