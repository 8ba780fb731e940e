//! The planner's working copy of which unit is on which machine.
//!
//! The stored cluster is never changed. The stages change a [`PlanState`] instead, and the last
//! stage compares the two. So in this module a unit is *placed* where the plan has it, and
//! *assigned* where the stored records have it.

use std::collections::{BTreeMap, BTreeSet};

use fleet_model::{
    Assignment, Cluster, MachineId, Occupancy, Refusal, RefusalKind, SettledMachine, UnitName,
    UnitSpec,
};
use foldhash::{HashMap, HashSet};

use super::group::with_followers;
use super::host::Host;
use super::spread::SpreadCounts;
use super::totals::ResourceTotals;
use super::weights::Weights;

/// What one plan has decided so far.
#[derive(Clone)]
pub(super) struct PlanState<'a> {
    /// The stored cluster that the plan started from.
    pub cluster: &'a Cluster,
    /// The live machines.
    pub hosts: BTreeMap<&'a MachineId, Host<'a>>,
    /// Units with an unreadable record, and their followers. Nothing may be concluded about them,
    /// so they are left exactly as they are.
    pub frozen: BTreeSet<&'a UnitName>,
    /// Why each unit that this plan has placed or moved went where it did.
    pub reasons: HashMap<&'a UnitName, String>,
    /// Units that may not stay on the machine that they are assigned to.
    pub evicted: BTreeSet<&'a UnitName>,
    /// The machines that this plan has bound units to. These override the stored ones.
    pub bindings: HashMap<&'a UnitName, &'a MachineId>,
    pub fallbacks: Vec<Fallback<'a>>,
    /// Timers and paths that must start no more jobs on a machine, as they are about to leave it.
    pub paused_triggers: BTreeSet<(UnitName, MachineId)>,
    /// Units whose incoming copies are only to fetch what they need, and not to start.
    pub preparing: BTreeSet<UnitName>,
    pub spread: SpreadCounts<'a>,
    pub totals: ResourceTotals<'a>,
    pub weights: Weights,
    /// Each placed unit's machine. The units of settled machines are not listed.
    placed: HashMap<&'a UnitName, (&'a MachineId, &'a UnitSpec)>,
    surge_copies: BTreeSet<UnitCopy<'a>>,
    /// The machines that may no longer be as they are stored.
    pub changed_hosts: HashSet<&'a MachineId>,
}

/// A unit's copy on one machine.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct UnitCopy<'a> {
    pub name: &'a UnitName,
    pub machine: &'a MachineId,
}

/// The place that a unit has left in order to move, which it needs again if the move fails.
#[derive(Clone)]
pub(super) struct Fallback<'a> {
    pub machine: MachineId,
    pub unit: &'a UnitSpec,
}

impl<'a> PlanState<'a> {
    /// A state with only the globals and the units of settled machines.
    pub fn new(cluster: &'a Cluster) -> Self {
        let hosts = Host::all(cluster);
        let units = cluster.units.values().map(|unit| &*unit.spec);
        Self {
            cluster,
            totals: ResourceTotals::of(&hosts),
            weights: Weights::default(),
            hosts,
            frozen: with_followers(&cluster.unreadable, units),
            reasons: HashMap::default(),
            evicted: BTreeSet::new(),
            bindings: HashMap::default(),
            fallbacks: Vec::new(),
            paused_triggers: BTreeSet::new(),
            preparing: BTreeSet::new(),
            spread: SpreadCounts::default(),
            placed: HashMap::default(),
            surge_copies: BTreeSet::new(),
            changed_hosts: HashSet::default(),
        }
    }

    /// Counts the template's instances on settled machines, once. It is done only for a unit that is
    /// without a machine, or every plan would be as slow as the cluster is large.
    pub fn count_settled_siblings(&mut self, name: &'a UnitName) {
        if !self.spread.begin_to_count(name) {
            return;
        }
        for (machine, sibling) in self.cluster.settled.siblings(name) {
            if let Some(host) = self.hosts.get(machine) {
                self.spread.add(host.machine, sibling);
            }
        }
    }

    /// The units that have settled on the machine.
    pub fn settled_on(&self, machine: &MachineId) -> impl Iterator<Item = &'a UnitSpec> + use<'a> {
        self.cluster.settled.on(machine).into_iter().flat_map(SettledMachine::units)
    }

    /// Lets `trial` move the settled units of these machines like any others. It must put every unit
    /// back where it was.
    pub fn try_out(&mut self, machines: &[&'a MachineId], trial: impl FnOnce(&mut Self)) {
        let changed_before = std::mem::take(&mut self.changed_hosts);
        for &machine in machines {
            for unit in self.settled_on(machine) {
                self.placed.insert(&unit.name, (machine, unit));
            }
        }
        trial(self);
        for &machine in machines {
            for unit in self.settled_on(machine) {
                self.placed.remove(&unit.name);
            }
        }
        self.changed_hosts = changed_before;
    }
}

/// Questions about where the plan has the units.
impl<'a> PlanState<'a> {
    /// The machine that the unit is placed on.
    pub fn placed_on(&self, name: &UnitName) -> Option<&'a MachineId> {
        self.placed.get(name).map(|(machine, _)| *machine)
    }

    pub fn is_placed(&self, name: &UnitName) -> bool {
        self.placed.contains_key(name)
    }

    pub fn is_placed_on(&self, name: &UnitName, machine: &MachineId) -> bool {
        self.placed_on(name) == Some(machine)
    }

    /// The units that are placed on the machine, in order of name. Surge copies are left out.
    pub fn units_on(&self, machine: &MachineId) -> Vec<&'a UnitSpec> {
        let Some(host) = self.hosts.get(machine) else { return Vec::new() };
        let present = host.regular.units();
        let mut units: Vec<_> =
            present.filter(|unit| self.is_placed_on(&unit.name, machine)).collect();
        units.sort_by_key(|unit| &unit.name);
        units
    }

    /// The machines that have a placed unit. Settled machines are not among them.
    pub fn occupied_hosts(&self) -> impl Iterator<Item = &Host<'a>> {
        let occupied: HashSet<_> = self.placed.values().map(|(machine, _)| *machine).collect();
        let hosts = self.hosts.iter().filter(move |(id, _)| occupied.contains(*id));
        hosts.map(|(_, host)| host)
    }

    /// The copies on live machines other than the one that their unit is placed on.
    pub fn surge_copies(&self) -> &BTreeSet<UnitCopy<'a>> {
        &self.surge_copies
    }

    /// The units that need a machine and have none, in order of name.
    pub fn unplaced_units(&self) -> Vec<&'a UnitSpec> {
        let units = self.cluster.units.iter();
        let unplaced =
            units.filter(|(name, _)| !self.is_placed(name) && !self.frozen.contains(name));
        unplaced.map(|(_, unit)| &*unit.spec).collect()
    }

    /// The unplaced units that may be given a machine now.
    pub fn pending_units(&self) -> Vec<&'a UnitSpec> {
        let mut units = self.unplaced_units();
        units.retain(|unit| self.awaited_machine(unit).is_none());
        units
    }
}

/// Changes to the plan.
impl<'a> PlanState<'a> {
    /// Places units that are not placed. Nothing is checked here; see `feasibility.rs`.
    pub fn place(&mut self, machine: &'a MachineId, units: &[&'a UnitSpec]) {
        let Some(host) = self.hosts.get(machine) else { return };
        for unit in units {
            self.placed.insert(&unit.name, (machine, unit));
            self.spread.add(host.machine, unit);
        }
        // A surge copy that is there already becomes the unit itself, and must not count twice.
        for unit in units {
            self.remove_surge_copy(&unit.name, machine);
        }
        self.change_host(machine, |regular| {
            for unit in units {
                regular.add(unit);
            }
        });
    }

    /// Takes those of the units that are placed off their machines.
    pub fn unplace(&mut self, units: &[&UnitSpec]) {
        for UnitSpec { name, .. } in units {
            let Some((machine, unit)) = self.placed.remove(name) else { continue };
            self.count_settled_siblings(&unit.name);
            if let Some(host) = self.hosts.get(machine) {
                self.spread.remove(host.machine, unit);
            }
            self.change_host(machine, |regular| regular.remove(name));
        }
    }

    /// Places the units on the machine, wherever they were before, and notes why.
    pub fn move_to(&mut self, machine: &'a MachineId, units: &[&'a UnitSpec], reason: &str) {
        self.reasons.extend(units.iter().map(|unit| (&unit.name, reason.to_owned())));
        self.unplace(units);
        self.place(machine, units);
    }

    /// Asks a question of the state as it would be without the group, and then puts the group back.
    ///
    /// Feasibility and scores are defined for a group that is not placed. Otherwise it would compete
    /// with itself for room, and count as its own sibling.
    pub fn without<T>(&mut self, group: &[&'a UnitSpec], question: impl FnOnce(&Self) -> T) -> T {
        let machine = group.first().and_then(|unit| self.placed_on(&unit.name));
        self.unplace(group);
        let answer = question(self);
        if let Some(machine) = machine {
            self.place(machine, group);
        }
        answer
    }

    /// Gives a second copy of the unit its room on the machine.
    pub fn add_surge_copy(&mut self, unit: &'a UnitSpec, machine: &'a MachineId) {
        let is_new = self.surge_copies.insert(UnitCopy { name: &unit.name, machine });
        if is_new {
            self.change_host(machine, |regular| regular.add(unit));
        }
    }

    pub fn remove_surge_copy(&mut self, name: &'a UnitName, machine: &'a MachineId) {
        let was_there = self.surge_copies.remove(&UnitCopy { name, machine });
        if was_there {
            self.change_host(machine, |regular| regular.remove(name));
        }
    }

    /// Changes a machine's regular units, and updates all that follows from them.
    fn change_host(&mut self, machine: &'a MachineId, change: impl FnOnce(&mut Occupancy<'a>)) {
        let Some(host) = self.hosts.get_mut(machine) else { return };
        self.changed_hosts.insert(machine);
        let reserved_before = std::mem::take(&mut host.reserved);
        change(&mut host.regular);
        host.recompute(self.cluster);
        self.totals.update_reserved(&reserved_before, &host.reserved);
    }
}

/// Questions about the stored records.
impl<'a> PlanState<'a> {
    /// The regular unit of this name, if it is loaded or launched.
    pub fn spec(&self, name: &UnitName) -> Option<&'a UnitSpec> {
        self.cluster.units.get(name).map(|unit| &*unit.spec)
    }

    pub fn is_global(&self, name: &UnitName) -> bool {
        self.cluster.globals.contains_key(name)
    }

    pub fn is_alive(&self, machine: &MachineId) -> bool {
        self.hosts.contains_key(machine)
    }

    /// The machine that the unit's stored placement names.
    pub fn stored_machine(&self, name: &UnitName) -> Option<&'a MachineId> {
        self.cluster.placements.get(name)?.machine()
    }

    pub fn assignment(&self, name: &UnitName, machine: &MachineId) -> Option<&'a Assignment> {
        self.cluster.assignments.get(name)?.get(machine).map(Box::as_ref)
    }

    /// The machines that the unit is assigned to, whether they are alive or not.
    pub fn assigned_machines(
        &self,
        name: &UnitName,
    ) -> impl Iterator<Item = &'a MachineId> + use<'a> {
        self.cluster.assignments.get(name).into_iter().flat_map(BTreeMap::keys)
    }

    /// Whether the unit is on the machine already, so that a cordon does not concern it.
    pub fn is_already_on(&self, name: &UnitName, machine: &MachineId) -> bool {
        !self.evicted.contains(name) && self.assignment(name, machine).is_some()
    }

    /// The assignment on a live machine that counts as the unit itself, and not as a surge copy.
    ///
    /// That is the one which the stored placement names. If that machine is lost, a copy on
    /// another machine takes over.
    pub fn primary_assignment(&self, name: &UnitName) -> Option<(&'a MachineId, &'a Assignment)> {
        let stored_machine = self.stored_machine(name);
        let assignments = self.cluster.assignments.get(name)?;
        let mut first_alive = None;
        for (machine, assignment) in assignments {
            if !self.is_alive(machine) {
                continue;
            }
            if Some(machine) == stored_machine {
                return Some((machine, assignment));
            }
            first_alive.get_or_insert((machine, &**assignment));
        }
        first_alive
    }

    /// The only machine that the unit may run on, because of its data or of `OnMachineLoss=wait`.
    pub fn bound_machine(&self, unit: &UnitSpec) -> Option<&'a MachineId> {
        if !self.cluster.is_bound(unit) {
            return None;
        }
        if let Some(machine) = self.bindings.get(&unit.name) {
            return Some(machine);
        }
        let placement = self.cluster.placements.get(&unit.name)?;
        let recorded = placement.machine().or(placement.tied_to.as_ref());
        let machine = recorded.or_else(|| self.machine_with_stateful_assignment(&unit.name))?;
        // A unit never got to run on a machine that owns its name, so nothing keeps it there.
        let refusals = self.refusals(&unit.name);
        if refusals.get(machine).is_some_and(|refusal| refusal.kind == RefusalKind::NameTaken) {
            return None;
        }
        Some(machine)
    }

    /// An earlier release recorded no machine for a stateful unit whose machine was lost. It left
    /// the assignment there, though, which says where the data is.
    fn machine_with_stateful_assignment(&self, name: &UnitName) -> Option<&'a MachineId> {
        let mut assignments = self.cluster.assignments.get(name)?.iter();
        let (machine, _) = assignments.find(|(_, assigned)| assigned.unit.spec.is_stateful())?;
        Some(machine)
    }

    /// The lost machine that the unit waits for until the leader gives it up, instead of moving.
    ///
    /// A restart ends the wait, because the machine's copy is then of an earlier run.
    pub fn awaited_machine(&self, unit: &UnitSpec) -> Option<&'a MachineId> {
        let run = self.cluster.run_of(self.cluster.units.get(&unit.name)?);
        if self.primary_assignment(&unit.name).is_some() || self.bound_machine(unit).is_some() {
            return None;
        }
        // Only the newest assignment counts. The unit has already moved on from an older one.
        let assignments = self.cluster.assignments.get(&unit.name)?;
        let (machine, newest) = assignments.iter().max_by_key(|(_, assigned)| assigned.since)?;
        let waits = self.cluster.awaited.contains(machine) && newest.unit.intent.run == run;
        waits.then_some(machine)
    }

    /// How the machine is refusing the unit's current request at this moment, if it is.
    pub fn current_refusal(&self, name: &UnitName, machine: &MachineId) -> Option<&'a Refusal> {
        // There are usually none, and the key below costs two clones.
        if self.cluster.refusals.is_empty() {
            return None;
        }
        let (request, refusal) = self.cluster.refusals.get(&(name.clone(), machine.clone()))?;
        let current_request = self.cluster.units.get(name)?.intent.request;
        (*request == current_request).then_some(refusal)
    }

    /// Whether the machine is saying that it has a unit of its own under the name.
    pub fn is_name_taken_on(&self, name: &UnitName, machine: &MachineId) -> bool {
        let refusal = self.current_refusal(name, machine);
        refusal.is_some_and(|refusal| refusal.kind == RefusalKind::NameTaken)
    }

    /// Every live machine that has refused the unit's current request, now or earlier.
    ///
    /// A machine's refusal goes away with its assignment, so the placement remembers the earlier
    /// ones. Otherwise the unit would bounce between two machines that both refuse it.
    pub fn refusals(&self, name: &UnitName) -> BTreeMap<&'a MachineId, &'a Refusal> {
        let request = self.cluster.units.get(name).map(|unit| unit.intent.request);
        let placement = self.cluster.placements.get(name);
        let for_this_request = placement.filter(|placement| Some(placement.request) == request);
        let earlier = for_this_request.into_iter().flat_map(|placement| &placement.refused_by);
        let current = self
            .assigned_machines(name)
            .filter_map(|machine| Some((machine, self.current_refusal(name, machine)?)));
        earlier.chain(current).filter(|(machine, _)| self.is_alive(machine)).collect()
    }
}
