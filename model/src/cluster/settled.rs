//! Settled machines: those on which nothing is to be done, so that a plan need not look at their
//! units. `scheduler/src/incremental.rs` decides which machines those are.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::machine::id::MachineId;
use crate::name::UnitName;
use crate::resources::amounts::Resources;
use crate::unit::spec::UnitSpec;

/// The units and machines whose records have changed since the last plan.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Invalidated {
    pub units: BTreeSet<UnitName>,
    /// These include the machines whose globals have changed.
    pub machines: BTreeSet<MachineId>,
}

/// All the settled machines, with an index of their units.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SettledMachines {
    machines: BTreeMap<MachineId, SettledMachine>,
    units: BTreeMap<UnitName, SettledUnit>,
}

/// What a settled machine holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SettledMachine {
    /// Its regular units.
    pub(crate) units: Vec<Arc<UnitSpec>>,
    /// Those of the regular units that have a `Conflicts=`.
    pub(crate) with_conflicts: Vec<Arc<UnitSpec>>,
    /// What the regular units reserve together.
    pub(crate) reserved: Resources,
    /// The globals that it admits.
    pub globals: Vec<Arc<UnitSpec>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct SettledUnit {
    machine: MachineId,
    spec: Arc<UnitSpec>,
}

impl SettledMachine {
    pub fn new(units: Vec<Arc<UnitSpec>>, globals: Vec<Arc<UnitSpec>>) -> Self {
        let with_conflicts = units.iter().filter(|unit| unit.has_conflicts()).cloned().collect();
        let reserved = units.iter().map(|unit| &unit.placement.resources).sum();
        Self { units, with_conflicts, reserved, globals }
    }

    /// The names of its regular units.
    pub fn unit_names(&self) -> impl Iterator<Item = &UnitName> {
        self.units.iter().map(|unit| &unit.name)
    }
}

impl SettledMachines {
    /// What the machine holds, if it is settled.
    pub fn on(&self, machine: &MachineId) -> Option<&SettledMachine> {
        self.machines.get(machine)
    }

    pub fn ids(&self) -> impl Iterator<Item = &MachineId> {
        self.machines.keys()
    }

    /// The settled machine that has the unit, if one does.
    pub fn machine_of(&self, unit: &UnitName) -> Option<&MachineId> {
        self.units.get(unit).map(|unit| &unit.machine)
    }

    /// The regular units of all the machines, in the order of their names.
    pub fn units(&self) -> impl Iterator<Item = &UnitSpec> {
        self.units.values().map(|unit| &*unit.spec)
    }

    /// The instances of the unit's template, each with its machine.
    pub fn siblings<'a>(
        &'a self,
        name: &'a UnitName,
    ) -> impl Iterator<Item = (&'a MachineId, &'a UnitSpec)> {
        // Names with one prefix are next to each other, so the search stops at the first other one.
        let prefix = |name: &'a UnitName| name.family().map(|(prefix, _)| prefix);
        let has_same_prefix = move |(other, _): &(&'a UnitName, _)| {
            prefix(other).is_some_and(|other| Some(other) == prefix(name))
        };
        let before = self.units.range(..name).rev().take_while(has_same_prefix);
        let after = self.units.range(name..).take_while(has_same_prefix);
        // Instances of another type, such as `web@1.socket`, have the prefix too.
        before
            .chain(after)
            .filter(|(other, _)| other.family() == name.family())
            .map(|(_, unit)| (&unit.machine, &*unit.spec))
    }

    pub fn insert(&mut self, id: MachineId, machine: SettledMachine) {
        for spec in &machine.units {
            let unit = SettledUnit { machine: id.clone(), spec: spec.clone() };
            self.units.insert(spec.name.clone(), unit);
        }
        self.machines.insert(id, machine);
    }

    pub fn remove(&mut self, id: &MachineId) -> Option<SettledMachine> {
        let machine = self.machines.remove(id)?;
        for name in machine.unit_names() {
            self.units.remove(name);
        }
        Some(machine)
    }
}
