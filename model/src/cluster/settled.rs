//! Settled machines: those on which nothing is to be done, so that a plan need not look at their
//! units. `scheduler/src/incremental.rs` decides which machines those are.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use crate::machine::failure_domain::FailureDomain;
use crate::machine::id::MachineId;
use crate::name::UnitName;
use crate::resources::amounts::Resources;
use crate::unit::spec::UnitSpec;

/// The units and machines whose records have changed since the last plan.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Invalidated {
    pub units: BTreeSet<UnitName>,
    /// These include the machines that have been given a staged version of a global.
    pub machines: BTreeSet<MachineId>,
    /// On these machines, only which globals are admitted may have changed.
    pub globals_on: BTreeSet<MachineId>,
    /// Whether the shared record of any global has changed.
    pub has_changed_globals: bool,
}

/// All the settled machines, with an index of their units.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SettledMachines {
    machines: BTreeMap<MachineId, SettledMachine>,
    units: BTreeMap<UnitName, SettledUnit>,
    /// They are known only while headroom is set. A machine keeps its margin while it is unsettled,
    /// as most of its units will still be there afterwards.
    pub loss_margins: HashMap<MachineId, LossMargin>,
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
    /// Those of the regular units that may run on no other machine.
    bound: BTreeSet<UnitName>,
}

/// How sure it is that the cluster has room for a machine's units, if its failure domain is lost.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LossMargin {
    pub domain: FailureDomain,
    /// When it was worked out, this many other machines could have changed in any way, and there
    /// would still have been room. It is `None` if the room was not sure even then.
    pub spare_machines: Option<usize>,
    /// How many machines have changed since.
    pub changed_machines: usize,
    /// The machine's units that it was worked out for. Those that could not have moved are left out.
    pub units: Vec<Arc<UnitSpec>>,
    /// Whether the machine has been settled ever since, and so has just those units.
    pub is_current: bool,
}

impl LossMargin {
    /// Whether the room is still sure, once this many more machines have changed.
    pub fn outlasts(&self, changes: usize) -> bool {
        self.spare_machines.is_some_and(|spare| spare >= self.changed_machines + changes)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct SettledUnit {
    machine: MachineId,
    spec: Arc<UnitSpec>,
}

impl SettledMachine {
    /// A machine with these regular units, and no globals yet.
    pub fn new(units: Vec<Arc<UnitSpec>>, is_bound: impl Fn(&UnitSpec) -> bool) -> Self {
        let with_conflicts = units.iter().filter(|unit| unit.has_conflicts()).cloned().collect();
        let reserved = units.iter().map(|unit| &unit.placement.resources).sum();
        let bound = units.iter().filter(|unit| is_bound(unit)).map(|it| it.name.clone()).collect();
        Self { units, with_conflicts, reserved, globals: Vec::new(), bound }
    }

    /// Its regular units, in the order of their names.
    pub fn units(&self) -> impl Iterator<Item = &UnitSpec> {
        self.units.iter().map(Arc::as_ref)
    }

    /// Those of its regular units that have one of these names.
    pub fn units_among(&self, names: &BTreeSet<UnitName>) -> Vec<Arc<UnitSpec>> {
        self.units.iter().filter(|unit| names.contains(&unit.name)).cloned().collect()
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

    /// The same, for a change that leaves its regular units as they are.
    pub fn on_mut(&mut self, machine: &MachineId) -> Option<&mut SettledMachine> {
        self.machines.get_mut(machine)
    }

    pub fn machines(&self) -> impl Iterator<Item = (&MachineId, &SettledMachine)> {
        self.machines.iter()
    }

    /// Takes note that so many machines have changed.
    pub fn wear_down_margins(&mut self, changed_machines: usize) {
        for margin in self.loss_margins.values_mut() {
            margin.changed_machines += changed_machines;
        }
    }

    /// Whether the unit is on a settled machine, and may run on no other.
    pub fn is_bound(&self, unit: &UnitName) -> bool {
        self.machine_of(unit).and_then(|id| self.on(id)).is_some_and(|it| it.bound.contains(unit))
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
        if let Some(margin) = self.loss_margins.get_mut(id) {
            margin.is_current = false;
        }
        for name in machine.unit_names() {
            self.units.remove(name);
        }
        Some(machine)
    }
}
