//! The last stage of a plan: the writes that take the stored cluster to the planned one.
//!
//! A unit has two kinds of record. Its *placement* says where it is and why, and is for operators and
//! for later plans. An *assignment* is the order to one machine's agent. A unit whose records are
//! right already gets no write.

use std::collections::{BTreeMap, BTreeSet};

use fleet_model::{
    Assignment, DesiredState, History, Intent, Location, MachineId, OperationId, OperationProgress,
    OperationUpdate, Placement, RefusalKind, Unit, UnitName, UnitSpec, UnitUpdate, WaitReason,
};

use super::group::split_into_groups;
use super::plan::Plan;
use super::state::{PlanState, UnitCopy};
use super::surge::{KeptCopies, incoming_copies, kept_copies, units_awaiting_departures};
use super::wait_reasons::{Wait, wait_reasons};

/// Compares the finished state with the stored cluster. `progress` is what operations have done.
pub(super) fn to_plan(state: &PlanState, progress: Vec<(OperationId, OperationUpdate)>) -> Plan {
    let mut waits = wait_reasons(state);
    let differ = Differ::new(state);
    let mut updates = BTreeMap::new();
    let mut updated_units = Vec::new();
    for (name, unit) in &state.cluster.units {
        if state.frozen.contains(name) {
            continue;
        }
        if let Some(update) = differ.update(unit, waits.remove(name)) {
            updates.insert(name, update);
            updated_units.push(&*unit.spec);
        }
    }

    // A step in flight is stored together with its units' updates. If only one of the two were
    // stored, the next plan would find a step without its copies, or copies without their step.
    let mut operations = Vec::with_capacity(progress.len());
    for (id, operation_update) in progress {
        let unit_updates = match &operation_update {
            OperationUpdate::Step(_, step) if step.stage.is_in_flight() => {
                step.units.iter().filter_map(|name| updates.remove(name)).collect()
            }
            _ => Vec::new(),
        };
        operations.push(OperationProgress { id, update: operation_update, units: unit_updates });
    }
    updated_units.retain(|unit| updates.contains_key(&unit.name));

    // Withdrawals come first, so that a plan stored in several parts frees room before it uses it.
    let mut groups: Vec<_> = cleanups(state).map(|update| vec![update]).collect();
    for group in split_into_groups(&updated_units) {
        groups.push(group.iter().filter_map(|unit| updates.remove(&unit.name)).collect());
    }
    Plan { groups, operations }
}

/// The updates for units that have records, but are no longer loaded as regular units.
fn cleanups(state: &PlanState) -> impl Iterator<Item = UnitUpdate> {
    let cluster = state.cluster;
    let is_gone =
        |name: &&UnitName| !cluster.units.contains_key(name) && !state.frozen.contains(name);
    let recorded = cluster.placements.keys().chain(cluster.assignments.keys());
    let gone: BTreeSet<_> = recorded.filter(is_gone).collect();
    gone.into_iter().filter_map(|name| cleanup(state, name))
}

/// Withdraws all of the unit's assignments, and removes its placement unless that must be remembered.
fn cleanup(state: &PlanState, name: &UnitName) -> Option<UnitUpdate> {
    let cluster = state.cluster;
    let withdraw: Vec<_> = state.assigned_machines(name).cloned().collect();
    let stored = cluster.placements.get(name);
    let may_come_back = cluster.unloaded.contains(name) || cluster.removed.contains(name);
    let placement = if may_come_back { stored.and_then(placement_while_unloaded) } else { None };
    if placement.as_ref() == stored && withdraw.is_empty() {
        return None;
    }
    Some(UnitUpdate { name: name.clone(), placement, assign: Vec::new(), withdraw })
}

/// What is kept of a placement, if the unit has data somewhere or has finished its work.
fn placement_while_unloaded(stored: &Placement) -> Option<Placement> {
    let reason = if let Some(machine) = &stored.tied_to
        && !stored.history.has_never_run
    {
        format!("it is not loaded, and its data is on machine {}", machine.short())
    } else if stored.history.finished.is_some() {
        "it is not loaded, and has finished".into()
    } else {
        return None;
    };
    Some(Placement {
        location: Location::Nowhere(WaitReason::Unloaded),
        reason,
        refused_by: BTreeMap::new(),
        ..stored.clone()
    })
}

/// Works out the updates of loaded units. It holds what is computed once for all of them.
struct Differ<'s, 'a> {
    state: &'s PlanState<'a>,
    kept_copies: KeptCopies<'a>,
    incoming_copies: BTreeSet<UnitCopy<'a>>,
    awaiting_departures: BTreeSet<&'a UnitName>,
}

impl<'s, 'a> Differ<'s, 'a> {
    fn new(state: &'s PlanState<'a>) -> Self {
        let kept_copies = kept_copies(state);
        let awaiting_departures = units_awaiting_departures(state, &kept_copies);
        let incoming_copies = incoming_copies(state)
            .into_iter()
            .map(|copy| UnitCopy { name: &copy.unit.name, machine: copy.machine })
            .collect();
        Self { state, kept_copies, incoming_copies, awaiting_departures }
    }

    /// The unit's update, or `None` if its records are right. `wait` is given if it is unplaced.
    fn update(&self, unit: &Unit, wait: Option<Wait>) -> Option<UnitUpdate> {
        let name = &unit.spec.name;
        let diff = UnitDiff {
            differ: self,
            state: self.state,
            unit,
            name,
            placed_on: self.state.placed_on(name),
            stored: self.state.cluster.placements.get(name),
            assignments: self.state.cluster.assignments.get(name),
            kept_copies: self.kept_copies.get(name).map_or(&[], Vec::as_slice),
        };
        let placement = diff.placement(wait)?;
        let mut writes = AssignmentWrites::default();
        diff.assign_primary(placement.history, &mut writes);
        diff.assign_surge_copies(&mut writes);
        diff.retire_other_assignments(&placement.location, &mut writes);

        let AssignmentWrites { assign, withdraw } = writes;
        if diff.stored == Some(&placement) && assign.is_empty() && withdraw.is_empty() {
            return None;
        }
        Some(UnitUpdate { name: name.clone(), placement: Some(placement), assign, withdraw })
    }
}

/// The changes to one unit's assignments.
#[derive(Default)]
struct AssignmentWrites {
    assign: Vec<(MachineId, Unit)>,
    withdraw: Vec<MachineId>,
}

/// One unit, as it is stored and as it is planned.
struct UnitDiff<'d> {
    differ: &'d Differ<'d, 'd>,
    state: &'d PlanState<'d>,
    unit: &'d Unit,
    name: &'d UnitName,
    placed_on: Option<&'d MachineId>,
    stored: Option<&'d Placement>,
    assignments: Option<&'d BTreeMap<MachineId, Box<Assignment>>>,
    kept_copies: &'d [&'d MachineId],
}

impl UnitDiff<'_> {
    /// The placement that the unit should have.
    fn placement(&self, wait: Option<Wait>) -> Option<Placement> {
        let (location, reason) = match wait {
            Some(wait) => (Location::Nowhere(wait.kind), wait.reason),
            None => (Location::On(self.placed_on?.clone()), self.reason_for_machine().to_owned()),
        };
        let refusals = self.state.refusals(self.name).into_iter();
        let refused_by: BTreeMap<_, _> =
            refusals.map(|(machine, why)| (machine.clone(), why.clone())).collect();

        // A report can come too late, as the machine may be lost first. So a unit counts as having
        // run from the moment when its machine may start it.
        let mut history = self.state.cluster.history(&self.unit.spec);
        let is_first_run = history.has_never_run && self.may_be_started();
        if is_first_run {
            history.has_never_run = false;
        }
        let failed_on = refused_by.iter().filter(|(machine, refusal)| {
            refusal.kind == RefusalKind::KeepsFailing && Some(*machine) != self.placed_on
        });
        history.failed_machines = failed_on.count().try_into().unwrap_or(u8::MAX);

        // `is_bound` goes by the stored history, so it does not know of that first run yet.
        let spec = &self.unit.spec;
        let is_bound = self.state.cluster.is_bound(spec) || (is_first_run && spec.is_stateful());
        let tied_to = match self.placed_on {
            Some(machine) if is_bound => Some(machine.clone()),
            _ => self.state.bound_machine(spec).cloned(),
        };
        let request = self.unit.intent.request;
        Some(Placement { request, location, reason, tied_to, refused_by, history })
    }

    /// Why a placed unit is on its machine.
    fn reason_for_machine(&self) -> &str {
        if let Some(stored) = self.stored
            && stored.machine() == self.placed_on
        {
            return &stored.reason;
        }
        if let Some(reason) = self.state.reasons.get(self.name) {
            return reason;
        }
        // No stage chose the machine, so the unit was kept there for an assignment that it had.
        if self.stored.is_some_and(|stored| stored.machine().is_some()) {
            "its machine was lost, and it had a copy here"
        } else {
            "its machine came back"
        }
    }

    /// Whether the unit is placed, and is launched or pulled in by a launched unit on its machine.
    fn may_be_started(&self) -> bool {
        let Some(machine) = self.placed_on else { return false };
        let is_launched = |other: &UnitSpec| {
            let unit = self.state.cluster.units.get(&other.name);
            // `fleetctl run` starts a job that is only loaded.
            other.is_job() || unit.is_some_and(|unit| unit.intent.state == DesiredState::Launched)
        };
        self.state.units_on(machine).iter().any(|other| {
            let pulls_it_in = || other.pulls_in().iter().any(|it| it.is_same_in_systemd(self.name));
            is_launched(other) && (other.name == *self.name || pulls_it_in())
        })
    }

    fn assignment_on(&self, machine: &MachineId) -> Option<&Assignment> {
        self.assignments?.get(machine).map(Box::as_ref)
    }

    fn unit_for(&self, machine: &MachineId) -> Unit {
        self.state.cluster.unit_for(self.unit, machine)
    }

    fn is_incoming(&self, machine: &MachineId) -> bool {
        self.differ.incoming_copies.contains(&UnitCopy { name: self.name, machine })
    }

    /// Writes the assignment on the machine that the unit is placed on, unless it is up to date.
    fn assign_primary(&self, history: History, writes: &mut AssignmentWrites) {
        let Some(machine) = self.placed_on else { return };
        let stored = self.assignment_on(machine);
        let unit = self.unit_for(machine);
        let intent = self.primary_intent(unit.intent, machine, stored);
        if stored.is_none_or(|stored| stored.unit.intent != intent || stored.history != history) {
            writes.assign.push((machine.clone(), Unit { intent, ..unit }));
        }
    }

    /// What the unit's own machine is told. That is the unit's intent, unless it must be held back.
    fn primary_intent(
        &self,
        intent: Intent,
        machine: &MachineId,
        stored: Option<&Assignment>,
    ) -> Intent {
        let paused = &self.state.paused_triggers;
        if !paused.is_empty() && paused.contains(&(self.name.clone(), machine.clone())) {
            return intent.paused();
        }
        // A copy that may have started is left running, as when a lost machine returns with the old one.
        let may_have_started =
            stored.is_some_and(|stored| stored.unit.intent.state == DesiredState::Launched);
        if self.differ.awaiting_departures.contains(self.name) && !may_have_started {
            return intent.superseded();
        }
        intent
    }

    /// Writes the assignments of surge copies that are new, or incoming and not yet told to start.
    fn assign_surge_copies(&self, writes: &mut AssignmentWrites) {
        for &machine in self.kept_copies {
            let mut unit = self.unit_for(machine);
            if self.state.preparing.contains(self.name) {
                unit.intent = unit.intent.superseded();
            }
            let needs_write = self.assignment_on(machine).is_none_or(|stored| {
                self.is_incoming(machine) && stored.unit.intent.state < unit.intent.state
            });
            if needs_write {
                writes.assign.push((machine.clone(), unit));
            }
        }
    }

    /// Deals with the assignments that are neither the unit's own nor an incoming copy's.
    ///
    /// Most are withdrawn. One that is kept is superseded as soon as the unit has moved on, so that
    /// its machine may leave the copy running but never starts it again.
    fn retire_other_assignments(&self, location: &Location, writes: &mut AssignmentWrites) {
        for (machine, assignment) in self.assignments.into_iter().flatten() {
            let is_kept = self.kept_copies.contains(&machine);
            if Some(machine) == self.placed_on || (is_kept && self.is_incoming(machine)) {
                continue;
            }
            let assigned = &assignment.unit;
            // With nowhere else to go, a unit stays assigned to its lost machine, which may still be
            // running it and may come back.
            let awaits_return = *location == Location::Nowhere(WaitReason::Displaced)
                && !self.state.is_alive(machine)
                && assigned.intent.run == self.state.cluster.run_of(self.unit);
            if !awaits_return && !is_kept {
                writes.withdraw.push(machine.clone());
                continue;
            }
            let intent = assigned.intent.superseded();
            if self.has_moved_on() && intent != assigned.intent {
                writes.assign.push((machine.clone(), Unit { intent, ..assigned.clone() }));
            }
        }
    }

    /// Whether the unit, or one that it follows, has a machine.
    fn has_moved_on(&self) -> bool {
        let targets = &self.unit.spec.placement.machine_of;
        self.placed_on.is_some() || targets.iter().any(|target| self.state.is_placed(target))
    }
}
