//! All that the scheduler knows of a cluster, and the questions that it asks of that.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::assignment::{Assignment, Global};
use super::placement::{Placement, UnitUpdate};
use crate::admission::admit::{Admission, admit};
use crate::admission::obstacle::Obstacle;
use crate::admission::occupancy::{Occupancy, Room};
use crate::cluster::settled::SettledMachines;
use crate::discovery::name::ServiceOrUnit;
use crate::job::record::Job;
use crate::machine::failure_domain::FailureDomain;
use crate::machine::id::MachineId;
use crate::machine::live::Machine;
use crate::machine::records::Availability;
use crate::name::UnitName;
use crate::operation::id::OperationId;
use crate::operation::record::{Operation, OperationUpdate};
use crate::operation::request::Request;
use crate::operation::step::Steps;
use crate::unit::history::History;
use crate::unit::intent::{Intent, Nonce};
use crate::unit::record::Unit;
use crate::unit::spec::UnitSpec;
use crate::unit::status::{Refusal, UnitStatus};

/// The state of a cluster at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cluster {
    /// The machines that are alive.
    pub machines: BTreeMap<MachineId, Machine>,
    /// The machines that are gone, but not yet judged lost. Their units wait for them.
    pub awaited: BTreeSet<MachineId>,
    /// The machines that were judged lost lately. One that is only cut off still runs its units.
    pub lost: BTreeSet<MachineId>,
    /// The regular units that are loaded or launched.
    pub units: BTreeMap<UnitName, Unit>,
    /// The globals that are loaded or launched.
    pub globals: BTreeMap<UnitName, Global>,
    /// The stateful units that are inactive. They keep their placements, which say where the data
    /// is.
    pub unloaded: BTreeSet<UnitName>,
    /// The units that stacks have removed and may declare again. They keep their placements too.
    pub removed: BTreeSet<UnitName>,
    /// The versions that rollouts have given single machines in place of a global's shared one.
    pub staged: BTreeMap<MachineId, BTreeMap<UnitName, Global>>,
    /// The scheduler's last decision on each regular unit.
    pub placements: BTreeMap<UnitName, Placement>,
    /// The machines that each regular unit is assigned to. It may have several while it moves.
    /// Even a map of one has room for eleven, so without the box this would be most of a large plan's memory.
    pub assignments: BTreeMap<UnitName, BTreeMap<MachineId, Box<Assignment>>>,
    /// The units that a machine refuses now, each with the request that it was assigned under.
    pub refusals: BTreeMap<(UnitName, MachineId), (Nonce, Refusal)>,
    /// The histories that machines' reports have added to since the placement was stored.
    pub histories: BTreeMap<UnitName, History>,
    /// The records of the jobs among the units.
    pub jobs: BTreeMap<UnitName, Job>,
    /// For each unit that an operation is yet to move, something in its `WaitFor=` that is not ready.
    pub unmet_waits: BTreeMap<UnitName, ServiceOrUnit>,
    /// The statuses that matter to a plan: those of units that have several assignments, may not
    /// overlap or are in a rollout, and all those of a machine that an operation concerns.
    pub reports: BTreeMap<MachineId, BTreeMap<UnitName, UnitStatus>>,
    /// The globals that reserve resources, each with the machines that say that they have it.
    pub reserving_globals: BTreeMap<UnitName, BTreeSet<MachineId>>,
    /// The drained machines that have confirmed that they are empty.
    pub vacant: BTreeSet<MachineId>,
    /// The operations that have not ended.
    pub operations: BTreeMap<OperationId, (Operation, Steps)>,
    /// The steps that have been at one stage for longer than their operation's `ready_timeout`.
    pub overdue: BTreeSet<(OperationId, u32)>,
    /// The units that rollouts need operations to leave alone.
    pub holds: Holds,
    /// If this is set, new units must leave room for the loss of any one such failure domain.
    pub headroom: Option<FailureDomain>,
    /// The units with a record that cannot be read. They are left exactly as they are.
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
    /// These units must not begin to move.
    pub updating: BTreeSet<UnitName>,
    /// These units must not stop in order to move, as their group has no instance to spare.
    pub needed: BTreeSet<UnitName>,
}

impl Cluster {
    /// The machines that act on no assignment because they are gone, but that may still be running.
    pub fn absent_machines(&self) -> impl Iterator<Item = &MachineId> {
        self.awaited.union(&self.lost)
    }

    /// The version of a global that the machine is to have.
    pub fn global_on(&self, name: &UnitName, machine: &MachineId) -> Option<&Global> {
        let shared = self.globals.get(name)?;
        let staged = self.staged.get(machine).and_then(|staged| staged.get(name));
        Some(staged.unwrap_or(shared))
    }

    /// Every global, in the version that the machine is to have if it admits it.
    pub fn globals_on(&self, machine: &MachineId) -> impl Iterator<Item = &Global> {
        self.globals.keys().filter_map(move |name| self.global_on(name, machine))
    }

    /// All that is assigned to the machine. It goes through every unit.
    pub fn assignments_on(
        &self,
        machine: &MachineId,
    ) -> impl DoubleEndedIterator<Item = &Assignment> {
        self.assignments.values().filter_map(|by_machine| by_machine.get(machine)).map(Box::as_ref)
    }

    fn assignment(&self, name: &UnitName, machine: &MachineId) -> Option<&Assignment> {
        self.assignments.get(name)?.get(machine).map(Box::as_ref)
    }

    /// What the machine last said of the unit, whichever request that was about.
    pub fn report(&self, name: &UnitName, machine: &MachineId) -> Option<&UnitStatus> {
        self.reports.get(machine)?.get(name)
    }

    /// The machine's report, if it is about the request that the machine is assigned now.
    pub fn answer(&self, name: &UnitName, machine: &MachineId) -> Option<&UnitStatus> {
        let request = self.assignment(name, machine)?.unit.intent.request;
        self.report(name, machine).filter(|status| status.request == request)
    }

    /// Whether the machine reports that it has done all that is asked of the unit.
    pub fn is_ready(&self, name: &UnitName, machine: &MachineId) -> bool {
        let reports_ready = self.answer(name, machine).is_some_and(UnitStatus::is_ready);
        reports_ready && !self.is_held_back(name, machine)
    }

    /// Whether the unit is launched, but the machine has been told not to start it for now.
    pub fn is_held_back(&self, name: &UnitName, machine: &MachineId) -> bool {
        let Some(assignment) = self.assignment(name, machine) else { return false };
        let Some(unit) = self.units.get(name) else { return false };
        // A job is only loaded between its runs.
        assignment.unit.intent.state < unit.intent.state && !unit.spec.is_job()
    }

    /// The unit's record as a job. A unit that is none has an empty one.
    pub fn job(&self, name: &UnitName) -> &Job {
        self.jobs.get(name).unwrap_or(Job::NEW)
    }

    /// The `run` that the unit's assignments have when they are up to date.
    pub fn run_of(&self, unit: &Unit) -> Nonce {
        if unit.spec.is_job() { self.job(&unit.spec.name).nonce } else { unit.intent.run }
    }

    /// What the machine is to be told of the unit. That is the unit itself, unless it is a job.
    pub fn unit_for(&self, unit: &Unit, machine: &MachineId) -> Unit {
        let name = &unit.spec.name;
        let job = self.job(name);

        // A run keeps its version to the end. The machine hears of a new one afterwards.
        let assigned = self.assignment(name, machine).map(|assignment| &assignment.unit);
        if job.running_on() == Some(machine)
            && let Some(old) = assigned.filter(|old| old.spec.version() != unit.spec.version())
        {
            let intent = Intent { is_put_back: false, ..job.intent_on(machine, old) };
            return Unit { intent, ..old.clone() };
        }
        let intent = if unit.spec.is_job() { job.intent_on(machine, unit) } else { unit.intent };
        Unit { intent, ..unit.clone() }
    }

    /// What is known of the unit's past runs, with what machines have just reported.
    pub fn history(&self, unit: &UnitSpec) -> History {
        if let Some(reported) = self.histories.get(&unit.name) {
            return *reported;
        }
        match self.placements.get(&unit.name) {
            Some(placement) => placement.history,
            None => History { has_never_run: unit.is_stateful(), ..History::default() },
        }
    }

    /// Whether the unit may have written data on its machine, which a move would leave behind.
    pub fn has_data(&self, unit: &UnitSpec) -> bool {
        self.history(unit).has_data(unit)
    }

    /// Whether the unit leaves its machine only when an operator moves it.
    pub fn is_bound(&self, unit: &UnitSpec) -> bool {
        // The history of a unit on a settled machine has been left out.
        self.history(unit).is_bound(unit)
            || (unit.is_stateful() && self.settled.is_bound(&unit.name))
    }

    /// A unit's claim to room on the machine, as far as the scheduler knows.
    pub fn room(&self, machine: &MachineId, spec: &UnitSpec) -> Room {
        // The scheduler has assigned each regular unit only where there was room.
        if !spec.placement.global {
            return Room::Held;
        }
        match self.reserving_globals.get(&spec.name) {
            Some(installed_on) if installed_on.contains(machine) => Room::Held,
            _ => Room::Asked,
        }
    }

    /// What the scheduler expects the machine's agent to admit, given these assignments.
    pub fn admission<'a>(
        &'a self,
        machine: &Machine,
        assigned: impl IntoIterator<Item = &'a Assignment>,
    ) -> Admission<'a> {
        let room = |spec: &UnitSpec| self.room(&machine.id, spec);
        admit(machine, assigned, self.globals_on(&machine.id), room)
    }

    /// The verdict on each global on the machine, beside these regular units.
    pub fn verdicts_on_globals<'a>(
        &'a self,
        machine: &Machine,
        regular: &Occupancy<'a>,
    ) -> Vec<(&'a Unit, Result<(), Obstacle>)> {
        let room = |spec: &UnitSpec| self.room(&machine.id, spec);
        regular.admit_globals(machine, self.globals_on(&machine.id), room)
    }

    /// The machines that are being drained, or that a step has yet to leave or reach.
    pub fn machines_in_operations(&self) -> BTreeSet<&MachineId> {
        let mut concerned = BTreeSet::new();
        for (operation, steps) in self.operations.values() {
            for step in steps.values().filter(|step| !step.stage.is_final()) {
                concerned.insert(&step.from);
                if let Some(destination) = &step.to {
                    concerned.insert(destination);
                }
            }
            if let Request::Drain { machines, .. } = &operation.request {
                concerned.extend(machines);
            }
        }
        concerned
    }

    /// Takes out all that is known of a regular unit.
    pub fn forget(&mut self, name: &UnitName) {
        self.units.remove(name);
        self.unloaded.remove(name);
        self.placements.remove(name);
        self.assignments.remove(name);
        self.histories.remove(name);
        self.jobs.remove(name);

        let first_key = (name.clone(), MachineId::lowest());
        let keys = self.refusals.range(first_key..).map(|(key, _)| key);
        let of_unit: Vec<_> = keys.take_while(|(unit, _)| unit == name).cloned().collect();
        for key in of_unit {
            self.refusals.remove(&key);
        }
    }

    /// The cluster as it is once the operation's write is stored.
    pub fn advanced(mut self, id: OperationId, update: &OperationUpdate) -> Self {
        match update {
            OperationUpdate::Step(index, step) => {
                self.overdue.remove(&(id, *index));
                if let Some((_, steps)) = self.operations.get_mut(&id) {
                    steps.insert(*index, step.clone());
                }
            }
            OperationUpdate::Drained(machine) => {
                if let Some(machine) = self.machines.get_mut(machine) {
                    machine.availability = Availability::Drained;
                }
            }
            OperationUpdate::End(_) => {
                self.operations.remove(&id);
            }
        }
        self
    }

    /// The cluster as it is once the updates are stored.
    pub fn updated<'a>(mut self, updates: impl IntoIterator<Item = &'a UnitUpdate>) -> Self {
        // The new assignments are all made at one time, which is later than any that is stored.
        let stored = self.assignments.values().flat_map(BTreeMap::values);
        let now = stored.map(|assignment| assignment.since + 1).max().unwrap_or_default();
        for update in updates {
            self.apply(update, now);
        }
        self
    }

    fn apply(&mut self, update: &UnitUpdate, now: i64) {
        let name = &update.name;
        match &update.placement {
            Some(placement) => self.placements.insert(name.clone(), placement.clone()),
            None => self.placements.remove(name),
        };
        let mut assignments = self.assignments.remove(name).unwrap_or_default();
        assignments.retain(|machine, _| !update.withdraw.contains(machine));
        for (machine, unit) in &update.assign {
            // An assignment that is replaced keeps its age.
            let since = assignments.get(machine).map_or(now, |earlier| earlier.since);
            let assignment = Assignment { unit: unit.clone(), since, history: update.history() };
            assignments.insert(machine.clone(), Box::new(assignment));
        }
        if !assignments.is_empty() {
            self.assignments.insert(name.clone(), assignments);
        }
    }
}
