//! The whole cluster as one value: what the planner takes in and gives back.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::{
    Admission, Availability, FailureDomain, History, Intent, Machine, MachineId, Nonce, Obstacle,
    Occupancy, Operation, OperationId, OperationUpdate, Rank, Refusal, Request, Room,
    SettledMachines, Steps, UnitName, UnitSpec, UnitStatus, admit,
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cluster {
    /// The machines that are alive.
    pub machines: BTreeMap<MachineId, Machine>,
    /// Machines that are gone but not given up. Their units wait for them.
    pub awaited: BTreeSet<MachineId>,
    /// Machines that were given up lately. One that is only cut off still runs its units.
    pub lost: BTreeSet<MachineId>,
    /// Every unit that is loaded or launched, globals apart.
    pub units: BTreeMap<UnitName, Unit>,
    pub globals: BTreeMap<UnitName, Global>,
    /// The stateful units that are inactive. They keep their placements, which say where the data is.
    pub unloaded: BTreeSet<UnitName>,
    /// The units that stacks have removed and may declare again. They keep their placements too.
    pub removed: BTreeSet<UnitName>,
    /// What a rollout has given single machines in place of a global.
    pub staged: BTreeMap<MachineId, BTreeMap<UnitName, Global>>,
    pub placements: BTreeMap<UnitName, Placement>,
    pub assignments: BTreeMap<UnitName, BTreeMap<MachineId, Assignment>>,
    /// Units that a machine refuses now, each for the request that it was assigned under.
    pub refusals: BTreeMap<(UnitName, MachineId), (Nonce, Refusal)>,
    /// The histories that machines' reports have added to since the placement was stored.
    pub histories: BTreeMap<UnitName, History>,
    /// What machines say: of units that have several assignments, may not overlap or are in a
    /// rollout, and of all their units if an operation concerns them.
    pub reports: BTreeMap<MachineId, BTreeMap<UnitName, UnitStatus>>,
    /// The globals that reserve, each with the machines that say that they have it.
    pub reserving_globals: BTreeMap<UnitName, BTreeSet<MachineId>>,
    /// Drained machines that have confirmed that they are empty.
    pub vacant: BTreeSet<MachineId>,
    /// Those that have not ended.
    pub operations: BTreeMap<OperationId, (Operation, Steps)>,
    /// Steps that have been at one stage for longer than their operation's `ready_timeout`.
    pub overdue: BTreeSet<(OperationId, u32)>,
    pub holds: Holds,
    /// New units must leave room for the loss of any one of these.
    pub headroom: Option<FailureDomain>,
    /// Units with a record that cannot be read. They are left exactly as they are.
    pub unreadable: BTreeSet<UnitName>,
    /// The units of the rollouts that have not ended.
    pub rolling: BTreeSet<UnitName>,
    /// Units that only take up their places, and are left out of the other fields. Only the leader
    /// keeps any.
    pub settled: Arc<SettledMachines>,
}

/// What rollouts ask of operations.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Holds {
    /// These must not begin to move.
    pub updating: BTreeSet<UnitName>,
    /// These must not stop in order to move, as their group has no instance to spare.
    pub needed: BTreeSet<UnitName>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unit {
    pub spec: Arc<UnitSpec>,
    pub intent: Intent,
}

/// An order to every machine that admits the unit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Global {
    pub unit: Unit,
    pub rank: Rank,
}

/// An order to one machine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assignment {
    pub unit: Unit,
    /// Grows with time. Of two assignments that conflict, the older stands.
    pub since: i64,
    pub history: History,
}

/// The engine's answer to a request for a regular unit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    pub request: Nonce,
    pub site: Location,
    /// Why that machine, or why none.
    pub reason: String,
    /// The only machine that a stateful or `OnMachineLoss=wait` unit may have, once it has had one.
    pub tied_to: Option<MachineId>,
    /// Machines that have refused this request.
    pub refused_by: BTreeMap<MachineId, Refusal>,
    pub history: History,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Location {
    On(MachineId),
    Nowhere(WaitReason),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitReason {
    /// It has found no place so far.
    Unplaced,
    /// It had a place, and its group has lost it.
    Displaced,
    /// Every machine that would do has a unit of its own under the name.
    NameTaken,
    /// It needs no place, and the record only says where its data is or what it has finished.
    Unloaded,
}

impl Placement {
    /// Whether the unit needs a machine and has none.
    pub fn is_waiting(&self) -> bool {
        matches!(self.site, Location::Nowhere(wait) if wait != WaitReason::Unloaded)
    }

    pub fn machine(&self) -> Option<&MachineId> {
        match &self.site {
            Location::On(machine) => Some(machine),
            Location::Nowhere(_) => None,
        }
    }
}

/// The engine's writes for one unit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnitUpdate {
    pub name: UnitName,
    /// `None` once the unit no longer needs a place.
    pub placement: Option<Placement>,
    /// Each of these assignments gets the placement's history.
    pub assign: Vec<(MachineId, Unit)>,
    pub withdraw: Vec<MachineId>,
}

impl UnitUpdate {
    pub fn history(&self) -> History {
        self.placement.as_ref().map(|placement| placement.history).unwrap_or_default()
    }
}

impl Cluster {
    /// The machines that take no orders because they are gone, but that may still be running.
    pub fn absent_machines(&self) -> impl Iterator<Item = &MachineId> {
        self.awaited.union(&self.lost)
    }

    /// The version of a global that the machine is to have.
    pub fn global_on(&self, name: &UnitName, machine: &MachineId) -> Option<&Global> {
        let shared = self.globals.get(name)?;
        self.staged.get(machine).and_then(|staged| staged.get(name)).or(Some(shared))
    }

    pub fn globals_on(&self, machine: &MachineId) -> impl Iterator<Item = &Global> {
        self.globals.keys().filter_map(move |name| self.global_on(name, machine))
    }

    pub fn report(&self, name: &UnitName, machine: &MachineId) -> Option<&UnitStatus> {
        self.reports.get(machine)?.get(name)
    }

    /// The report, if it is on what the machine has been assigned.
    pub fn answer(&self, name: &UnitName, machine: &MachineId) -> Option<&UnitStatus> {
        let request = self.assignments.get(name)?.get(machine)?.unit.intent.request;
        self.report(name, machine).filter(|status| status.request == request)
    }

    pub fn is_ready(&self, name: &UnitName, machine: &MachineId) -> bool {
        self.answer(name, machine).is_some_and(UnitStatus::is_ready)
            && !self.is_held_back(name, machine)
    }

    /// Whether the unit is launched, but the machine has been told not to start it for now.
    pub fn is_held_back(&self, name: &UnitName, machine: &MachineId) -> bool {
        let assigned = self.assignments.get(name).and_then(|on| on.get(machine));
        let states = assigned.zip(self.units.get(name));
        states.is_some_and(|(assigned, unit)| assigned.unit.intent.state < unit.intent.state)
    }

    /// What is known of the unit's past runs, with what machines have just reported.
    pub fn history(&self, unit: &UnitSpec) -> History {
        let stored = || Some(self.placements.get(&unit.name)?.history);
        let fresh = History { has_never_run: unit.is_stateful(), ..History::default() };
        self.histories.get(&unit.name).copied().or_else(stored).unwrap_or(fresh)
    }

    /// Whether the unit may have written data on its machine, which a move would leave behind.
    pub fn has_data(&self, unit: &UnitSpec) -> bool {
        unit.is_stateful() && !self.history(unit).has_never_run
    }

    /// Whether the unit leaves its machine only when an operator moves it.
    pub fn is_bound(&self, unit: &UnitSpec) -> bool {
        unit.waits_for_its_machine() || self.has_data(unit)
    }

    /// A unit's claim, as far as the engine knows. It assigned each where there was room.
    pub fn room(&self, machine: &MachineId, spec: &UnitSpec) -> Room {
        let is_installed =
            || self.reserving_globals.get(&spec.name).is_some_and(|on| on.contains(machine));
        if !spec.placement.global || is_installed() { Room::Held } else { Room::Asked }
    }

    /// What the engine expects of a machine's agent.
    pub fn admission<'a>(
        &'a self,
        machine: &Machine,
        assigned: impl IntoIterator<Item = &'a Assignment>,
    ) -> Admission<'a> {
        admit(machine, assigned, self.globals_on(&machine.id), |spec| self.room(&machine.id, spec))
    }

    /// Each global's fate on the machine, beside these regular units.
    pub fn fates_of_globals<'a>(
        &'a self,
        machine: &Machine,
        regular: &Occupancy<'a>,
    ) -> Vec<(&'a Unit, Result<(), Obstacle>)> {
        regular.admit_globals(machine, self.globals_on(&machine.id), |unit| {
            self.room(&machine.id, unit)
        })
    }

    /// Those that are being drained, or that a step has yet to leave or reach.
    pub fn machines_in_operations(&self) -> BTreeSet<&MachineId> {
        let mut concerned = BTreeSet::new();
        for (operation, steps) in self.operations.values() {
            let open = steps.values().filter(|step| !step.stage.is_final());
            concerned.extend(open.flat_map(|step| step.to.iter().chain([&step.from])));
            if let Request::Drain { machines, .. } = &operation.request {
                concerned.extend(machines);
            }
        }
        concerned
    }

    /// The cluster as it is once the operation's write is stored.
    pub fn advanced(mut self, id: OperationId, advance: &OperationUpdate) -> Self {
        match advance {
            OperationUpdate::Step(index, step) => {
                self.overdue.remove(&(id, *index));
                self.operations
                    .entry(id)
                    .and_modify(|(_, steps)| _ = steps.insert(*index, step.clone()));
            }
            OperationUpdate::Drained(machine) => {
                self.machines
                    .entry(machine.clone())
                    .and_modify(|m| m.availability = Availability::Drained);
            }
            OperationUpdate::End(_) => drop(self.operations.remove(&id)),
        }
        self
    }

    /// The cluster as it is once the updates are stored.
    pub fn updated<'a>(mut self, updates: impl IntoIterator<Item = &'a UnitUpdate>) -> Self {
        let stored = self.assignments.values().flat_map(BTreeMap::values);
        let now = stored.map(|assignment| assignment.since + 1).max().unwrap_or_default();
        for update @ UnitUpdate { name, placement, assign, withdraw } in updates {
            match placement {
                Some(placement) => self.placements.insert(name.clone(), placement.clone()),
                None => self.placements.remove(name),
            };
            let mut assignments = self.assignments.remove(name).unwrap_or_default();
            assignments.retain(|machine, _| !withdraw.contains(machine));
            for (machine, unit) in assign {
                let since = assignments.get(machine).map_or(now, |earlier| earlier.since);
                let assignment =
                    Assignment { unit: unit.clone(), since, history: update.history() };
                assignments.insert(machine.clone(), assignment);
            }
            if !assignments.is_empty() {
                self.assignments.insert(name.clone(), assignments);
            }
        }
        self
    }
}
