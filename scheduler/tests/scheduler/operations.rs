//! Runs operations through the planner, with agents that answer one tick later.

use std::collections::BTreeMap;

use fleet_model::{
    Availability, Destination, Nonce, Operation, OperationId, OperationUpdate, Outcome, Pace,
    Phase, Request, Snapshot, Steps, UnitStatus,
};
use fleet_scheduler::{Plan, Proposal, plan, propose};

use crate::world::{World, id, name, short, status};

pub fn drain(machines: &str, force: bool) -> Request {
    Request::Drain { machines: machines.split(' ').map(id).collect(), force }
}

/// `to` is a machine, `key=value`, or empty for anywhere else.
pub fn relocate(units: &str, to: &str) -> Request {
    let to = match to.split_once('=') {
        Some((key, value)) => Destination::Metadata { key: key.into(), value: value.into() },
        None if to.is_empty() => Destination::Elsewhere,
        None => Destination::Machine(id(to)),
    };
    Request::Move {
        units: units.split(' ').map(name).collect(),
        to,
        exclude: [].into(),
        leave_data: false,
    }
}

pub const REBALANCE: Request = Request::Rebalance { max_moves: None, fenced: false };

pub struct Running<'a> {
    pub world: &'a mut World,
    pub id: OperationId,
    pub proposal: Proposal,
    /// What agents report in place of `Running`, by unit and machine.
    pub troubles: BTreeMap<(String, String), Phase>,
    pub steps: Steps,
    pub outcome: Option<Outcome>,
}

impl World {
    pub fn snapshot(&self) -> Snapshot {
        Snapshot::parse(&Snapshot::of(&self.cluster, &[]).unwrap().to_json()).unwrap()
    }

    /// Does what the API does with a request.
    pub fn ask(&mut self, request: Request, in_flight: u32) -> Running<'_> {
        let proposal = propose(self.snapshot().cluster, &request).unwrap();
        if let Request::Drain { machines, .. } = &request {
            for machine in machines {
                let availability =
                    &mut self.cluster.machines.get_mut(machine).unwrap().availability;
                *availability = Availability::Cordoned.max(*availability);
            }
        }
        let id = OperationId(self.cluster.operations.len() as u64 + 1);
        let steps: Steps = (0..).zip(proposal.queue()).collect();
        let pace = Pace { max_in_flight: in_flight.try_into().unwrap(), ..Pace::default() };
        let planned = steps.len() as u32;
        let operation = Operation {
            request,
            pace,
            nonce: Nonce(0),
            created: 0,
            planned,
            cancelled: false,
            outcome: None,
        };
        self.cluster.operations.insert(id, (operation, steps.clone()));
        let mut running =
            Running { world: self, id, proposal, troubles: BTreeMap::new(), steps, outcome: None };
        running.answer();
        running
    }
}

impl Running<'_> {
    pub fn trouble(&mut self, unit: &str, machine: &str, phase: Phase) -> &mut Self {
        self.troubles.insert((unit.into(), machine.into()), phase);
        self.answer()
    }

    /// Every agent catches up. A unit takes one answer to stop.
    pub fn answer(&mut self) -> &mut Self {
        let cluster = &self.world.cluster;
        let mut all = BTreeMap::new();
        for (id, machine) in &cluster.machines {
            let earlier = cluster.reports.get(id).into_iter().flatten();
            let stopping = earlier.filter(|(_, status)| status.phase != Phase::Stopping).map(
                |(unit, status)| {
                    (
                        unit.clone(),
                        UnitStatus {
                            phase: Phase::Stopping,
                            request: Nonce::NONE,
                            ..status.clone()
                        },
                    )
                },
            );
            let mut reports: BTreeMap<_, _> = stopping.collect();
            let fates = cluster
                .admission(machine, cluster.assignments.values().filter_map(|on| on.get(id)));
            for (name, (unit, _)) in fates.into_iter().filter(|(_, (_, verdict))| verdict.is_ok()) {
                let trouble = self.troubles.get(&(short(name).into(), id.to_string()));
                reports.insert(name.clone(), status(unit, *trouble.unwrap_or(&Phase::Running)));
            }
            all.insert(id.clone(), reports);
        }
        let is_vacant =
            |id| cluster.machines[id].availability == Availability::Drained && all[id].is_empty();
        self.world.cluster.vacant =
            cluster.machines.keys().filter(|id| is_vacant(*id)).cloned().collect();
        self.world.cluster.reports = all;
        self
    }

    pub fn store(&mut self, plan: &Plan) -> &mut Self {
        for (_, advance, _) in plan.advances.iter().filter(|(id, ..)| *id == self.id) {
            match advance {
                OperationUpdate::Step(index, step) => drop(self.steps.insert(*index, step.clone())),
                OperationUpdate::End(outcome) => self.outcome = Some(outcome.clone()),
                OperationUpdate::Drained(_) => {}
            }
        }
        self.world.store(plan);
        self
    }

    /// One pass of the leader's, with no answer yet.
    pub fn pass(&mut self) -> &mut Self {
        let plan = self.world.plan();
        self.store(&plan)
    }

    pub fn tick(&mut self) -> &mut Self {
        self.pass().answer()
    }

    /// Ticks until nothing changes.
    #[track_caller]
    pub fn run(&mut self) -> &mut Self {
        for _ in 0..200 {
            let before = self.world.cluster.clone();
            if self.tick().world.cluster == before {
                return self;
            }
        }
        panic!("it never comes to rest: {:?}", [(); 2].map(|()| plan(&self.tick().world.cluster)));
    }

    pub fn time_out(&mut self) -> &mut Self {
        let in_flight = self.steps.iter().filter(|(_, step)| step.stage.is_in_flight());
        self.world.cluster.overdue = in_flight.map(|(index, _)| (self.id, *index)).collect();
        self
    }

    pub fn cancel(&mut self) -> &mut Self {
        self.world
            .cluster
            .operations
            .entry(self.id)
            .and_modify(|(operation, _)| operation.cancelled = true);
        self
    }

    #[track_caller]
    pub fn expect(&mut self, layout: &str) -> &mut Self {
        self.world.expect_now(layout);
        self
    }

    /// Runs, then checks each step in words, and last the outcome.
    #[track_caller]
    pub fn ends(&mut self, story: &[&str]) -> &mut Self {
        let outcome =
            self.run().outcome.clone().map(|outcome| OperationUpdate::End(outcome).to_string());
        assert_eq!(
            self.steps.values().map(ToString::to_string).chain(outcome).collect::<Vec<_>>(),
            story
        );
        self
    }
}
