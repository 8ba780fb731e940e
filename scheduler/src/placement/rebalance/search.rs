//! The greedy search, which chooses moves one by one, the highest gain first.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use fleet_model::{MachineId, UnitSpec};

use super::moves::{Candidate, may_arrive, may_leave};
use crate::placement::group::split_into_groups;
use crate::placement::score::{Score, best_host, minimum_gain, score_on};
use crate::placement::state::PlanState;

/// A move is taken if its gain in balance is within one part in this many of the best one's.
/// Insisting on the very best would mean scoring most of the queue again after every move.
const NEAR_BEST_DIVISOR: i64 = 16;

/// What a rebalance does with fenced units, which are down while they move.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::placement) enum Fenced {
    Leave,
    Move,
}

/// A set of moves, and a copy of the state in which they have been made.
#[derive(Clone)]
pub(super) struct Search<'a> {
    pub state: PlanState<'a>,
    pub candidates: Vec<Candidate<'a>>,
    /// The indexes of the candidates that are away from their origin, in the order in which they left.
    pub moved: Vec<usize>,
    /// How many may be away.
    budget: usize,
}

/// Where a candidate would best go.
struct BestMove<'a> {
    to: &'a MachineId,
    gain: Score,
}

/// A candidate in the queue. The highest gain comes out first, and of equal gains the lowest index.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Queued {
    gain: Score,
    index: Reverse<usize>,
}

impl<'a> Search<'a> {
    /// A search with no moves yet.
    pub fn new(state: PlanState<'a>, fenced: Fenced, budget: usize) -> Self {
        let mut candidates = Vec::new();
        for &origin in state.hosts.keys() {
            for group in split_into_groups(&state.units_on(origin)) {
                if group.iter().any(|unit| must_stay(&state, unit, fenced)) {
                    continue;
                }
                let minimum_gain = minimum_gain(&state, &group);
                candidates.push(Candidate { group, origin, current: origin, minimum_gain });
            }
        }
        Self { state, candidates, moved: Vec::new(), budget }
    }

    /// The candidates that are away from their origin, in the order in which they left.
    pub fn moves(&self) -> Vec<Candidate<'a>> {
        self.moved.iter().map(|&index| self.candidates[index].clone()).collect()
    }

    /// Puts a candidate on another machine, which may be its origin.
    pub fn relocate(&mut self, index: usize, to: &'a MachineId) {
        let candidate = &mut self.candidates[index];
        self.state.unplace(&candidate.group);
        self.state.place(to, &candidate.group);
        if candidate.current == candidate.origin {
            self.moved.push(index);
        } else if to == candidate.origin {
            self.moved.retain(|moved| *moved != index);
        }
        candidate.current = to;
    }

    /// Adds moves, the highest gain first, while any is worthwhile and the budget lasts.
    pub fn add_best_moves(&mut self) {
        // Moves can make others worthwhile that were not, so an empty queue is filled again.
        while self.has_budget() {
            let queue = self.worthwhile_candidates();
            if queue.is_empty() {
                return;
            }
            self.take_moves_from(queue);
        }
    }

    fn has_budget(&self) -> bool {
        self.moved.len() < self.budget
    }

    /// The candidates that have not moved, and have a move that is worth making.
    fn worthwhile_candidates(&mut self) -> BinaryHeap<Queued> {
        let mut worthwhile = Vec::new();
        for index in 0..self.candidates.len() {
            let candidate = &self.candidates[index];
            if candidate.current == candidate.origin
                && let Some(best) = self.best_move(index)
            {
                worthwhile.push(Queued { gain: best.gain, index: Reverse(index) });
            }
        }
        BinaryHeap::from(worthwhile)
    }

    /// Each move changes the gains of the others, so those in the queue are out of date. Instead of
    /// updating them all, this computes a gain again when it comes to the top. If it is no longer
    /// about the best, it goes back into the queue.
    fn take_moves_from(&mut self, mut queue: BinaryHeap<Queued>) {
        while self.has_budget()
            && let Some(Queued { index: Reverse(index), .. }) = queue.pop()
        {
            let Some(BestMove { to, gain }) = self.best_move(index) else { continue };
            let margin = gain.imbalance.abs() / NEAR_BEST_DIVISOR;
            let with_margin = Score { imbalance: gain.imbalance + margin, ..gain };
            if queue.peek().is_some_and(|next| with_margin < next.gain) {
                queue.push(Queued { gain, index: Reverse(index) });
            } else {
                self.relocate(index, to);
            }
        }
    }

    /// The candidate's best move from where it is, if any is worth making.
    fn best_move(&mut self, index: usize) -> Option<BestMove<'a>> {
        let Candidate { group, current, minimum_gain, .. } = &self.candidates[index];
        if !may_leave(&self.state, group, current) {
            return None;
        }
        let best = self.state.without(group, |state| {
            let here = score_on(state, group, current);
            let there = best_host(state, group, Some(here), |host| may_arrive(state, host, group))?;
            Some(BestMove { to: there.host.id(), gain: here - there.score })
        })?;
        (best.gain > *minimum_gain).then_some(best)
    }
}

/// Whether a move would do the unit more harm than an even cluster is worth.
fn must_stay(state: &PlanState, unit: &UnitSpec, fenced: Fenced) -> bool {
    state.cluster.is_bound(unit)
        // Moving a job would run it again, or cut it short.
        || unit.is_oneshot()
        || (unit.is_fenced() && fenced == Fenced::Leave)
        || state.frozen.contains(&unit.name)
}
