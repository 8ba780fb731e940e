//! One operation during one plan, and the actions that its stages share.

use std::collections::{BTreeMap, BTreeSet};

use fleet_model::{
    Availability, MachineId, Operation, OperationId, OperationUpdate, Request, Stage, Step,
    UnitName, UnitSpec,
};

use super::stop::{stops_if_it_cannot_move, try_evict};
use crate::placement::group::Group;
use crate::placement::state::PlanState;

/// The steps in flight, by their operation and their index in it.
pub(super) type StepsInFlight = BTreeMap<(OperationId, u32), Step>;

/// A stored step that is in flight.
pub(super) struct StepInFlight<'a> {
    pub index: u32,
    pub step: &'a Step,
    /// The step's units that are still loaded or launched.
    pub group: Group<'a>,
    /// Whether it has been at its stage for longer than the operation's `ready_timeout`.
    pub is_overdue: bool,
}

impl StepInFlight<'_> {
    pub fn at(&self, stage: Stage, detail: impl Into<String>) -> Step {
        self.step.clone().at(stage, detail)
    }
}

/// How the copy on the new machine is doing.
pub(super) enum Readiness {
    Pending,
    Ready,
    Failed(String),
}

impl Readiness {
    pub fn failed_on(machine: &MachineId, unit: &UnitSpec, what: String) -> Self {
        Self::Failed(format!("on {}, {} {what}", machine.short(), unit.name))
    }
}

/// One operation, while one plan advances it. The other files of this module add its stages.
pub(super) struct OperationPass<'a, 's> {
    pub state: &'s mut PlanState<'a>,
    pub id: OperationId,
    pub operation: &'a Operation,
    /// The steps of all operations, as this plan has left them so far. Operations must see each
    /// other's steps, or two could move the same unit.
    pub in_flight: &'s mut StepsInFlight,
    /// What this plan has to store for the operation.
    pub updates: Vec<OperationUpdate>,
}

impl<'a> OperationPass<'a, '_> {
    /// Records a step's new stage, or a new step.
    pub fn set_step(&mut self, index: u32, step: Step) {
        if step.stage.is_in_flight() {
            self.in_flight.insert((self.id, index), step.clone());
        } else {
            self.in_flight.remove(&(self.id, index));
        }
        self.updates.push(OperationUpdate::Step(index, step));
    }

    /// The steps that this plan has changed or added.
    pub fn updated_steps(&self) -> impl Iterator<Item = &Step> {
        self.updates.iter().filter_map(|update| match update {
            OperationUpdate::Step(_, step) => Some(step),
            OperationUpdate::Drained(_) | OperationUpdate::End(_) => None,
        })
    }

    /// This operation's steps in flight.
    pub fn own_steps_in_flight(&self) -> impl Iterator<Item = &Step> {
        self.in_flight.range((self.id, 0)..=(self.id, u32::MAX)).map(|(_, step)| step)
    }

    /// Why the operator no longer wants the step, if that is so.
    pub fn why_called_off(&self, step: &Step) -> Option<&'static str> {
        let is_drain = matches!(self.operation.request, Request::Drain { .. });
        if self.operation.cancelled {
            Some("the operation was cancelled")
        } else if is_drain && self.is_open(&step.from) {
            Some("the machine was uncordoned")
        } else {
            None
        }
    }

    /// Whether the machine is alive and not cordoned.
    pub fn is_open(&self, machine: &MachineId) -> bool {
        let host = self.state.hosts.get(machine);
        host.is_some_and(|host| host.machine.availability == Availability::Open)
    }

    /// Those of the step's units that are still loaded or launched.
    pub fn members(&self, step: &Step) -> Group<'a> {
        step.units.iter().filter_map(|name| self.state.spec(name)).collect()
    }

    pub fn is_forced_drain(&self) -> bool {
        matches!(self.operation.request, Request::Drain { force: true, .. })
    }

    pub fn stops_if_it_cannot_move(&self, group: &[&UnitSpec]) -> bool {
        stops_if_it_cannot_move(self.state, &self.operation.request, group)
    }

    /// Places the group on its new machine, which withdraws its old copy.
    pub fn switch_over(&mut self, step: &Step, group: &[&'a UnitSpec], to: &'a MachineId) {
        let reason = format!("operation {} moved it from {}", self.id, step.from.short());
        self.state.move_to(to, group, &reason);
    }

    /// Ends a step whose group cannot leave, or stops the group if the request says so.
    pub fn give_up(&mut self, step: Step, group: &[&'a UnitSpec], why: String) -> Step {
        let should_stop =
            self.stops_if_it_cannot_move(group) && self.why_called_off(&step).is_none();
        if should_stop && try_evict(self.state, group) {
            let step = self.with_jobs_cut_short(Step { to: None, ..step });
            return step.at(Stage::Stopping, why);
        }
        step.at(Stage::Failed, why)
    }

    /// Notes the jobs that are still running, in a step whose old copy is being stopped now.
    pub fn with_jobs_cut_short(&self, step: Step) -> Step {
        Step { cut_short: self.running_jobs(&step.units, &step.from), ..step }
    }

    /// Those of the units that are in the middle of a run on the machine.
    pub fn running_jobs<'n>(
        &self,
        units: impl IntoIterator<Item = &'n UnitName>,
        machine: &MachineId,
    ) -> BTreeSet<UnitName> {
        let is_running = |name: &&UnitName| {
            let report = self.state.cluster.report(name, machine);
            report.is_some_and(|status| status.is_running_job)
        };
        units.into_iter().filter(is_running).cloned().collect()
    }
}
