//! The planner's working copy of who is where.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use fleet_model::{
    Assignment, Cluster, Machine, MachineId, Occupancy, OnMachineLoss, Refusal, RefusalKind,
    UnitName, UnitSpec,
};

use super::group;

pub(super) struct Host<'a> {
    pub machine: &'a Machine,
    pub regular: Occupancy<'a>,
    /// The globals that the machine admits beside those.
    pub globals: Vec<&'a UnitSpec>,
}

impl Host<'_> {
    pub fn load(&self) -> usize {
        self.regular.units().len() + self.globals.len()
    }
}

pub(super) struct Board<'a> {
    pub cluster: &'a Cluster,
    pub hosts: BTreeMap<&'a MachineId, Host<'a>>,
    /// Unreadable units and their followers, about which nothing may be concluded.
    pub frozen: BTreeSet<&'a UnitName>,
    /// Why each unit that this plan has seated went where it did.
    pub reasons: HashMap<&'a UnitName, String>,
    homes: HashMap<&'a UnitName, &'a MachineId>,
    by_load: BTreeSet<(usize, &'a MachineId)>,
}

impl<'a> Board<'a> {
    /// A board with the globals alone.
    pub fn new(cluster: &'a Cluster) -> Self {
        let units = cluster.units.values().map(|unit| &*unit.spec);
        let mut board = Self {
            cluster,
            hosts: BTreeMap::new(),
            frozen: group::with_followers(&cluster.unreadable, units),
            reasons: HashMap::new(),
            homes: HashMap::new(),
            by_load: BTreeSet::new(),
        };
        for (id, machine) in &cluster.machines {
            let host = Host { machine, regular: Occupancy::default(), globals: Vec::new() };
            board.hosts.insert(id, host);
            board.rearrange(id, |_| {});
        }
        board
    }

    pub fn home(&self, name: &UnitName) -> Option<&'a MachineId> {
        self.homes.get(name).copied()
    }

    /// The units that need a place and have none, by name.
    pub fn homeless(&self) -> Vec<&'a UnitSpec> {
        let units = self.cluster.units.values().map(|unit| &*unit.spec);
        units.filter(|u| self.home(&u.name).is_none() && !self.frozen.contains(&u.name)).collect()
    }

    /// Those of them that may be given a new one.
    pub fn seeking(&self) -> Vec<&'a UnitSpec> {
        self.homeless().into_iter().filter(|unit| self.stay(unit).is_none()).collect()
    }

    /// The machine that `OnMachineLoss=wait` keeps the unit with, unless it never got to run there.
    pub fn tie(&self, unit: &UnitSpec) -> Option<&'a MachineId> {
        let waits = unit.constraints.on_loss == OnMachineLoss::Wait;
        let placement = self.cluster.placements.get(&unit.name).filter(|_| waits)?;
        let machine = placement.machine().or(placement.tied_to.as_ref())?;
        let refusal = self.refusals(&unit.name).remove(machine);
        refusal.is_none_or(|refusal| refusal.kind != RefusalKind::NameTaken).then_some(machine)
    }

    /// Why a unit whose machine is gone is not to be placed elsewhere, if it is not.
    pub fn stay(&self, unit: &UnitSpec) -> Option<String> {
        let intent = &self.cluster.units.get(&unit.name)?.intent;
        if self.assignment(&unit.name).is_some() || self.tie(unit).is_some() {
            return None;
        }
        // An old copy's machine is not the one that the unit would be waiting for.
        let lost = self.cluster.assignments.get(&unit.name)?.iter().max_by_key(|(_, a)| a.since);
        let (machine, _) = lost.filter(|(machine, assigned)| {
            self.cluster.awaited.contains(machine) && assigned.unit.intent.run == intent.run
        })?;
        Some(format!(
            "its machine {} is gone, and is awaited for mass_loss_grace; restart the unit to move it now",
            machine.short()
        ))
    }

    /// Least loaded first; the lowest ID breaks a tie.
    pub fn hosts_by_load(&self) -> impl Iterator<Item = &Host<'a>> {
        self.by_load.iter().filter_map(|(_, id)| self.hosts.get(id))
    }

    pub fn seat(&mut self, machine: &'a MachineId, units: &[&'a UnitSpec]) {
        self.homes.extend(units.iter().map(|unit| (&unit.name, machine)));
        self.rearrange(machine, |regular| units.iter().for_each(|unit| regular.add(unit)));
    }

    pub fn unseat(&mut self, name: &UnitName) {
        if let Some(machine) = self.homes.remove(name) {
            self.rearrange(machine, |regular| regular.remove(name));
        }
    }

    fn rearrange(&mut self, id: &'a MachineId, change: impl FnOnce(&mut Occupancy<'a>)) {
        let Some(host) = self.hosts.get_mut(id) else { return };
        self.by_load.remove(&(host.load(), id));
        change(&mut host.regular);
        host.globals = admitted_globals(self.cluster, host.machine, &host.regular);
        self.by_load.insert((host.load(), id));
    }

    /// The stored assignment on a live machine that is the unit's current one.
    pub fn assignment(&self, name: &UnitName) -> Option<(&'a MachineId, &'a Assignment)> {
        let placed = self.cluster.placements.get(name).and_then(|p| p.machine());
        let stored = self.cluster.assignments.get(name)?.iter();
        let live = stored.filter(|(machine, _)| self.hosts.contains_key(machine));
        live.min_by_key(|(machine, _)| Some(*machine) != placed)
    }

    /// How the machine is refusing the unit's current request at this moment, if it is.
    pub fn refusing(&self, name: &UnitName, machine: &MachineId) -> Option<&'a Refusal> {
        if self.cluster.refusals.is_empty() {
            return None;
        }
        let (request, refusal) = self.cluster.refusals.get(&(name.clone(), machine.clone()))?;
        (*request == self.cluster.units.get(name)?.intent.request).then_some(refusal)
    }

    /// Every live machine that has refused the unit's current request, now or before.
    pub fn refusals(&self, name: &UnitName) -> BTreeMap<&'a MachineId, &'a Refusal> {
        let request = self.cluster.units.get(name).map(|unit| unit.intent.request);
        let placement = self.cluster.placements.get(name).filter(|p| Some(p.request) == request);
        let earlier = placement.into_iter().flat_map(|placement| &placement.refused_by);
        let now = self.assignment(name).and_then(|(id, _)| Some((id, self.refusing(name, id)?)));
        earlier.filter(|(machine, _)| self.hosts.contains_key(machine)).chain(now).collect()
    }
}

pub(super) fn admitted_globals<'a>(
    cluster: &'a Cluster,
    machine: &Machine,
    regular: &Occupancy<'a>,
) -> Vec<&'a UnitSpec> {
    let fates = regular.admit_globals(machine, cluster.globals.values()).into_iter();
    fates.filter(|(_, verdict)| verdict.is_ok()).map(|(unit, _)| &*unit.spec).collect()
}
