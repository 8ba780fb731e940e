//! The real planner, with stand-ins for the API and for the agents.
//!
//! The leader and the agents take turns when a test says so. That lets a test stop at any moment of
//! an operation, and let anything happen there.

use std::collections::BTreeMap;

use fleet_model::{
    Availability, Machine, MachineId, Nonce, Operation, OperationId, OperationProgress,
    OperationUpdate, Outcome, Pace, Phase, Request, Steps, Unit, UnitName, UnitStatus,
};
use fleet_scheduler::{InvalidRequest, Plan, Proposal, propose};

use crate::world::{World, id, name, status};

/// A simulation that is still changing after this many ticks is taken to go round in circles.
const MAX_TICKS: usize = 200;

/// A world whose agents report, and in which operations can run.
#[derive(Default)]
pub struct Simulation {
    pub world: World,
    /// The latest operation. The two fields below are its own, and outlast its record.
    pub operation: Option<OperationId>,
    pub steps: Steps,
    pub outcome: Option<Outcome>,
    /// What agents report in place of `Running`.
    phases: BTreeMap<(UnitName, MachineId), Phase>,
}

impl Simulation {
    pub fn new(world: World) -> Self {
        Self { world, ..Self::default() }
    }

    /// Does what the API does with a request: it proposes, cordons, and stores the operation.
    pub fn submit(
        &mut self,
        request: Request,
        max_in_flight: u32,
    ) -> Result<Proposal, InvalidRequest> {
        let proposal = propose(self.world.snapshot().cluster, &request)?;
        let cluster = &mut self.world.cluster;
        if let Request::Drain { machines, .. } = &request {
            for machine in machines {
                let machine = cluster.machines.get_mut(machine).unwrap();
                machine.availability = machine.availability.max(Availability::Cordoned);
            }
        }
        let id = OperationId(cluster.operations.len() as u64 + 1);
        let steps: Steps = (0..).zip(proposal.queue()).collect();
        let operation = Operation {
            request,
            pace: Pace { max_in_flight: max_in_flight.try_into().unwrap(), ..Pace::default() },
            nonce: Nonce(0),
            created: 0,
            planned: steps.len() as u32,
            cancelled: false,
            outcome: None,
        };
        cluster.operations.insert(id, (operation, steps.clone()));
        self.operation = Some(id);
        self.steps = steps;
        self.outcome = None;
        self.report();
        Ok(proposal)
    }

    /// Cancels the latest operation, unless it has ended.
    pub fn cancel(&mut self) {
        let id = self.operation.expect("no operation has been submitted");
        if let Some((operation, _)) = self.world.cluster.operations.get_mut(&id) {
            operation.cancelled = true;
        }
    }

    /// Lets `ready_timeout` pass for the latest operation's steps in flight.
    pub fn time_out(&mut self) {
        let id = self.operation.expect("no operation has been submitted");
        let in_flight = self.steps.iter().filter(|(_, step)| step.stage.is_in_flight());
        self.world.cluster.overdue = in_flight.map(|(index, _)| (id, *index)).collect();
    }

    /// Sets what the machine's agent reports from now on, whenever it has the unit.
    pub fn set_phase(&mut self, unit: &str, machine: &str, phase: Phase) {
        self.phases.insert((name(unit), id(machine)), phase);
    }

    /// Lets every agent catch up with its assignments.
    pub fn report(&mut self) {
        let machines = self.world.cluster.machines.values();
        let reports: BTreeMap<_, _> =
            machines.map(|machine| (machine.id.clone(), self.reports_of(machine))).collect();

        let cluster = &mut self.world.cluster;
        cluster.vacant.clear();
        for (machine, statuses) in &reports {
            let is_drained = cluster.machines[machine].availability == Availability::Drained;
            if is_drained && statuses.is_empty() {
                cluster.vacant.insert(machine.clone());
            }
            for (unit, status) in statuses {
                if let Some(refusal) = status.refusal() {
                    let key = (unit.clone(), machine.clone());
                    cluster.refusals.insert(key, (status.request, refusal));
                }
            }
        }
        cluster.reports = reports;
    }

    /// One agent's next reports. A unit that it has lost is reported once as stopping, and then no more.
    fn reports_of(&self, machine: &Machine) -> BTreeMap<UnitName, UnitStatus> {
        let cluster = &self.world.cluster;
        let mut reports = BTreeMap::new();
        for (name, earlier) in cluster.reports.get(&machine.id).into_iter().flatten() {
            if earlier.phase != Phase::Stopping {
                let stopping =
                    UnitStatus { phase: Phase::Stopping, request: Nonce::NONE, ..earlier.clone() };
                reports.insert(name.clone(), stopping);
            }
        }
        let assigned = cluster.assignments_on(&machine.id);
        for (name, (unit, verdict)) in cluster.admission(machine, assigned) {
            if verdict.is_ok() {
                reports.insert(name.clone(), self.status_of(unit, &machine.id));
            }
        }
        reports
    }

    fn status_of(&self, unit: &Unit, machine: &MachineId) -> UnitStatus {
        let phase = self.phases.get(&(unit.spec.name.clone(), machine.clone()));
        match phase.copied().unwrap_or(Phase::Running) {
            refused @ Phase::Refused(_) => UnitStatus { installed: None, ..status(unit, refused) },
            phase => status(unit, phase),
        }
    }

    /// Stores a plan, and notes what it does to the latest operation.
    pub fn store(&mut self, plan: &Plan) {
        for OperationProgress { id, update, .. } in &plan.operations {
            if Some(*id) != self.operation {
                continue;
            }
            match update {
                OperationUpdate::Step(index, step) => {
                    self.steps.insert(*index, step.clone());
                }
                OperationUpdate::End(outcome) => self.outcome = Some(outcome.clone()),
                OperationUpdate::Drained(_) => {}
            }
        }
        self.world.store(plan);
    }

    /// One pass of the leader's, which no agent has answered yet.
    pub fn pass(&mut self) {
        let plan = self.world.plan();
        self.store(&plan);
    }

    /// Lets the leader and the agents take turns until nothing changes.
    #[track_caller]
    pub fn run(&mut self) {
        self.run_with(Self::pass);
    }

    /// Like [`Simulation::run`], with `pass` as the leader's turn.
    #[track_caller]
    pub fn run_with(&mut self, mut pass: impl FnMut(&mut Self)) {
        for _ in 0..MAX_TICKS {
            let before = self.world.cluster.clone();
            pass(self);
            self.report();
            if self.world.cluster == before {
                return;
            }
        }
        panic!("it never comes to rest; the next plan is {:?}", self.world.plan());
    }

    /// The latest operation's steps in words, and then its outcome if it has one.
    pub fn describe_operation(&self) -> Vec<String> {
        let mut lines: Vec<_> = self.steps.values().map(ToString::to_string).collect();
        if let Some(outcome) = &self.outcome {
            lines.push(OperationUpdate::End(outcome.clone()).to_string());
        }
        lines
    }
}
