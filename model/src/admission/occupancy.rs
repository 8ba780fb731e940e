//! The units that a machine has admitted so far, and what they leave for the next one.

use std::sync::Arc;

use super::obstacle::Obstacle;
use crate::cluster::assignment::Global;
use crate::cluster::settled::SettledMachine;
use crate::machine::live::Machine;
use crate::name::UnitName;
use crate::resources::amounts::Resources;
use crate::unit::record::Unit;
use crate::unit::spec::UnitSpec;

/// A unit's claim to what it reserves. Lack of room turns away newcomers, and stops nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Room {
    /// The unit is there already, and keeps its room even if the machine has shrunk.
    Held,
    /// The unit is new to the machine, and must fit.
    Asked,
}

/// The units admitted to a machine so far.
#[derive(Clone, Debug, Default)]
pub struct Occupancy<'a> {
    units: UnitList<'a>,
    /// These have a `Conflicts=` or a fixed port. They are the few that a unit without one can conflict with.
    with_conflicts: UnitList<'a>,
    reserved: Resources,
}

/// A list of units that borrows those of a settled machine until one is removed. A plan leaves most
/// machines alone, so their lists are never copied.
#[derive(Clone, Debug, Default)]
struct UnitList<'a> {
    settled: &'a [Arc<UnitSpec>],
    added: Vec<&'a UnitSpec>,
}

impl<'a> UnitList<'a> {
    fn of_settled(settled: &'a [Arc<UnitSpec>]) -> Self {
        Self { settled, added: Vec::new() }
    }

    fn iter(&self) -> impl Iterator<Item = &'a UnitSpec> + Clone {
        self.settled.iter().map(Arc::as_ref).chain(self.added.iter().copied())
    }

    fn remove(&mut self, name: &UnitName) -> Vec<&'a UnitSpec> {
        let settled = std::mem::take(&mut self.settled);
        self.added.splice(..0, settled.iter().map(Arc::as_ref));
        self.added.extract_if(.., |spec| spec.name == *name).collect()
    }
}

impl<'a> From<&'a SettledMachine> for Occupancy<'a> {
    fn from(machine: &'a SettledMachine) -> Self {
        Self {
            units: UnitList::of_settled(&machine.units),
            with_conflicts: UnitList::of_settled(&machine.with_conflicts),
            reserved: machine.reserved.clone(),
        }
    }
}

impl<'a> Occupancy<'a> {
    /// The units, in the order in which they were added.
    pub fn units(&self) -> impl Iterator<Item = &'a UnitSpec> + Clone {
        self.units.iter()
    }

    pub fn unit_count(&self) -> usize {
        self.units.settled.len() + self.units.added.len()
    }

    pub fn contains(&self, name: &UnitName) -> bool {
        self.units().any(|unit| unit.name == *name)
    }

    /// What the units reserve together.
    pub fn reserved(&self) -> &Resources {
        &self.reserved
    }

    /// A unit that conflicts with `spec`. It is the first by name, so that reasons do not depend on
    /// the order of arrival.
    fn first_conflict(&self, spec: &UnitSpec) -> Option<&'a UnitSpec> {
        let candidates = if spec.has_conflicts() { &self.units } else { &self.with_conflicts };
        let conflicting = candidates.iter().filter(|other| other.conflicts_with(spec));
        conflicting.min_by_key(|other| &other.name)
    }

    /// Whether one more unit may join these on the machine. This does not look at room.
    pub fn check(&self, machine: &Machine, spec: &UnitSpec) -> Result<(), Obstacle> {
        machine.suits(spec)?;
        match self.first_conflict(spec) {
            Some(other) => {
                Err(Obstacle::Conflict { other: other.name.clone(), port: spec.shared_port(other) })
            }
            None => Ok(()),
        }
    }

    /// Adds a unit, without checking it.
    pub fn add(&mut self, spec: &'a UnitSpec) {
        self.units.added.push(spec);
        self.reserved.add(&spec.placement.resources);
        if spec.has_conflicts() {
            self.with_conflicts.added.push(spec);
        }
    }

    /// Takes a unit out, and frees what it reserves.
    pub fn remove(&mut self, name: &UnitName) {
        for spec in self.units.remove(name) {
            self.reserved.subtract(&spec.placement.resources);
        }
        self.with_conflicts.remove(name);
    }

    /// The verdict on each global, in the order of rank, on a machine whose regular units these
    /// are.
    pub(crate) fn admit_globals(
        &self,
        machine: &Machine,
        globals: impl IntoIterator<Item = &'a Global>,
        room: impl Fn(&UnitSpec) -> Room,
    ) -> Vec<(&'a Unit, Result<(), Obstacle>)> {
        let mut ranked: Vec<_> = globals.into_iter().collect();
        ranked.sort_by_key(|global| global.rank);
        let mut admitted = Occupancy::default();
        let mut verdicts = Vec::with_capacity(ranked.len());
        for (index, Global { unit, .. }) in ranked.iter().enumerate() {
            let later = &ranked[index + 1..];
            let verdict = self.check_global(machine, &unit.spec, &admitted, later, &room);
            if verdict.is_ok() {
                admitted.add(&unit.spec);
            }
            verdicts.push((unit, verdict));
        }
        verdicts
    }

    /// Whether a global may join these regular units and the `earlier` globals that were admitted.
    fn check_global(
        &self,
        machine: &Machine,
        spec: &UnitSpec,
        earlier: &Occupancy,
        later: &[&Global],
        room: impl Fn(&UnitSpec) -> Room,
    ) -> Result<(), Obstacle> {
        self.check(machine, spec)?;
        earlier.check(machine, spec)?;
        if !spec.reserves() || room(spec) == Room::Held {
            return Ok(());
        }
        // A later global that is there already keeps its room, unless it has to go anyway.
        let stays =
            |other: &UnitSpec| self.check(machine, other).is_ok() && !other.conflicts_with(spec);
        let held = held_resources(later.iter().map(|global| &global.unit), room, stays);
        let reserved = [&self.reserved, &earlier.reserved, &held];
        machine.has_room(&reserved, &spec.placement.resources).map_err(Obstacle::NoRoom)
    }
}

/// What is reserved by those of the units that hold their room and that stay on the machine.
pub(super) fn held_resources<'a>(
    units: impl Iterator<Item = &'a Unit>,
    room: impl Fn(&UnitSpec) -> Room,
    stays: impl Fn(&UnitSpec) -> bool,
) -> Resources {
    let mut held = Resources::default();
    for Unit { spec, .. } in units {
        if spec.reserves() && room(spec) == Room::Held && stays(spec) {
            held.add(&spec.placement.resources);
        }
    }
    held
}
