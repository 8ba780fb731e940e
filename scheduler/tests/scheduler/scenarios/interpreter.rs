//! Carrying out a scenario's commands on the real planner, and checking every plan.

use std::collections::BTreeMap;

use fleet_model::{Availability, DesiredState, Phase, RefusalKind};
use fleet_scheduler::Plan;

use super::facts::{machine_facts, unit_facts};
use super::queries;
use super::script::Command;
use crate::checker::Facts;
use crate::operations::parse_request;
use crate::simulation::Simulation;
use crate::world::{id, name};

/// The state of one scenario.
#[derive(Default)]
pub struct Interpreter {
    simulation: Simulation,
    facts: Facts,
    /// Each machine's attributes as they were last given, for when it returns.
    attributes: BTreeMap<String, String>,
}

impl Interpreter {
    /// Carries out the command, and returns the lines that it prints.
    pub fn execute(&mut self, command: &Command) -> Vec<String> {
        let words: Vec<_> = command.line.split_whitespace().collect();
        let options = command.options();
        let takes_options = matches!(words[0], "start" | "load" | "capacity");
        assert!(takes_options || options.is_empty(), "`{}` takes no options", words[0]);

        let world = &self.simulation.world;
        match words[..] {
            ["plan" | "tick" | "run"] => self.advance(words[0]),
            ["drain" | "move" | "rebalance", ..] => self.submit(command.line),
            ["show"] => vec![world.layout()],
            ["show", "steps"] => self.simulation.describe_operation(),
            ["show", "operations"] => queries::operations(&world.cluster),
            ["show", "writes"] => queries::writes(&world.cluster),
            ["show", "copies", unit] => queries::copies(&world.cluster, unit),
            ["show", unit] => queries::placement(&world.cluster, unit),
            ["explain", unit] => queries::explanation(&world.cluster, unit),
            ["capacity", unit] => queries::capacity_for(&world.cluster, unit, &options),
            ["check", domain] => queries::losses(&world.cluster, domain),
            _ => {
                self.apply_event(&words, &options);
                Vec::new()
            }
        }
    }

    /// Carries out a command that changes the cluster, and prints nothing.
    fn apply_event(&mut self, words: &[&str], options: &str) {
        let world = &mut self.simulation.world;
        match *words {
            ["machine", ref rest @ ..] => {
                let (attributes, machines): (Vec<_>, Vec<_>) =
                    rest.iter().copied().partition(|word| word.contains('='));
                for machine in machines {
                    self.attributes.insert(machine.into(), attributes.join(" "));
                    self.boot(machine);
                }
            }
            ["return", machine] => self.boot(machine),
            ["lose", machine] => self.lose(machine),
            ["lose", machine, "--awaited"] => {
                world.cluster.awaited.insert(id(machine));
                self.lose(machine);
            }
            ["give-up", machine] => {
                assert!(world.cluster.awaited.remove(&id(machine)), "{machine} is not awaited");
            }
            ["cordon", machine] => {
                world.set_availability(machine, Availability::Cordoned);
            }
            ["uncordon", machine] => {
                world.set_availability(machine, Availability::Open);
            }
            ["headroom", "off"] => world.cluster.headroom = None,
            ["headroom", domain] => world.cluster.headroom = Some(domain.parse().unwrap()),

            ["start", ref units @ ..] => self.add_units(units, options, DesiredState::Launched),
            ["load", ref units @ ..] => self.add_units(units, options, DesiredState::Loaded),
            ["destroy", unit] => {
                world.destroy(unit);
                world.cluster.unloaded.remove(&name(unit));
                self.facts.remove(unit);
            }
            ["unload", unit] => {
                world.destroy(unit);
                world.cluster.unloaded.insert(name(unit));
                self.facts.remove(unit);
            }
            // The checker keeps the unit's facts, because it goes on running.
            ["corrupt", unit] => {
                world.destroy(unit);
                world.cluster.unreadable.insert(name(unit));
            }

            ["report"] => self.simulation.report(),
            ["report", unit, "on", machine, phase] => self.report(unit, machine, phase),
            ["cancel"] => self.simulation.cancel(),
            ["time-out"] => self.simulation.time_out(),
            _ => panic!("`{}` is not a command; see tests/scenarios/README.md", words.join(" ")),
        }
    }

    fn boot(&mut self, machine: &str) {
        let attributes = &self.attributes[machine];
        self.simulation.world.boot(&format!("{machine} {attributes}"));
        self.simulation.world.cluster.awaited.remove(&id(machine));
        let attributes: Vec<_> = attributes.split_whitespace().collect();
        self.facts.machines.insert(machine.into(), machine_facts(&attributes));
    }

    fn lose(&mut self, machine: &str) {
        assert!(self.facts.machines.remove(machine).is_some(), "{machine} is not alive");
        self.simulation.world.lose(machine);
    }

    fn add_units(&mut self, units: &[&str], options: &str, state: DesiredState) {
        for unit in units {
            self.simulation.world.submit(unit, options, state);
            self.simulation.world.cluster.unloaded.remove(&name(unit));
            self.facts.start(unit, unit_facts(unit, options));
        }
    }

    /// Sets what one agent, or with `*` every agent, says of the unit. Then they all report.
    fn report(&mut self, unit: &str, machine: &str, phase: &str) {
        let phase = match phase {
            "preparing" => Phase::Preparing,
            "starting" => Phase::Starting,
            "running" => Phase::Running,
            "unhealthy" => Phase::Unhealthy,
            "finished" => Phase::Finished,
            "failed" => Phase::Failed,
            "refused" => Phase::Refused(RefusalKind::NotAdmitted),
            "name-taken" => Phase::Refused(RefusalKind::NameTaken),
            _ => panic!("`{phase}` is not a phase"),
        };
        let mut machines: Vec<_> = self.facts.machines.keys().collect();
        machines.retain(|alive| machine == "*" || *alive == machine);
        assert!(!machines.is_empty(), "{machine} is not alive");
        for machine in machines {
            self.simulation.set_phase(unit, machine, phase);
        }
        self.simulation.report();
    }

    /// Submits a drain, a move or a rebalance. It prints something only if that is refused.
    fn submit(&mut self, line: &str) -> Vec<String> {
        let (request, max_in_flight) = line.split_once(" --max-in-flight ").unwrap_or((line, "1"));
        match self.simulation.submit(parse_request(request), max_in_flight.parse().unwrap()) {
            Ok(_) => Vec::new(),
            Err(error) => vec![format!("error: {error}")],
        }
    }

    /// Carries out `plan`, `tick` or `run`, and prints what then runs where.
    fn advance(&mut self, command: &str) -> Vec<String> {
        let Self { simulation, facts, .. } = self;
        if command == "run" {
            simulation.run_with(|simulation| checked_pass(simulation, facts));
        } else {
            checked_pass(simulation, facts);
        }
        if command == "tick" {
            simulation.report();
        }
        vec![simulation.world.layout()]
    }
}

/// One pass of the leader's. Its result must satisfy the checker, and must not need a second pass.
fn checked_pass(simulation: &mut Simulation, facts: &Facts) {
    let stored = simulation.world.plan();
    simulation.store(&stored);
    facts.assert_assignments_are_valid(&simulation.world.cluster);

    // An operation stores one stage of a step at a time, so its next stage may be due already. What
    // it has stored may also change the reason for which another unit waits.
    let next = simulation.world.plan();
    if stored.operations.is_empty() && next.operations.is_empty() {
        assert_eq!(next, Plan::default(), "planning again changed something");
    }
}
