//! Telling when what keeps one unit off every machine must keep the next off too.
//!
//! Without it, a thousand instances too many would each be tried on every machine.

use std::cell::OnceCell;

use fleet_model::UnitSpec;

use super::board::Board;

#[derive(Default)]
pub(super) struct Twins<'a> {
    /// The units with `Conflicts=`, less those that repeat their neighbour's constraints.
    with_patterns: OnceCell<Vec<&'a UnitSpec>>,
}

impl<'a> Twins<'a> {
    /// Whether each group is one unit, and nothing on any machine could treat them differently.
    pub fn are(&self, board: &Board<'a>, one: &[&UnitSpec], other: &[&UnitSpec]) -> bool {
        let ([one], [other]) = (one, other) else { return false };
        let has_no_past = |unit: &UnitSpec| {
            !board.cluster.assignments.contains_key(&unit.name)
                && board.tie(unit).is_none()
                && board.refusals(&unit.name).is_empty()
        };
        let with_patterns = || {
            let globals = board
                .cluster
                .globals
                .values()
                .chain(board.cluster.staged.values().flat_map(|staged| staged.values()));
            let all = board.cluster.units.values().chain(globals.map(|global| &global.unit));
            let mut units: Vec<_> = all
                .map(|unit| &*unit.spec)
                .chain(board.cluster.settled.units())
                .filter(|unit| unit.has_conflicts())
                .collect();
            units.dedup_by_key(|unit| &unit.placement);
            units
        };
        one.placement == other.placement
            && board.frozen.is_empty()
            && has_no_past(one)
            && has_no_past(other)
            && !self
                .with_patterns
                .get_or_init(with_patterns)
                .iter()
                .any(|unit| unit.tells_apart(&one.name, &other.name))
    }
}
