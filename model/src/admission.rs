//! Who may run on a machine. The engine and the agent both ask here, so they cannot disagree.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use crate::{Assignment, Global, Machine, MachineId, Unit, UnitName, UnitSpec};

/// What keeps a unit off a machine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Obstacle {
    OtherMachine(MachineId),
    Metadata { key: String, wanted: BTreeSet<String>, actual: Option<String> },
    Conflict(UnitName),
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OtherMachine(id) => write!(f, "MachineID={id} does not name the machine"),
            Self::Metadata { key, wanted, actual } => {
                let terms: Vec<_> = wanted.iter().map(|value| format!("{key}={value}")).collect();
                write!(f, "MachineMetadata needs {}, but the machine has ", terms.join(" or "))?;
                match actual {
                    Some(value) => write!(f, "{key}={value}"),
                    None => write!(f, "no {key}"),
                }
            }
            Self::Conflict(other) => write!(f, "Conflicts with {other}"),
        }
    }
}

impl Machine {
    /// Whether the machine itself suits the unit, whatever else runs on it.
    pub fn suits(&self, spec: &UnitSpec) -> Result<(), Obstacle> {
        let constraints = &spec.constraints;
        if let Some(wanted) = constraints.machine_id.as_ref().filter(|id| !self.id.answers_to(id)) {
            return Err(Obstacle::OtherMachine(wanted.clone()));
        }
        for (key, wanted) in &constraints.metadata {
            let actual = self.metadata.get(key);
            if !actual.is_some_and(|value| wanted.contains(value)) {
                let (key, wanted, actual) = (key.clone(), wanted.clone(), actual.cloned());
                return Err(Obstacle::Metadata { key, wanted, actual });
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
}

impl<'a> Occupancy<'a> {
    pub fn units(&self) -> &[&'a UnitSpec] {
        &self.units
    }

    /// The first by name, so that reasons do not depend on the order of arrival.
    fn rival_of(&self, spec: &UnitSpec) -> Option<&'a UnitSpec> {
        let candidates = if spec.has_conflicts() { &self.units } else { &self.with_conflicts };
        let rivals = candidates.iter().copied().filter(|other| other.conflicts_with(spec));
        rivals.min_by_key(|rival| &rival.name)
    }

    /// The rule for one more unit.
    pub fn check(&self, machine: &Machine, spec: &UnitSpec) -> Result<(), Obstacle> {
        machine.suits(spec)?;
        self.rival_of(spec).map_or(Ok(()), |rival| Err(Obstacle::Conflict(rival.name.clone())))
    }

    pub fn add(&mut self, spec: &'a UnitSpec) {
        self.units.push(spec);
        if spec.has_conflicts() {
            self.with_conflicts.push(spec);
        }
    }

    pub fn remove(&mut self, name: &UnitName) {
        self.units.retain(|spec| spec.name != *name);
        self.with_conflicts.retain(|spec| spec.name != *name);
    }

    /// Each global's fate, in line order, on a machine whose regular units these are.
    pub fn admit_globals(
        &self,
        machine: &Machine,
        globals: impl IntoIterator<Item = &'a Global>,
    ) -> Vec<(&'a Unit, Result<(), Obstacle>)> {
        let mut line: Vec<_> = globals.into_iter().collect();
        line.sort_by_key(|global| global.rank);
        let mut admitted = Occupancy::default();
        let judge = |Global { unit, .. }: &'a Global| {
            let verdict = self.check(machine, &unit.spec);
            let verdict = verdict.and_then(|()| admitted.check(machine, &unit.spec));
            if verdict.is_ok() {
                admitted.add(&unit.spec);
            }
            (unit, verdict)
        };
        line.into_iter().map(judge).collect()
    }
}

pub type Admission<'a> = BTreeMap<&'a UnitName, (&'a Unit, Result<(), Obstacle>)>;

/// The fate of every unit on one machine: regular units first, oldest first, then the globals.
pub fn admit<'a>(
    machine: &Machine,
    assigned: impl IntoIterator<Item = &'a Assignment>,
    globals: impl IntoIterator<Item = &'a Global>,
) -> Admission<'a> {
    let mut assigned: Vec<_> = assigned.into_iter().collect();
    assigned.sort_by_key(|assignment| (assignment.since, &assignment.unit.spec.name));
    let mut admission = Admission::new();
    let mut regular = Occupancy::default();
    for Assignment { unit, .. } in assigned {
        let verdict = regular.check(machine, &unit.spec);
        if verdict.is_ok() {
            regular.add(&unit.spec);
        }
        admission.insert(&unit.spec.name, (unit, verdict));
    }
    // A unit that is being turned into a global stays regular here until its assignment goes.
    let globals = globals.into_iter().filter(|g| !admission.contains_key(&g.unit.spec.name));
    let globals = regular.admit_globals(machine, globals);
    admission.extend(globals.into_iter().map(|fate| (&fate.0.spec.name, fate)));
    admission
}
