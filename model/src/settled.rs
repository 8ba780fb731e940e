//! Machines on which nothing is to be done, so that a plan need not look at their units.
//!
//! Whether a unit may stay depends only on its machine, the globals and the units beside it. So a
//! machine rests as a whole, and wakes when one of those changes or something else asks for it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::{Cluster, MachineId, Occupancy, Resources, UnitName, UnitSpec, UnitUpdate};

/// The units and machines whose records have changed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Invalidated {
    pub units: BTreeSet<UnitName>,
    /// With those whose globals have.
    pub machines: BTreeSet<MachineId>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SettledMachines {
    machines: BTreeMap<MachineId, SettledMachine>,
    homes: BTreeMap<UnitName, (MachineId, Arc<UnitSpec>)>,
}

/// What a resting machine holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SettledMachine {
    pub(crate) units: Vec<Arc<UnitSpec>>,
    pub(crate) with_conflicts: Vec<Arc<UnitSpec>>,
    pub(crate) reserved: Resources,
    pub globals: Vec<Arc<UnitSpec>>,
}

impl SettledMachines {
    pub fn on(&self, machine: &MachineId) -> Option<&SettledMachine> {
        self.machines.get(machine)
    }

    /// By name.
    pub fn units(&self) -> impl Iterator<Item = &UnitSpec> {
        self.homes.values().map(|(_, unit)| &**unit)
    }

    /// The instances of the unit's template, each with its machine.
    pub fn siblings<'a>(
        &'a self,
        name: &'a UnitName,
    ) -> impl Iterator<Item = (&'a MachineId, &'a UnitSpec)> {
        // They share a prefix, so they are neighbours, but for instances of another type.
        let prefix = |name: &'a UnitName| name.family().map(|(prefix, _)| prefix);
        let is_near = move |(other, _): &(&'a UnitName, _)| {
            prefix(other).is_some_and(|other| Some(other) == prefix(name))
        };
        let before = self.homes.range(..name).rev().take_while(is_near);
        let near = before.chain(self.homes.range(name..).take_while(is_near));
        near.filter(|(other, _)| other.family() == name.family())
            .map(|(_, (machine, unit))| (machine, &**unit))
    }
}

impl Cluster {
    /// Takes out all that is known of a regular unit.
    pub fn forget(&mut self, name: &UnitName) {
        self.units.remove(name);
        self.unloaded.remove(name);
        self.placements.remove(name);
        self.assignments.remove(name);
        self.histories.remove(name);
        let from_here =
            self.refusals.range((name.clone(), MachineId::lowest())..).map(|(key, _)| key);
        let refused: Vec<_> = from_here.take_while(|(unit, _)| unit == name).cloned().collect();
        refused.iter().for_each(|key| _ = self.refusals.remove(key));
    }

    /// Wakes the machines that the changes or anything awake may concern. The changed units' records
    /// must be in the cluster, and those of the units that it returns must then be put back.
    pub fn wake(&mut self, changes: &Invalidated) -> Vec<UnitName> {
        let awake = self.units.keys().chain(&changes.units);
        let mut machines = self.concerned_by(awake);
        machines.extend(changes.machines.iter().cloned());
        if self.must_be_whole() {
            machines.extend(self.settled.machines.keys().cloned());
        }
        let settled = Arc::make_mut(&mut self.settled);
        let woken = machines.iter().filter_map(|machine| settled.machines.remove(machine));
        let names: Vec<_> =
            woken.flat_map(|tenancy| tenancy.units).map(|unit| unit.name.clone()).collect();
        names.iter().for_each(|name| _ = settled.homes.remove(name));
        names
    }

    /// Lets the machines rest for which a plan with these updates has had nothing to do.
    pub fn rest<'a>(&mut self, updates: impl Iterator<Item = &'a UnitUpdate>) {
        if self.must_be_whole() {
            return;
        }
        let (mut restless, mut busy) = (Vec::new(), BTreeSet::new());
        for update in updates {
            restless.push(&update.name);
            busy.extend(update.assign.iter().map(|(machine, _)| machine.clone()));
        }
        let mut tenants = BTreeMap::<_, Vec<_>>::new();
        for (name, unit) in &self.units {
            match self.only_home(name) {
                Some(machine) => tenants.entry(machine).or_default().push(unit.spec.clone()),
                None => restless.push(name),
            }
        }
        busy.extend(self.concerned_by(restless.into_iter()));
        let calm =
            self.machines.keys().filter(|id| self.settled.on(id).is_none() && !busy.contains(id));
        let calm = calm.filter_map(|id| {
            Some((id.clone(), self.tenancy(id, tenants.remove(id).unwrap_or_default())?))
        });
        for (machine, tenancy) in calm.collect::<Vec<_>>() {
            tenancy.units.iter().for_each(|unit| self.forget(&unit.name));
            let settled = Arc::make_mut(&mut self.settled);
            let homes = tenancy
                .units
                .iter()
                .map(|unit| (unit.name.clone(), (machine.clone(), unit.clone())));
            settled.homes.extend(homes);
            settled.machines.insert(machine, tenancy);
        }
    }

    /// Headroom is found by moving every unit in trial, and damage spreads along `MachineOf=`.
    fn must_be_whole(&self) -> bool {
        self.headroom.is_some() || !self.unreadable.is_empty()
    }

    /// The live machine that has the unit's one copy, unless that is held back or has been refused.
    fn only_home(&self, name: &UnitName) -> Option<&MachineId> {
        let (placement, copies) = (self.placements.get(name)?, self.assignments.get(name)?);
        let machine = placement.machine().filter(|machine| self.machines.contains_key(machine))?;
        let is_settled = placement.refused_by.is_empty() && !self.is_held_back(name, machine);
        (copies.keys().eq([machine]) && is_settled).then_some(machine)
    }

    /// `None` while a unit that has been replaced waits for somewhere to go.
    fn tenancy(&self, id: &MachineId, units: Vec<Arc<UnitSpec>>) -> Option<SettledMachine> {
        let mut replacers = units.iter().filter(|unit| unit.has_replaces());
        if replacers.any(|replacer| units.iter().any(|unit| replacer.replaces(unit))) {
            return None;
        }
        let mut occupancy = Occupancy::default();
        units.iter().for_each(|unit| occupancy.add(unit));
        let fates = self.fates_of_globals(self.machines.get(id)?, &occupancy).into_iter();
        Some(SettledMachine {
            globals: fates
                .filter(|(_, fate)| fate.is_ok())
                .map(|(unit, _)| unit.spec.clone())
                .collect(),
            with_conflicts: units.iter().filter(|unit| unit.has_conflicts()).cloned().collect(),
            reserved: occupancy.reserved().clone(),
            units,
        })
    }

    /// The machines of these units and of those that they follow, and all that operations and
    /// rollouts are at work on.
    fn concerned_by<'a>(
        &'a self,
        units: impl Iterator<Item = &'a UnitName>,
    ) -> BTreeSet<MachineId> {
        let mut machines = self.machines_in_operations();
        let steps = self.operations.values().flat_map(|(_, steps)| steps.values());
        let moving = steps.filter(|step| !step.stage.is_final()).flat_map(|step| &step.units);
        for name in units.chain(moving).chain(&self.rolling) {
            let targets =
                self.units.get(name).into_iter().flat_map(|unit| &unit.spec.placement.machine_of);
            for name in targets.chain([name]) {
                machines.extend(self.assignments.get(name).into_iter().flat_map(BTreeMap::keys));
                machines.extend(self.settled.homes.get(name).map(|(machine, _)| machine));
            }
        }
        machines.into_iter().cloned().collect()
    }
}
