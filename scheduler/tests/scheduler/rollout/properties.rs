//! Random rollouts, judged by the processes alone.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use fleet_model::stack::{Rollout, State};
use fleet_model::{Availability, MachineId, UnitName};
use fleet_scheduler::rollout::{Control, RolloutOptions, RolloutRequest};

use super::agents::EventKind;
use super::simulation::{Accepted, HANGS_AFTER, QUIET_SECONDS, Simulation, Stored};
use super::stack_files::stack_source;
use crate::history::for_random_seeds;
use crate::world::name;

const STACK: &str = "s";
const GLOBAL: &str = "Global=true";

/// One group that runs `v1`, and its rollout to another version.
struct RandomRollout {
    simulation: Simulation,
    rng: Rng,
    /// How many instances the group has, unless it is global.
    count: usize,
    max_in_flight: usize,
    is_global: bool,
    /// The version that is being rolled out.
    version: &'static str,
}

impl RandomRollout {
    /// Deploys a healthy group, and stores a rollout that has yet to take its first step.
    fn new(mut rng: Rng) -> Self {
        let mut simulation = Simulation::new();
        for number in 1..=rng.usize(3..7) {
            simulation.world.boot(&format!("m{number} az={}", rng.char('a'..='c')));
        }
        let count = rng.usize(1..9);
        let max_in_flight = rng.usize(1..4);
        let fenced = "OnMachineLoss=fence";
        let options = rng.choice(["", fenced, fenced, GLOBAL]).unwrap();
        let is_global = options == GLOBAL;
        let canaries = rng.usize(..3);
        let version = rng.choice(["v2", "v2", "picky", "bad", "hang"]).unwrap();
        simulation.agents.broken_machines.insert(rng.choice(simulation.machines()).unwrap());

        let units = if is_global {
            "unit = 'web.service.j2'".into()
        } else {
            format!("unit = 'web@.service.j2', count = {count}")
        };
        let toml = format!(
            "name = '{STACK}'
             vars = {{ version = 'v1', options = '{options}' }}
             group = [{{ name = 'web', {units} }}]
             [update]
             zone_key = 'az'
             canaries = {canaries}
             max_in_flight = {max_in_flight}
             healthy_deadline = 60"
        );
        apply(&mut simulation, &toml, BTreeMap::new());
        simulation.run_to_rest();
        assert_eq!(simulation.stack(STACK).rollout.state, State::Done);
        simulation.agents.events.clear();
        apply(&mut simulation, &toml, [("version".into(), version.into())].into());
        Self { simulation, rng, count, max_in_flight, is_global, version }
    }

    fn rollout(&self) -> &Rollout {
        &self.simulation.stack(STACK).rollout
    }

    fn random_machine(&mut self) -> MachineId {
        self.rng.choice(self.simulation.machines()).unwrap()
    }

    /// Runs a second in which agents lag, writes are lost, and leaders and operators come and go.
    fn tick_with_faults(&mut self) {
        let Self { simulation, rng, .. } = self;
        simulation.seconds += 1;
        for _ in 0..rng.usize(..3) {
            simulation
                .leader_pass(Stored { placements: rng.u8(..8) > 0, rollouts: rng.u8(..8) > 0 });
        }
        for machine in simulation.machines() {
            if rng.u8(..3) > 0 {
                simulation.agent_step(&machine);
            }
        }
        let rollout = &simulation.stack(STACK).rollout;
        match (rng.u8(..60), rollout.state) {
            (0, _) => simulation.change_leader(),
            (1, State::Rolling) => simulation.control(STACK, Control::Pause).unwrap(),
            (0..30, State::Paused) => simulation.control(STACK, Control::Resume).unwrap(),
            // A failure that comes while an operator has paused it waits for the operator.
            (0..3, State::Stalled) if !rollout.back => {
                simulation.control(STACK, Control::Reverse).unwrap();
            }
            _ => {}
        }
    }

    /// Whether the rollout has ended, or has stalled in its rollback.
    fn is_over(&self) -> bool {
        assert!(self.simulation.seconds < HANGS_AFTER, "it hangs: {}", self.describe());
        let rollout = self.rollout();
        self.simulation.is_at_rest()
            && (rollout.back || !rollout.state.is_open())
            && rollout.state != State::Paused
    }

    /// For each instance, the versions that serve it. It has two in the middle of a move.
    fn serving_versions(&self) -> Vec<BTreeSet<&str>> {
        if self.is_global {
            let machines = self.simulation.world.cluster.machines.values();
            let in_use = machines.filter(|machine| machine.availability != Availability::Drained);
            return in_use.map(|machine| self.versions_where(|on, _| *on == machine.id)).collect();
        }
        let instances = (1..=self.count).map(|number| name(&format!("web@{number}")));
        instances.map(|instance| self.versions_where(|_, unit| *unit == instance)).collect()
    }

    fn versions_where(&self, is_counted: impl Fn(&MachineId, &UnitName) -> bool) -> BTreeSet<&str> {
        let mut versions = BTreeSet::new();
        for ((machine, unit), process) in &self.simulation.agents.processes {
            if process.is_serving() && is_counted(machine, unit) {
                versions.insert(process.version());
            }
        }
        versions
    }

    fn assert_within_window(&self) {
        let down = self.serving_versions().iter().filter(|versions| versions.is_empty()).count();
        assert!(down <= self.max_in_flight, "{down} are down: {}", self.describe());
    }

    fn assert_all_serve(&self, version: &str) {
        for versions in self.serving_versions() {
            assert_eq!(versions, [version].into(), "{}", self.describe());
        }
    }

    fn describe(&self) -> String {
        format!(
            "{:?}\n{:?}\n{:#?}",
            self.simulation.agents.events,
            self.simulation.world.cluster.operations,
            self.simulation.stack(STACK)
        )
    }
}

fn apply(simulation: &mut Simulation, toml: &str, overrides: BTreeMap<String, String>) {
    let request = RolloutRequest::Apply(stack_source("s.toml", toml, overrides));
    assert_eq!(simulation.request(&request, &RolloutOptions::default()), Ok(Accepted::Begun));
}

#[test]
fn each_instance_is_updated_once_in_zone_order_or_all_are_put_back() {
    for_random_seeds(|rng| {
        let mut case = RandomRollout::new(rng);
        while !case.is_over() {
            case.tick_with_faults();
            case.assert_within_window();
        }

        let new_start = EventKind::Started(case.version.into());
        let events = case.simulation.agents.events.iter();
        let starts: Vec<_> = events.filter(|event| event.kind == new_start).collect();
        let machines = &case.simulation.world.cluster.machines;
        let zones = starts.iter().map(|start| &machines[&start.machine].metadata["az"]);
        assert!(zones.is_sorted(), "{starts:?}");
        let distinct: BTreeSet<_> = starts.iter().collect();
        assert_eq!(distinct.len(), starts.len(), "{starts:?}");

        match case.rollout().state {
            State::Done => case.assert_all_serve(case.version),
            State::RolledBack if case.version != "v2" => case.assert_all_serve("v1"),
            _ => panic!("{}", case.describe()),
        }
    });
}

#[test]
fn no_more_than_the_window_is_down_during_a_drain() {
    for_random_seeds(|rng| {
        let mut case = RandomRollout::new(rng);
        // A version that fails only where a drain sends it is down by no fault of the window's.
        case.simulation.agents.broken_machines.clear();
        let seconds_before_drain = case.rng.u8(..30);
        let machine = case.random_machine();
        for _ in 0..seconds_before_drain {
            case.tick_with_faults();
            case.assert_within_window();
        }
        case.simulation.drain(machine.as_str());
        while !case.is_over() {
            case.tick_with_faults();
            case.assert_within_window();
        }

        let can_succeed = ["v2", "picky"].contains(&case.version);
        if can_succeed {
            assert_eq!(case.rollout().state, State::Done, "{}", case.describe());
            assert!(case.rollout().problems.is_empty(), "{}", case.describe());
        }
        case.simulation.run_for(QUIET_SECONDS);
        case.assert_all_serve(if can_succeed { case.version } else { "v1" });
    });
}

#[test]
fn a_rollout_ends_whatever_machine_is_lost_and_is_done_only_if_all_is_updated() {
    for_random_seeds(|rng| {
        let mut case = RandomRollout::new(rng);
        for _ in 0..case.rng.u8(..30) {
            case.tick_with_faults();
        }
        if case.is_over() {
            return;
        }
        let machine = case.random_machine();
        case.simulation.lose(machine.as_str());
        while !case.is_over() {
            case.tick_with_faults();
        }
        if case.rollout().state == State::Done {
            case.assert_all_serve(case.version);
        }
    });
}
