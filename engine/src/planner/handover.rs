//! Old copies: a unit that has been placed anew keeps its assignment on the machine that was
//! lost until the new copy is ready, in case that machine was only cut off and comes back.

use std::collections::{BTreeMap, BTreeSet};

use fleet_model::{MachineId, OnMachineLoss, UnitName};

use super::board::Board;
use super::group::joined;

/// The assignments to keep beside units' current ones. A group's go together.
pub(super) fn old_copies<'a>(board: &Board<'a>) -> BTreeSet<(&'a UnitName, &'a MachineId)> {
    let cluster = board.cluster;
    let mut by_machine = BTreeMap::<_, Vec<_>>::new();
    for (name, assignments) in &cluster.assignments {
        let Some(home) = board.home(name) else { continue };
        for (machine, old) in assignments.iter().filter(|(machine, _)| *machine != home) {
            let Some(unit) = cluster.units.get(name) else { continue };
            // A unit that is leaving a live machine just now is one that may not stay there.
            let placed = cluster.placements.get(name).and_then(|placement| placement.machine());
            let was_lost =
                !board.hosts.contains_key(machine) || placed.is_some_and(|p| p != machine);
            let same_run =
                old.unit.intent.run == unit.intent.run && old.unit.spec.hash() == unit.spec.hash();
            if was_lost && same_run && unit.spec.constraints.on_loss == OnMachineLoss::Reschedule {
                by_machine.entry(machine).or_default().push(&*unit.spec);
            }
        }
    }
    let is_ready = |name: &UnitName| {
        board.home(name).is_some_and(|home| cluster.ready.contains(&(name.clone(), home.clone())))
    };
    let mut kept = BTreeSet::new();
    for (machine, units) in by_machine {
        for group in joined(&units) {
            if !group.iter().all(|unit| is_ready(&unit.name)) {
                kept.extend(group.iter().map(|unit| (&unit.name, machine)));
            }
        }
    }
    kept
}
