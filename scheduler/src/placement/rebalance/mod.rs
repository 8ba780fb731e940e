//! Evening out a cluster in few moves.
//!
//! A round takes the most gainful moves one by one, improves on that choice without adding to it,
//! and puts the result in an order in which no machine is ever overcommitted. Rounds go on until
//! one finds nothing, which is why a second rebalance finds nothing.

mod anneal;
mod search;

use fleet_model::{MachineId, Stage, Step, UnitSpec};

use super::board::{Board, Host};
use super::cost::Cost;
use super::fill;
use super::headroom::shortfall;
use super::operation::route::names;
use super::place::is_peaceful;
use search::Search;

#[derive(Clone)]
struct Movable<'a> {
    group: Vec<&'a UnitSpec>,
    origin: &'a MachineId,
    at: &'a MachineId,
    least_gain: Cost,
}

pub(super) fn steps(board: &mut Board, max_moves: Option<u32>, fenced: bool) -> Vec<Step> {
    let budget = max_moves.map_or(usize::MAX, |most| most as usize);
    let mut steps = Vec::new();
    while steps.len() < budget {
        let mut search = Search::new(board.clone(), fenced, budget - steps.len());
        search.extend();
        let plain = search.moves();
        anneal::improve(&mut search);
        // Improved moves may be impossible to order. The plain ones are in order already.
        let Some(taken) = enact(board, search.moves()).or_else(|| enact(board, plain)) else {
            break;
        };
        steps.extend(taken);
        fill(board);
    }
    steps
}

/// Makes those of the moves that can be made in some order, if that leaves the cluster better.
fn enact<'a>(board: &mut Board<'a>, moves: Vec<Movable<'a>>) -> Option<Vec<Step>> {
    let allowed = shortfall(board);
    let mut trial = board.clone();
    let mut steps = sequence(&mut trial, moves.clone(), |_| true)?;
    if shortfall(&mut trial) > allowed {
        trial = board.clone();
        steps = sequence(&mut trial, moves, |board| shortfall(board) <= allowed)?;
    }
    *board = trial;
    Some(steps)
}

fn sequence<'a>(
    board: &mut Board<'a>,
    mut moves: Vec<Movable<'a>>,
    is_safe: impl Fn(&mut Board) -> bool,
) -> Option<Vec<Step>> {
    let (mut steps, mut gain) = (Vec::new(), Cost::default());
    loop {
        let before = steps.len();
        moves.retain(|Movable { group, origin, at, .. }| {
            let Some(gained) = gain_of(board, group, origin, at) else { return true };
            board.settle(at, group, &format!("a rebalance moved it from {}", origin.short()));
            if !is_safe(board) {
                board.unseat(group);
                board.seat(origin, group);
                return true;
            }
            gain = gain + gained;
            steps.push(
                Step::queued(names(group), (*origin).clone(), Some((*at).clone()))
                    .at(Stage::Moved, ""),
            );
            false
        });
        if steps.len() == before {
            return (gain > Cost::default()).then_some(steps);
        }
    }
}

/// A rebalance is never worth stopping a global for, not even one that yields.
fn accepts<'a>(board: &Board<'a>, host: &Host<'a>, group: &[&'a UnitSpec]) -> bool {
    let ousts = |unit: &&UnitSpec| host.globals.iter().any(|global| global.conflicts_with(unit));
    board.check(host, group).is_ok() && is_peaceful(board, host, group) && !group.iter().any(ousts)
}

fn may_leave<'a>(board: &Board<'a>, group: &[&'a UnitSpec], from: &MachineId) -> bool {
    board
        .hosts
        .get(from)
        .is_some_and(|host| host.globals.is_empty() || board.can_leave(host, group))
}

/// What the move would gain, if it can be made.
fn gain_of<'a>(
    board: &mut Board<'a>,
    group: &[&'a UnitSpec],
    from: &MachineId,
    to: &MachineId,
) -> Option<Cost> {
    let is_there = group.iter().all(|unit| board.home(&unit.name) == Some(from));
    if !is_there || !may_leave(board, group, from) {
        return None;
    }
    board.without(group, |board| {
        accepts(board, board.hosts.get(to)?, group)
            .then(|| board.cost(group, from) - board.cost(group, to))
    })
}
