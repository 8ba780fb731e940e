//! Decides, for one machine, which of its assignments and of the globals it runs.

use std::collections::BTreeMap;

use super::obstacle::Obstacle;
use super::occupancy::{Occupancy, Room, held_resources};
use crate::cluster::assignment::{Assignment, Global};
use crate::machine::live::Machine;
use crate::name::UnitName;
use crate::resources::amounts::Resources;
use crate::unit::record::Unit;
use crate::unit::spec::UnitSpec;

/// Each unit that a machine is asked to run, with whether it may.
pub type Admission<'a> = BTreeMap<&'a UnitName, (&'a Unit, Result<(), Obstacle>)>;

/// The verdict on every unit of one machine. Regular units go first, oldest first, and then the
/// globals. `room` says which units are on the machine already.
pub fn admit<'a>(
    machine: &Machine,
    assigned: impl IntoIterator<Item = &'a Assignment>,
    globals: impl IntoIterator<Item = &'a Global>,
    room: impl Fn(&UnitSpec) -> Room,
) -> Admission<'a> {
    let assigned = oldest_first(assigned);
    // A unit that is being turned into a global stays regular here until its assignment goes.
    let is_assigned = |name: &UnitName| assigned.iter().any(|unit| unit.spec.name == *name);
    let globals: Vec<_> =
        globals.into_iter().filter(|global| !is_assigned(&global.unit.spec.name)).collect();

    let mut reserved = held_by_all(machine, &assigned, &globals, &room);
    let mut admission = Admission::new();
    let mut regular = Occupancy::default();
    for unit in assigned {
        let spec = &unit.spec;
        let mut verdict = regular.check(machine, spec);
        if verdict.is_ok() && room(spec) == Room::Asked {
            verdict = reserve(machine, &mut reserved, &spec.placement.resources);
        }
        if verdict.is_ok() {
            regular.add(spec);
        }
        admission.insert(&spec.name, (unit, verdict));
    }
    for (unit, verdict) in regular.admit_globals(machine, globals, room) {
        admission.insert(&unit.spec.name, (unit, verdict));
    }
    admission
}

fn oldest_first<'a>(assigned: impl IntoIterator<Item = &'a Assignment>) -> Vec<&'a Unit> {
    let mut assigned: Vec<_> = assigned.into_iter().collect();
    assigned.sort_by_key(|assignment| (assignment.since, &assignment.unit.spec.name));
    assigned.into_iter().map(|assignment| &assignment.unit).collect()
}

/// What the units that are on the machine already, and may stay, have reserved. It is set aside
/// first, so that no newcomer takes it by being earlier in the order.
fn held_by_all(
    machine: &Machine,
    assigned: &[&Unit],
    globals: &[&Global],
    room: impl Fn(&UnitSpec) -> Room,
) -> Resources {
    let regular_stays = |spec: &UnitSpec| machine.suits(spec).is_ok();
    let global_stays = |spec: &UnitSpec| {
        machine.suits(spec).is_ok() && assigned.iter().all(|unit| !unit.spec.conflicts_with(spec))
    };
    let global_units = globals.iter().map(|global| &global.unit);
    let mut held = held_resources(assigned.iter().copied(), &room, regular_stays);
    held.add(&held_resources(global_units, &room, global_stays));
    held
}

/// Adds `needed` to `reserved`, if the machine has room for it.
fn reserve(
    machine: &Machine,
    reserved: &mut Resources,
    needed: &Resources,
) -> Result<(), Obstacle> {
    machine.has_room(&[reserved], needed).map_err(Obstacle::NoRoom)?;
    reserved.add(needed);
    Ok(())
}
