//! Choosing moves one by one, the most gainful first.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use fleet_model::{MachineId, UnitSpec};

use super::{Movable, accepts, may_leave};
use crate::placement::board::Board;
use crate::placement::cost::Cost;
use crate::placement::group::joined;

#[derive(Clone)]
pub(super) struct Search<'a> {
    pub board: Board<'a>,
    pub groups: Vec<Movable<'a>>,
    /// Indexes of the groups that are away from their origin, in the order in which they left.
    pub moved: Vec<usize>,
    budget: usize,
}

impl<'a> Search<'a> {
    pub fn new(board: Board<'a>, fenced: bool, budget: usize) -> Self {
        // Moving a job would run it again, or cut it short.
        let stays = |unit: &&UnitSpec| {
            board.cluster.is_bound(unit)
                || unit.is_oneshot()
                || (unit.is_fenced() && !fenced)
                || board.frozen.contains(&unit.name)
        };
        let mut groups = Vec::new();
        for &origin in board.hosts.keys() {
            for group in
                joined(&board.residents(origin)).into_iter().filter(|g| !g.iter().any(stays))
            {
                let least_gain = board.census.least_gain(&group);
                groups.push(Movable { group, origin, at: origin, least_gain });
            }
        }
        Self { board, groups, moved: Vec::new(), budget }
    }

    pub fn moves(&self) -> Vec<Movable<'a>> {
        self.moved.iter().map(|&index| self.groups[index].clone()).collect()
    }

    pub fn shift(&mut self, index: usize, to: &'a MachineId) {
        let movable = &mut self.groups[index];
        self.board.unseat(&movable.group);
        self.board.seat(to, &movable.group);
        match std::mem::replace(&mut movable.at, to) {
            from if from == movable.origin => self.moved.push(index),
            _ if to == movable.origin => self.moved.retain(|moved| *moved != index),
            _ => {}
        }
    }

    /// The group's most gainful move from where it is, if any is worth making.
    fn best_move(&mut self, index: usize) -> Option<(Cost, &'a MachineId)> {
        let Movable { group, at, least_gain, .. } = &self.groups[index];
        if !may_leave(&self.board, group, at) {
            return None;
        }
        let (gain, to) = self.board.without(group, |board| {
            let here = board.cost(group, at);
            let (host, there) =
                board.cheapest(group, Some(here), |host| accepts(board, host, group))?;
            Some((here - there, &host.machine.id))
        })?;
        (gain > *least_gain).then_some((gain, to))
    }

    /// Adds moves, the most gainful first, while any is worthwhile and the budget lasts.
    pub fn extend(&mut self) {
        while self.moved.len() < self.budget {
            let unmoved: Vec<_> = (0..self.groups.len())
                .filter(|&i| self.groups[i].at == self.groups[i].origin)
                .collect();
            let gains =
                unmoved.into_iter().filter_map(|i| Some((self.best_move(i)?.0, Reverse(i))));
            let mut queue: BinaryHeap<_> = gains.collect();
            if queue.is_empty() {
                return;
            }
            // A gain in the queue may be out of date, so each is worked out again before it is taken.
            while self.moved.len() < self.budget
                && let Some((_, Reverse(index))) = queue.pop()
            {
                let Some((gain, to)) = self.best_move(index) else { continue };
                let generously = Cost { strain: gain.strain + gain.strain.abs() / 16, ..gain };
                match queue.peek() {
                    Some((next, _)) if generously < *next => queue.push((gain, Reverse(index))),
                    _ => self.shift(index, to),
                }
            }
        }
    }
}
