//! Carries out the commands of a scenario. `tests/rollouts/README.md` describes them.

use std::collections::BTreeMap;

use fleet_model::stack::{RevisionId, State};
use fleet_model::{DesiredState, Nonce, Phase};
use fleet_scheduler::rollout::{Control, EarlierValues, RolloutOptions, RolloutRequest};

use super::agents::EventKind;
use super::show::show;
use super::simulation::{Accepted, HANGS_AFTER, QUIET_SECONDS, Simulation, stack_name};
use super::stack_files::{stack_source, unit_file};
use super::trace::Tracer;
use crate::world::{id, name};

/// The nonce of a plain command, which no rollout has made.
const PLAIN_COMMAND: Nonce = Nonce(9);

/// The state of one scenario.
pub struct Interpreter {
    simulation: Simulation,
    tracer: Tracer,
    /// The stack files that the scenario has written, by name.
    files: BTreeMap<String, String>,
    /// When the latest rollout was asked for. The trace's times count from then.
    requested_at: u64,
    /// The fewest processes that were serving in any second since then.
    fewest_serving: usize,
    /// How many processes have started during the present command.
    starts: usize,
    /// What the present command has printed.
    output: Vec<String>,
}

/// The flags of a request.
#[derive(Default)]
struct Flags {
    options: RolloutOptions,
    overrides: BTreeMap<String, String>,
    to: Option<RevisionId>,
    cascade: bool,
}

impl Interpreter {
    pub fn new() -> Self {
        Self {
            simulation: Simulation::new(),
            tracer: Tracer::default(),
            files: BTreeMap::new(),
            requested_at: 0,
            fewest_serving: usize::MAX,
            starts: 0,
            output: Vec::new(),
        }
    }

    /// Carries out a command, and returns what it prints. `body` is the text of a `file` command.
    pub fn execute(&mut self, command: &str, body: &str) -> Vec<String> {
        let words: Vec<_> = command.split_whitespace().collect();
        self.starts = 0;
        self.dispatch(&words, body);
        std::mem::take(&mut self.output)
    }

    fn dispatch(&mut self, words: &[&str], body: &str) {
        match words {
            ["file", path] => {
                self.files.insert(path.to_string(), body.to_owned());
            }
            ["edit", path, old, new] => {
                let text = self.files.get_mut(*path).unwrap();
                assert!(text.contains(old), "{path} does not contain {old}");
                *text = text.replace(old, new);
            }
            ["repeat", times, command @ ..] => {
                for _ in 0..times.parse().unwrap() {
                    self.dispatch(command, body);
                }
            }
            ["setup", request @ ..] => self.set_up(request),
            ["run", until @ ..] => self.run(until),
            ["show", "fewest", "serving"] => self.output.push(self.fewest_serving.to_string()),
            ["show", subject @ ..] => self.output.extend(show(&self.simulation, subject)),
            ["secret", "set", secret, value] => {
                let outcome = self.simulation.set_secret(secret, value.parse().unwrap());
                self.output.extend(outcome.err().map(|refusal| format!("refused: {refusal}")));
                self.requested_at = self.simulation.seconds;
            }
            ["secret", "delete", secret] => {
                let outcome = self.simulation.delete_secret(secret);
                self.output.extend(outcome.err().map(|refusal| format!("refused: {refusal}")));
            }
            ["pause", stack] => self.control(stack, Control::Pause),
            ["resume", stack] => self.control(stack, Control::Resume),
            ["promote", stack] => self.control(stack, Control::Promote),
            ["reverse", stack] => self.control(stack, Control::Reverse),
            ["apply" | "update" | "scale" | "restart" | "undo" | "retry" | "delete", ..] => {
                self.request(words);
            }
            _ => self.disturb(words),
        }
    }

    /// Changes the machines, or does what a plain `fleetctl` command would.
    fn disturb(&mut self, words: &[&str]) {
        let simulation = &mut self.simulation;
        match words {
            ["machines", list @ ..] => {
                for machine in list.join(" ").split(',') {
                    simulation.world.boot(machine);
                }
            }
            ["lose", machine] => simulation.lose(machine),
            ["freeze", machines @ ..] => {
                simulation.frozen_machines.extend(machines.iter().copied().map(id));
            }
            ["thaw"] => simulation.frozen_machines.clear(),
            ["break", machines @ ..] => {
                simulation.agents.broken_machines.extend(machines.iter().copied().map(id));
            }
            ["repair"] => simulation.agents.broken_machines.clear(),
            ["kill", unit] => {
                for ((_, other), process) in &mut simulation.agents.processes {
                    if *other == name(unit) {
                        process.phase = Phase::Failed;
                    }
                }
            }
            ["create", unit, options @ ..] => {
                simulation.world.start(unit, &options.join(";"));
            }
            ["destroy", unit] => {
                simulation.world.destroy(unit);
            }
            [verb @ ("start" | "stop"), unit] => {
                let units = &mut simulation.world.cluster.units;
                let intent = &mut units.get_mut(&name(unit)).unwrap().intent;
                intent.request = PLAIN_COMMAND;
                if *verb == "stop" {
                    intent.state = DesiredState::Loaded;
                    intent.run = PLAIN_COMMAND;
                }
            }
            [verb @ ("ignore" | "unignore"), unit] => {
                simulation.catalog.ownerships.entry(name(unit)).or_default().ignored =
                    *verb == "ignore";
            }
            _ => panic!("unknown command {words:?}"),
        }
    }

    fn request(&mut self, words: &[&str]) {
        let first_flag = words.iter().position(|word| word.starts_with("--"));
        let (arguments, flags) = words.split_at(first_flag.unwrap_or(words.len()));
        let Flags { options, overrides, to, cascade } = parse_flags(flags);
        let request = match arguments {
            ["apply", path] => {
                RolloutRequest::Apply(stack_source(path, &self.files[*path], overrides))
            }
            ["update", unit, version, options @ ..] => {
                RolloutRequest::Update(unit_file(unit, version, &options.join("\n")))
            }
            ["scale", template, count] => RolloutRequest::Scale {
                template: name(template),
                count: count.parse().unwrap(),
                local: Some(unit_file(template, "v1", "")),
            },
            ["restart", unit] => RolloutRequest::Restart(vec![name(unit)]),
            ["undo", stack] => RolloutRequest::Undo(stack_name(stack), to),
            ["retry", stack] => RolloutRequest::Retry(stack_name(stack)),
            ["delete", stack] => RolloutRequest::Delete { stack: stack_name(stack), cascade },
            _ => panic!("unknown request {arguments:?}"),
        };
        match self.simulation.request(&request, &options) {
            Ok(Accepted::Begun) => {
                self.requested_at = self.simulation.seconds;
                self.fewest_serving = usize::MAX;
                self.output.extend(self.tracer.news(&mut self.simulation));
            }
            Ok(Accepted::NothingToDo) => self.output.push("nothing to do".into()),
            Err(refusal) => self.output.push(format!("refused: {refusal}")),
        }
    }

    /// Makes a request and runs it to the end, in silence unless a rollout is left undone.
    fn set_up(&mut self, request: &[&str]) {
        let printed = self.output.len();
        self.request(request);
        assert!(!self.simulation.is_at_rest(), "{request:?} began nothing: {:?}", self.output);
        self.run(&[]);
        self.output.truncate(printed);
        for (name, stack) in &self.simulation.catalog.stacks {
            if stack.rollout.state != State::Done {
                let rollout = &stack.rollout;
                let line = format!("{name}: revision {} {}", rollout.revision, rollout.status());
                self.output.push(line);
            }
        }
    }

    fn control(&mut self, stack: &str, command: Control) {
        match self.simulation.control(stack, command) {
            Ok(()) => self.output.extend(self.tracer.news(&mut self.simulation)),
            Err(refusal) => self.output.push(format!("refused: {refusal}")),
        }
    }

    fn run(&mut self, until: &[&str]) {
        match until {
            [] => {
                self.run_until(|this| this.simulation.is_at_rest());
                self.run_for(QUIET_SECONDS);
            }
            [duration] => self.run_for(duration.strip_suffix('s').unwrap().parse().unwrap()),
            ["until", count, "start" | "starts"] => {
                let count: usize = count.parse().unwrap();
                self.run_until(|this| this.starts >= count);
            }
            ["until", count, "serve"] => {
                let count: usize = count.parse().unwrap();
                self.run_until(|this| this.simulation.agents.serving_count() == count);
            }
            ["until", stack, "is", status] => {
                self.run_until(|this| this.simulation.stack(stack).rollout.status() == *status);
            }
            _ => panic!("cannot run {until:?}"),
        }
    }

    fn run_for(&mut self, seconds: u64) {
        for _ in 0..seconds {
            self.tick();
        }
    }

    fn run_until(&mut self, is_reached: impl Fn(&Self) -> bool) {
        let limit = self.simulation.seconds + HANGS_AFTER;
        while !is_reached(self) {
            self.tick();
            assert!(self.simulation.seconds < limit, "it hangs: {:#?}", self.output);
        }
    }

    /// Runs for one second, and prints what happens in it.
    fn tick(&mut self) {
        self.simulation.tick();
        let agents = &self.simulation.agents;
        self.fewest_serving = self.fewest_serving.min(agents.serving_count());
        self.starts += agents.events.iter().filter(|it| it.kind != EventKind::Removed).count();
        let time = self.simulation.seconds - self.requested_at;
        for line in self.tracer.news(&mut self.simulation) {
            self.output.push(format!("{time:>4}s  {line}"));
        }
    }
}

fn parse_flags(words: &[&str]) -> Flags {
    let mut flags = Flags::default();
    let mut words = words.iter().copied();
    while let Some(flag) = words.next() {
        let mut value = || words.next().unwrap();
        match flag {
            "--set" => {
                let (key, value) = value().split_once('=').unwrap();
                flags.overrides.insert(key.into(), value.replace(';', "\n"));
            }
            "--canaries" | "--max-in-flight" | "--promote" => {
                let key = flag.trim_start_matches('-').replace('-', "_");
                flags.options.policy.insert(key, value().into());
            }
            "--to" => flags.to = Some(RevisionId(value().parse().unwrap())),
            "--cascade" => flags.cascade = true,
            "--supersede" => flags.options.supersede = true,
            "--adopt" => flags.options.adopt = true,
            "--reuse-values" => flags.options.earlier_values = EarlierValues::Keep,
            "--reset-values" => flags.options.earlier_values = EarlierValues::Drop,
            _ => panic!("unknown flag {flag}"),
        }
    }
    flags
}
