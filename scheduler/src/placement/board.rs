//! The planner's working copy of who is where.

use std::collections::{BTreeMap, BTreeSet};

use fleet_model::{
    Assignment, Cluster, Machine, MachineId, Occupancy, Refusal, RefusalKind, Resources, UnitName,
    UnitSpec,
};
use foldhash::{HashMap, HashSet};

use super::cost::Census;
use super::group;

#[derive(Clone)]
pub(super) struct Host<'a> {
    pub machine: &'a Machine,
    /// The units whose home it is, and visitors.
    pub regular: Occupancy<'a>,
    /// The globals that the machine admits beside those.
    pub globals: Vec<&'a UnitSpec>,
    /// By all of them.
    pub reserved: Resources,
}

impl<'a> Host<'a> {
    fn of(cluster: &'a Cluster, machine: &'a Machine) -> Self {
        let tenancy = cluster.settled.on(&machine.id);
        let regular = tenancy.map(Occupancy::from).unwrap_or_default();
        let globals = match tenancy {
            Some(tenancy) => tenancy.globals.iter().map(|global| &**global).collect(),
            None => admitted_globals(cluster, machine, &regular),
        };
        Self { machine, reserved: reserved_by(&regular, &globals), regular, globals }
    }

    pub fn load(&self) -> usize {
        self.regular.units().len() + self.globals.len()
    }
}

#[derive(Clone)]
pub(super) struct Board<'a> {
    pub cluster: &'a Cluster,
    pub hosts: BTreeMap<&'a MachineId, Host<'a>>,
    /// Unreadable units and their followers, about which nothing may be concluded.
    pub frozen: BTreeSet<&'a UnitName>,
    /// Why each unit that this plan has seated went where it did.
    pub reasons: HashMap<&'a UnitName, String>,
    /// Units that may not stay on the machine that they are assigned to.
    pub evicted: BTreeSet<&'a UnitName>,
    /// Ties that this plan has made, which come before the stored ones.
    pub ties: HashMap<&'a UnitName, &'a MachineId>,
    /// Units that have stopped in order to move, each with the machine that it may go back to.
    pub away: Vec<(MachineId, &'a UnitSpec)>,
    /// Timers and paths that are to start no more jobs on a machine, as they are about to leave it.
    pub paused: BTreeSet<(UnitName, MachineId)>,
    pub census: Census<'a>,
    homes: HashMap<&'a UnitName, (&'a MachineId, &'a UnitSpec)>,
    /// Copies on live machines other than their unit's home: on the way in, or out.
    visitors: BTreeSet<(&'a UnitName, &'a MachineId)>,
}

impl<'a> Board<'a> {
    /// A board with the globals and the resting units alone.
    pub fn new(cluster: &'a Cluster) -> Self {
        let units = cluster.units.values().map(|unit| &*unit.spec);
        let mut board = Self {
            cluster,
            hosts: cluster
                .machines
                .iter()
                .map(|(id, machine)| (id, Host::of(cluster, machine)))
                .collect(),
            frozen: group::with_followers(&cluster.unreadable, units),
            reasons: HashMap::default(),
            evicted: BTreeSet::new(),
            ties: HashMap::default(),
            away: Vec::new(),
            paused: BTreeSet::new(),
            census: Census::default(),
            homes: HashMap::default(),
            visitors: BTreeSet::new(),
        };
        board.census.survey(&board.hosts);
        board.count_resting_siblings();
        board
    }

    fn count_resting_siblings(&mut self) {
        let mut families = HashSet::default();
        let instances = self
            .cluster
            .units
            .keys()
            .filter(|name| name.family().is_some_and(|family| families.insert(family)));
        for (machine, unit) in instances.flat_map(|name| self.cluster.settled.siblings(name)) {
            self.hosts.get(machine).inspect(|host| self.census.count(host.machine, unit, 1));
        }
    }

    /// The machines that are home to a unit. Resting units have none on the board.
    pub fn inhabited(&self) -> impl Iterator<Item = (&'a MachineId, &Host<'a>)> {
        let homes: HashSet<_> = self.homes.values().map(|(machine, _)| *machine).collect();
        self.hosts.iter().map(|(id, host)| (*id, host)).filter(move |(id, _)| homes.contains(id))
    }

    pub fn home(&self, name: &UnitName) -> Option<&'a MachineId> {
        self.homes.get(name).map(|(machine, _)| *machine)
    }

    pub fn spec(&self, name: &UnitName) -> Option<&'a UnitSpec> {
        self.cluster.units.get(name).map(|unit| &*unit.spec)
    }

    /// The units whose home the machine is, by name.
    pub fn residents(&self, machine: &MachineId) -> Vec<&'a UnitSpec> {
        let present = self.hosts.get(machine).into_iter().flat_map(|host| host.regular.units());
        let mut residents: Vec<_> =
            present.copied().filter(|unit| self.home(&unit.name) == Some(machine)).collect();
        residents.sort_by_key(|unit| &unit.name);
        residents
    }

    pub fn visitors(&self) -> &BTreeSet<(&'a UnitName, &'a MachineId)> {
        &self.visitors
    }

    /// The units that need a place and have none, by name.
    pub fn homeless(&self) -> Vec<&'a UnitSpec> {
        let units = self
            .cluster
            .units
            .iter()
            .filter(|(name, _)| self.home(name).is_none() && !self.frozen.contains(name));
        units.map(|(_, unit)| &*unit.spec).collect()
    }

    /// Those of them that may be given a new one.
    pub fn seeking(&self) -> Vec<&'a UnitSpec> {
        self.homeless().into_iter().filter(|unit| self.stay(unit).is_none()).collect()
    }

    /// The machine that its data or `OnMachineLoss=wait` keeps the unit with, unless it never got
    /// to run there.
    pub fn tie(&self, unit: &UnitSpec) -> Option<&'a MachineId> {
        if !self.cluster.is_bound(unit) {
            return None;
        }
        if let Some(machine) = self.ties.get(&unit.name) {
            return Some(machine);
        }
        let placement = self.cluster.placements.get(&unit.name)?;
        // An earlier release tied no stateful unit, and left its assignment on the lost machine.
        let left_on = || {
            let mut assigned = self.cluster.assignments.get(&unit.name)?.iter();
            assigned.find(|(_, held)| held.unit.spec.is_stateful()).map(|(machine, _)| machine)
        };
        let machine = placement.machine().or(placement.tied_to.as_ref()).or_else(left_on)?;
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

    pub fn seat(&mut self, machine: &'a MachineId, units: &[&'a UnitSpec]) {
        let Some(host) = self.hosts.get(machine) else { return };
        for unit in units {
            self.homes.insert(&unit.name, (machine, unit));
            self.census.count(host.machine, unit, 1);
        }
        units.iter().for_each(|unit| self.dismiss(&unit.name, machine));
        self.rearrange(machine, |regular| units.iter().for_each(|unit| regular.add(unit)));
    }

    pub fn unseat(&mut self, units: &[&UnitSpec]) {
        for UnitSpec { name, .. } in units {
            if let Some((machine, unit)) = self.homes.remove(name) {
                self.hosts.get(machine).inspect(|host| self.census.count(host.machine, unit, -1));
                self.rearrange(machine, |regular| regular.remove(name));
            }
        }
    }

    /// Seats the units, from wherever they were, and notes why.
    pub fn settle(&mut self, machine: &'a MachineId, units: &[&'a UnitSpec], reason: &str) {
        self.reasons.extend(units.iter().map(|unit| (&unit.name, reason.to_owned())));
        self.unseat(units);
        self.seat(machine, units);
    }

    /// Looks at the board as it would be without the units, which share a home if they have one.
    pub fn without<T>(&mut self, units: &[&'a UnitSpec], look: impl FnOnce(&Self) -> T) -> T {
        let home = units.first().and_then(|unit| self.home(&unit.name));
        self.unseat(units);
        let seen = look(self);
        home.inspect(|home| self.seat(home, units));
        seen
    }

    pub fn receive(&mut self, machine: &'a MachineId, visitor: &'a UnitSpec) {
        if self.visitors.insert((&visitor.name, machine)) {
            self.rearrange(machine, |regular| regular.add(visitor));
        }
    }

    pub fn dismiss(&mut self, visitor: &'a UnitName, machine: &'a MachineId) {
        if self.visitors.remove(&(visitor, machine)) {
            self.rearrange(machine, |regular| regular.remove(visitor));
        }
    }

    fn rearrange(&mut self, id: &'a MachineId, change: impl FnOnce(&mut Occupancy<'a>)) {
        let Some(host) = self.hosts.get_mut(id) else { return };
        change(&mut host.regular);
        host.globals = admitted_globals(self.cluster, host.machine, &host.regular);
        let before =
            std::mem::replace(&mut host.reserved, reserved_by(&host.regular, &host.globals));
        self.census.restock(&before, &host.reserved);
    }

    /// Whether the unit is on the machine already, so that a cordon does not concern it.
    pub fn is_assigned_to(&self, name: &UnitName, machine: &MachineId) -> bool {
        !self.evicted.contains(name)
            && self.cluster.assignments.get(name).is_some_and(|on| on.contains_key(machine))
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
        let assigned = self.cluster.assignments.get(name).into_iter().flat_map(BTreeMap::keys);
        let now = assigned.filter_map(|id| Some((id, self.refusing(name, id)?)));
        earlier.chain(now).filter(|(machine, _)| self.hosts.contains_key(machine)).collect()
    }
}

pub(super) fn admitted_globals<'a>(
    cluster: &'a Cluster,
    machine: &Machine,
    regular: &Occupancy<'a>,
) -> Vec<&'a UnitSpec> {
    let fates = cluster.fates_of_globals(machine, regular).into_iter();
    fates.filter(|(_, verdict)| verdict.is_ok()).map(|(unit, _)| &*unit.spec).collect()
}

fn reserved_by(regular: &Occupancy, globals: &[&UnitSpec]) -> Resources {
    let mut reserved = regular.reserved().clone();
    globals.iter().for_each(|global| reserved.add(&global.placement.resources));
    reserved
}
