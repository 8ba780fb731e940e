//! Keeping room for the loss of a machine or a zone, where the cluster is set to.

use fleet_model::{PlacementOptions, UnitSpec};

use super::board::{Board, Host};
use super::loss::{domains, simulate};
use super::place::{had_a_place, place};
use super::veto::{Cause, Veto, holds};

/// Each try simulates every loss, so a group is offered to its best machines only.
const MACHINES_TRIED: usize = 8;

/// The headroom is there for units that have lost their place, so they may use it.
pub(super) fn binds(board: &Board, group: &[&UnitSpec]) -> bool {
    board.cluster.headroom.is_some()
        && group.iter().any(|unit| unit.reserves())
        && !group.iter().any(|unit| had_a_place(board, unit))
}

/// Over all losses, how many groups would go without a place for want of room alone.
/// More room would not help the others, such as pinned ones, so none is kept for them.
pub(super) fn shortfall(board: &mut Board) -> usize {
    let Some(by) = &board.cluster.headroom else { return 0 };
    let mut short = 0;
    for (_, machines) in domains(board, by) {
        simulate(board, &machines, |board, group| {
            short += usize::from(lacks_only_room(board, group))
        });
    }
    short
}

fn lacks_only_room<'a>(board: &Board<'a>, group: &[&'a UnitSpec]) -> bool {
    let is_full = |host: &Host<'a>| matches!(board.check(host, group), Err(Veto { cause: Cause::NoRoom(shortage), .. }) if shortage.is_for_now());
    board.hosts.values().any(is_full)
}

/// Seats the groups that do not add to the shortfall. Says whether there were any.
pub(super) fn place_within<'a>(board: &mut Board<'a>, groups: &[Vec<&'a UnitSpec>]) -> bool {
    let mut attempt = Attempt { allowed: None, refused: Vec::new() };
    attempt.place_all(board, groups.iter().map(Vec::as_slice).collect())
}

struct Attempt {
    /// The shortfall that there was already, once that has been needed.
    allowed: Option<usize>,
    /// Kinds of group that there is no headroom for, so that the next of a kind is not tried.
    refused: Vec<Vec<PlacementOptions>>,
}

/// Its members' constraints, less those that only tie them together or do not bear on placement.
fn kind(group: &[&UnitSpec]) -> Vec<PlacementOptions> {
    let placing = |unit: &&UnitSpec| {
        let mut constraints = unit.placement.clone();
        constraints.machine_of.retain(|target| !holds(group, target));
        constraints
    };
    group.iter().map(placing).collect()
}

impl Attempt {
    /// Tries them all at once, and halves the list only if that fails.
    fn place_all<'a>(&mut self, board: &mut Board<'a>, mut groups: Vec<&[&'a UnitSpec]>) -> bool {
        groups.retain(|group| self.refused.is_empty() || !self.refused.contains(&kind(group)));
        if let [only] = groups[..] {
            return self.place_one(board, only);
        }
        groups.retain(|group| place(board, group, &[]).is_some());
        if groups.is_empty() || self.keep(board, &groups) {
            return !groups.is_empty();
        }
        let later = groups.split_off(groups.len() / 2);
        self.place_all(board, groups) | self.place_all(board, later)
    }

    fn place_one<'a>(&mut self, board: &mut Board<'a>, group: &[&'a UnitSpec]) -> bool {
        let mut tried = Vec::new();
        while tried.len() < MACHINES_TRIED
            && let Some(machine) = place(board, group, &tried)
        {
            if self.keep(board, &[group]) {
                return true;
            }
            tried.push(machine);
        }
        self.refused.extend((tried.len() > 1).then(|| kind(group)));
        false
    }

    /// Leaves the groups seated, or unseats them.
    fn keep<'a>(&mut self, board: &mut Board<'a>, groups: &[&[&'a UnitSpec]]) -> bool {
        let short = shortfall(board);
        if short <= self.allowed.unwrap_or(0) {
            self.allowed = Some(short);
            return true;
        }
        let homes: Vec<_> = groups.iter().map(|group| board.home(&group.first()?.name)).collect();
        groups.iter().for_each(|group| board.unseat(group));
        let is_no_worse = short <= *self.allowed.get_or_insert_with(|| shortfall(board));
        for (group, home) in groups.iter().zip(homes).filter(|_| is_no_worse) {
            home.inspect(|home| board.seat(home, group));
        }
        is_no_worse
    }
}
