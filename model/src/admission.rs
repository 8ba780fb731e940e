//! Who may run on a machine. The engine and the agent both ask here, so they cannot disagree.

use std::collections::BTreeMap;
use std::fmt;

use crate::{
    Assignment, Availability, Feature, Global, Machine, MachineId, Resource, Resources,
    SettledMachine, Unit, UnitName, UnitSpec,
};

/// What keeps a unit off a machine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Obstacle {
    OtherMachine(MachineId),
    /// `wanted` is the terms as they would be written.
    Metadata {
        wanted: String,
        key: String,
        actual: Option<String>,
    },
    Conflict(UnitName),
    NoRoom(Shortage),
    Drained,
    /// The machine's daemon is too old to read the unit.
    LacksFeature(Feature),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shortage {
    pub resource: Resource,
    pub needed: u64,
    pub free: u64,
    pub offered: u64,
}

impl Shortage {
    /// Whether the machine would do if it were empty.
    pub fn is_for_now(&self) -> bool {
        self.needed <= self.offered
    }
}

/// It leaves out what is free, so that a stored reason does not change with every unit.
impl fmt::Display for Shortage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { resource, needed, offered, .. } = self;
        write!(f, "Resources needs {resource}={}, but ", resource.format(*needed))?;
        match *offered {
            0 => write!(f, "the machine has no {resource}"),
            _ if self.is_for_now() => f.write_str("too little is free"),
            offered => write!(f, "the machine has {} in all", resource.format(offered)),
        }
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OtherMachine(id) => write!(f, "MachineID={id} does not name the machine"),
            Self::Metadata { key, wanted, actual } => {
                write!(f, "MachineMetadata needs {wanted}, but the machine has ")?;
                match actual {
                    Some(value) => write!(f, "{key}={value}"),
                    None => write!(f, "no {key}"),
                }
            }
            Self::Conflict(other) => write!(f, "Conflicts with {other}"),
            Self::NoRoom(shortage) => shortage.fmt(f),
            Self::LacksFeature(feature) => {
                write!(f, "the machine's fleetd is too old for {feature}; upgrade it")
            }
            Self::Drained => f.write_str("the machine is drained"),
        }
    }
}

impl Machine {
    /// Whether the machine itself suits the unit, whatever else runs on it.
    pub fn suits(&self, spec: &UnitSpec) -> Result<(), Obstacle> {
        let constraints = &spec.placement;
        if let Some(wanted) = constraints.machine_id.as_ref().filter(|id| !self.id.answers_to(id)) {
            return Err(Obstacle::OtherMachine(wanted.clone()));
        }
        if let Some(feature) = constraints.newest_feature.filter(|f| !self.feature_level.allows(*f))
        {
            return Err(Obstacle::LacksFeature(feature));
        }
        let mismatch = |wanted, key: &String| {
            Err(Obstacle::Metadata {
                wanted,
                key: key.clone(),
                actual: self.metadata.get(key).cloned(),
            })
        };
        for (key, values) in &constraints.metadata {
            if !self.metadata.get(key).is_some_and(|value| values.contains(value)) {
                let terms: Vec<_> = values.iter().map(|value| format!("{key}={value}")).collect();
                return mismatch(terms.join(" or "), key);
            }
        }
        if let Some(term) = constraints.comparisons.iter().find(|t| !t.holds_for(&self.metadata)) {
            let reading = match term.is_ambiguous_for(&self.metadata) {
                true => format!(" as a number ({})", term.spellings()),
                false => String::new(),
            };
            return mismatch(format!("{term}{reading}"), &term.key);
        }
        match self.availability {
            Availability::Drained if constraints.global => Err(Obstacle::Drained),
            _ => Ok(()),
        }
    }

    pub fn free(&self, reserved: &[&Resources], resource: &Resource) -> u64 {
        let offered = self.resources.get(resource);
        reserved.iter().fold(offered, |free, taken| free.saturating_sub(taken.get(resource)))
    }

    /// Whether `needed` fits beside all that is `reserved`. An exact fit does.
    pub fn has_room(&self, reserved: &[&Resources], needed: &Resources) -> Result<(), Shortage> {
        for (resource, needed) in needed.iter() {
            let (free, offered) = (self.free(reserved, resource), self.resources.get(resource));
            if needed > free {
                return Err(Shortage { resource: resource.clone(), needed, free, offered });
            }
        }
        Ok(())
    }
}

/// The units admitted to a machine so far.
#[derive(Clone, Debug, Default)]
pub struct Occupancy<'a> {
    units: Vec<&'a UnitSpec>,
    /// The few that a unit without patterns of its own can conflict with.
    with_conflicts: Vec<&'a UnitSpec>,
    reserved: Resources,
}

impl<'a> From<&'a SettledMachine> for Occupancy<'a> {
    fn from(tenancy: &'a SettledMachine) -> Self {
        let [units, with_conflicts] = [&tenancy.units, &tenancy.with_conflicts]
            .map(|units| units.iter().map(|unit| &**unit).collect());
        Self { units, with_conflicts, reserved: tenancy.reserved.clone() }
    }
}

impl<'a> Occupancy<'a> {
    pub fn units(&self) -> &[&'a UnitSpec] {
        &self.units
    }

    pub fn reserved(&self) -> &Resources {
        &self.reserved
    }

    /// The first by name, so that reasons do not depend on the order of arrival.
    fn rival_of(&self, spec: &UnitSpec) -> Option<&'a UnitSpec> {
        let candidates = if spec.has_conflicts() { &self.units } else { &self.with_conflicts };
        let rivals = candidates.iter().copied().filter(|other| other.conflicts_with(spec));
        rivals.min_by_key(|rival| &rival.name)
    }

    /// The rule for one more unit, room apart.
    pub fn check(&self, machine: &Machine, spec: &UnitSpec) -> Result<(), Obstacle> {
        machine.suits(spec)?;
        self.rival_of(spec).map_or(Ok(()), |rival| Err(Obstacle::Conflict(rival.name.clone())))
    }

    pub fn add(&mut self, spec: &'a UnitSpec) {
        self.units.push(spec);
        self.reserved.add(&spec.placement.resources);
        if spec.has_conflicts() {
            self.with_conflicts.push(spec);
        }
    }

    pub fn remove(&mut self, name: &UnitName) {
        for spec in self.units.extract_if(.., |spec| spec.name == *name) {
            self.reserved.subtract(&spec.placement.resources);
        }
        self.with_conflicts.retain(|spec| spec.name != *name);
    }

    /// Each global's fate, in line order, on a machine whose regular units these are.
    pub(crate) fn admit_globals(
        &self,
        machine: &Machine,
        globals: impl IntoIterator<Item = &'a Global>,
        room: impl Fn(&UnitSpec) -> Room,
    ) -> Vec<(&'a Unit, Result<(), Obstacle>)> {
        let mut line: Vec<_> = globals.into_iter().collect();
        line.sort_by_key(|global| global.rank);
        let mut admitted = Occupancy::default();
        let mut judge = |spec: &'a UnitSpec, behind: &[&Global]| {
            self.check(machine, spec)?;
            admitted.check(machine, spec)?;
            if spec.reserves() && room(spec) != Room::Held {
                let stays = |other: &UnitSpec| {
                    self.check(machine, other).is_ok() && !other.conflicts_with(spec)
                };
                let held = held_by(behind.iter().map(|global| &global.unit), &room, stays);
                let reserved = [&self.reserved, &admitted.reserved, &held];
                machine.has_room(&reserved, &spec.placement.resources).map_err(Obstacle::NoRoom)?;
            }
            admitted.add(spec);
            Ok(())
        };
        let fates = line.iter().enumerate();
        fates.map(|(at, Global { unit, .. })| (unit, judge(&unit.spec, &line[at + 1..]))).collect()
    }
}

/// A unit's claim to what it reserves. Lack of room turns away newcomers, and stops nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Room {
    /// It is there already, and keeps its room even if the machine has shrunk.
    Held,
    Asked,
}

fn held_by<'a>(
    units: impl Iterator<Item = &'a Unit>,
    room: impl Fn(&UnitSpec) -> Room,
    stays: impl Fn(&UnitSpec) -> bool,
) -> Resources {
    let holders =
        units.map(|unit| &*unit.spec).filter(|u| u.reserves() && room(u) == Room::Held && stays(u));
    holders.map(|unit| &unit.placement.resources).sum()
}

pub type Admission<'a> = BTreeMap<&'a UnitName, (&'a Unit, Result<(), Obstacle>)>;

/// The fate of every unit on one machine: regular units first, oldest first, then the globals.
pub fn admit<'a>(
    machine: &Machine,
    assigned: impl IntoIterator<Item = &'a Assignment>,
    globals: impl IntoIterator<Item = &'a Global>,
    room: impl Fn(&UnitSpec) -> Room,
) -> Admission<'a> {
    let mut assigned: Vec<_> = assigned.into_iter().collect();
    assigned.sort_by_key(|assignment| (assignment.since, &assignment.unit.spec.name));
    let assigned: Vec<_> = assigned.into_iter().map(|assignment| &assignment.unit).collect();
    // A unit that is being turned into a global stays regular here until its assignment goes.
    let is_new =
        |global: &&Global| assigned.iter().all(|unit| unit.spec.name != global.unit.spec.name);
    let globals: Vec<_> = globals.into_iter().filter(is_new).collect();

    let suits = |spec: &UnitSpec| machine.suits(spec).is_ok();
    let stays = |global: &UnitSpec| {
        suits(global) && assigned.iter().all(|u| !u.spec.conflicts_with(global))
    };
    let mut reserved = held_by(assigned.iter().copied(), &room, suits);
    reserved.add(&held_by(globals.iter().map(|global| &global.unit), &room, stays));
    let mut admission = Admission::new();
    let mut regular = Occupancy::default();
    for unit in assigned {
        let mut verdict = regular.check(machine, &unit.spec);
        if verdict.is_ok() && room(&unit.spec) != Room::Held {
            let needed = &unit.spec.placement.resources;
            verdict = machine
                .has_room(&[&reserved], needed)
                .map(|()| reserved.add(needed))
                .map_err(Obstacle::NoRoom);
        }
        if verdict.is_ok() {
            regular.add(&unit.spec);
        }
        admission.insert(&unit.spec.name, (unit, verdict));
    }
    let globals = regular.admit_globals(machine, globals, room);
    admission.extend(globals.into_iter().map(|fate| (&fate.0.spec.name, fate)));
    admission
}
