//! Simulated agents, and the processes that they run.
//!
//! A unit's `Description=` is its version, and says how it behaves. `tests/rollouts/README.md` lists
//! the versions that misbehave.

use std::collections::{BTreeMap, BTreeSet};

use fleet_model::{
    Availability, Cluster, DesiredState, Generation, MachineId, Nonce, Obstacle, Phase,
    RefusalKind, Unit, UnitName, UnitStatus,
};

/// For how many seconds the version `slow` is unhealthy.
const WARM_UP: u64 = 4;
/// After how many seconds the versions `crash` and `flap` show their faults.
const LIFETIME: u64 = 5;
/// The version `fussy` fails with this value of any secret.
const BAD_SECRET: Generation = Generation(13);

/// The agents of all machines.
#[derive(Default)]
pub struct Agents {
    pub processes: BTreeMap<(MachineId, UnitName), Process>,
    /// The machines on which the version `picky` fails.
    pub broken_machines: BTreeSet<MachineId>,
    /// What has happened to the processes, in order.
    pub events: Vec<ProcessEvent>,
}

/// A unit on a machine.
pub struct Process {
    unit: Unit,
    pub phase: Phase,
    started: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ProcessEvent {
    pub machine: MachineId,
    pub unit: UnitName,
    pub kind: EventKind,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum EventKind {
    /// It was started with this version, in place of any that ran there.
    Started(String),
    /// It was stopped, and nothing takes its place on that machine.
    Removed,
}

impl Process {
    pub fn version(&self) -> &str {
        self.unit.spec.file.description().unwrap_or("-")
    }

    pub fn is_serving(&self) -> bool {
        self.phase == Phase::Running
    }

    /// Whether it may go on running when its machine is given `unit`.
    fn matches(&self, unit: &Unit) -> bool {
        unit.spec.version() == self.unit.spec.version() && unit.intent.run == self.unit.intent.run
    }

    /// Behaves for one second as its version says.
    fn run(&mut self, now: u64, is_on_broken_machine: bool) {
        let age = now - self.started;
        let has_bad_secret =
            self.unit.spec.file.manifest().values().any(|id| id.generation == BAD_SECRET);
        match (self.phase, self.version()) {
            (Phase::Starting, "hang") => {}
            (Phase::Starting, "bad") => self.phase = Phase::Failed,
            (Phase::Starting, "picky") if is_on_broken_machine => self.phase = Phase::Failed,
            (Phase::Starting, "fussy") if has_bad_secret => self.phase = Phase::Failed,
            (Phase::Starting | Phase::Unhealthy, "slow") if age < WARM_UP => {
                self.phase = Phase::Unhealthy;
            }
            (Phase::Starting | Phase::Unhealthy, _) => self.phase = Phase::Running,
            (Phase::Running, "crash") if age > LIFETIME => self.phase = Phase::Failed,
            (Phase::Running, "flap") if age > LIFETIME => self.started = now,
            _ => {}
        }
    }
}

impl Agents {
    /// How many processes are up and healthy.
    pub fn serving_count(&self) -> usize {
        self.processes.values().filter(|process| process.is_serving()).count()
    }

    /// Has one machine's agent take a step with each of its units, and report on them.
    pub fn step(&mut self, cluster: &mut Cluster, machine: &MachineId, now: u64) {
        let assigned = cluster.assignments_on(machine);
        let admission = cluster.admission(&cluster.machines[machine], assigned);
        let present = self.processes.keys().filter(|(on, _)| on == machine).map(|(_, name)| name);
        let names: BTreeSet<_> = present.chain(admission.keys().copied()).cloned().collect();

        let mut reports = BTreeMap::new();
        for name in names {
            let given = admission.get(&name);
            let admitted = given.filter(|(_, verdict)| verdict.is_ok()).map(|(unit, _)| *unit);
            self.step_unit(machine, &name, admitted, now);

            if let Some(process) = self.processes.get(&(machine.clone(), name.clone())) {
                let report = UnitStatus {
                    request: given.map_or(Nonce::NONE, |(unit, _)| unit.intent.request),
                    started: process.is_serving().then_some(process.started),
                    ..status(&process.unit, process.phase)
                };
                reports.insert(name, report);
            } else if let Some((unit, Err(Obstacle::Conflict { .. }))) = given {
                let refusal = status(unit, Phase::Refused(RefusalKind::NotAdmitted));
                reports.insert(name, UnitStatus { installed: None, ..refusal });
            }
        }

        if reports.is_empty() && cluster.machines[machine].availability == Availability::Drained {
            cluster.vacant.insert(machine.clone());
        }
        cluster.reports.insert(machine.clone(), reports);
    }

    /// Takes one unit a step towards `wanted`. Stopping a process takes a step of its own.
    fn step_unit(&mut self, machine: &MachineId, name: &UnitName, wanted: Option<&Unit>, now: u64) {
        let key = (machine.clone(), name.clone());
        let event = |kind| ProcessEvent { machine: machine.clone(), unit: name.clone(), kind };
        if let Some(process) = self.processes.get_mut(&key)
            && process.phase != Phase::Stopping
            && !wanted.is_some_and(|unit| process.matches(unit))
        {
            process.phase = Phase::Stopping;
            return;
        }

        let old = self.processes.remove(&key);
        let Some(unit) = wanted else {
            if old.is_some() {
                self.events.push(event(EventKind::Removed));
            }
            return;
        };
        // A fenced unit does not start while another machine has it.
        if unit.spec.is_fenced() && self.processes.keys().any(|(_, other)| other == name) {
            return;
        }

        let old = old.filter(|old| old.phase != Phase::Stopping);
        let is_new_request =
            old.as_ref().is_none_or(|old| old.unit.intent.request != unit.intent.request);
        let mut process = match old {
            Some(old) => Process { unit: unit.clone(), ..old },
            None => Process { unit: unit.clone(), phase: Phase::Loaded, started: now },
        };
        let is_idle = matches!(process.phase, Phase::Loaded | Phase::Failed);
        if is_idle && is_new_request && unit.intent.state == DesiredState::Launched {
            self.events.push(event(EventKind::Started(process.version().to_owned())));
            process.phase = Phase::Starting;
            process.started = now;
        } else {
            process.run(now, self.broken_machines.contains(machine));
        }
        self.processes.insert(key, process);
    }
}

/// An agent's report on a unit that it has installed. It leaves systemd's own state empty.
fn status(unit: &Unit, phase: Phase) -> UnitStatus {
    let detail = if phase == Phase::Failed { "exit status 1" } else { "" };
    let installed = Some((unit.spec.version(), Default::default()));
    UnitStatus { installed, ..UnitStatus::new(unit.intent.request, phase, detail) }
}
