//! A cluster that tests change in the terms that an operator would use.
//!
//! Units are named without their `.service`, and their `[X-Fleet]` options are given as one string,
//! with `;` or a line break between them.

use std::sync::Arc;

use fleet_model::{
    Availability, Cluster, DesiredState, Global, Intent, Machine, MachineId, Nonce, Phase, Rank,
    Refusal, RefusalKind, Resources, Snapshot, Unit, UnitFile, UnitName, UnitSpec, UnitStatus,
};
use fleet_scheduler::Plan;

use crate::shadow::Shadow;

/// In a machine's description, these keys are resources. All others are metadata.
pub const RESOURCE_KEYS: [&str; 3] = ["cpu", "memory", "gpu"];

/// A cluster, and the leader's incremental view of it.
#[derive(Clone, Default)]
pub struct World {
    pub cluster: Cluster,
    pub shadow: Shadow,
    /// Counts the commands so far, in order to give each its own nonce.
    commands: u64,
}

/// The full name of a unit.
pub fn name(short: &str) -> UnitName {
    UnitName::complete(short).parse().unwrap()
}

pub fn id(machine: &str) -> MachineId {
    machine.parse().unwrap()
}

/// The name without its `.service`.
pub fn short(name: &UnitName) -> &str {
    name.as_str().trim_end_matches(".service")
}

/// A unit with these options. Short names stand for instances in these tests, so the unit may
/// overlap unless its options say otherwise.
pub fn spec(unit: &str, options: &str) -> UnitSpec {
    let says_otherwise =
        ["Overlap", "fence", "Global=true"].iter().any(|word| options.contains(word));
    let overlap = if says_otherwise { "" } else { "Overlap=true\n" };
    let text = format!("[X-Fleet]\n{overlap}{}\n", options.replace(';', "\n"));
    let file = UnitFile::parse(text).unwrap();
    UnitSpec::new(name(unit), Arc::new(file)).unwrap()
}

/// The report of an agent that has installed the unit.
pub fn status(unit: &Unit, phase: Phase) -> UnitStatus {
    let installed = Some((unit.spec.version(), Default::default()));
    UnitStatus { installed, ..UnitStatus::new(unit.intent.request, phase, "the agent's word") }
}

impl World {
    /// A cluster of these machines, each described as for [`World::boot`].
    pub fn of(machines: &[&str]) -> Self {
        let mut world = Self::default();
        for machine in machines {
            world.boot(machine);
        }
        world
    }

    /// Adds or replaces a machine, given as its ID, metadata and resources: `"m1 az=a cpu=2"`.
    pub fn boot(&mut self, machine: &str) -> &mut Self {
        let mut words = machine.split_whitespace();
        let id = id(words.next().unwrap());
        let pairs = words.map(|pair| pair.split_once('=').unwrap());
        let (resources, metadata): (Vec<_>, Vec<_>) =
            pairs.partition(|(key, _)| RESOURCE_KEYS.contains(key));
        let machine = Machine {
            granted_metadata: Default::default(),
            feature_level: Default::default(),
            podman: None,
            id: id.clone(),
            hostname: String::new(),
            metadata: metadata.into_iter().map(|(key, value)| (key.into(), value.into())).collect(),
            resources: Resources::from_pairs(resources).unwrap(),
            availability: Availability::Open,
            condition: None,
        };
        self.cluster.machines.insert(id, machine);
        self
    }

    /// The machine dies, and its reports go with its lease.
    pub fn lose(&mut self, machine: &str) -> &mut Self {
        self.cluster.machines.remove(&id(machine));
        self.cluster.reports.remove(&id(machine));
        self
    }

    pub fn set_availability(&mut self, machine: &str, availability: Availability) -> &mut Self {
        self.cluster.machines.get_mut(&id(machine)).unwrap().availability = availability;
        self
    }

    /// Launches several units, given with spaces between them, with the same options.
    pub fn start_all(&mut self, units: &str, options: &str) -> &mut Self {
        for unit in units.split(' ') {
            self.start(unit, options);
        }
        self
    }

    /// Launches a unit, in place of any that has the name.
    pub fn start(&mut self, unit: &str, options: &str) -> &mut Self {
        self.submit(unit, options, DesiredState::Launched)
    }

    /// Loads or launches a unit, in place of any that has the name.
    pub fn submit(&mut self, unit: &str, options: &str, state: DesiredState) -> &mut Self {
        self.destroy(unit);
        self.commands += 1;
        let spec = Arc::new(spec(unit, options));
        let request = Nonce(self.commands);
        let intent = Intent { request, ..Intent::new(spec.file.id(), state, Nonce(0)) };
        if spec.placement.global {
            let rank = Rank { never_started: false, turn: self.commands };
            self.cluster.globals.insert(name(unit), Global { unit: Unit { spec, intent }, rank });
        } else {
            self.cluster.units.insert(name(unit), Unit { spec, intent });
        }
        self
    }

    pub fn destroy(&mut self, unit: &str) -> &mut Self {
        self.cluster.units.remove(&name(unit));
        self.cluster.globals.remove(&name(unit));
        self
    }

    /// Every agent that has the unit assigned refuses it.
    pub fn refuse(&mut self, unit: &str, kind: RefusalKind) -> &mut Self {
        let assignments = self.cluster.assignments.get(&name(unit));
        for (machine, assignment) in assignments.into_iter().flatten() {
            let refusal = Refusal { kind, detail: "the agent says no".into() };
            let key = (name(unit), machine.clone());
            self.cluster.refusals.insert(key, (assignment.unit.intent.request, refusal));
        }
        self
    }

    /// The planner's next plan, which must also be the one that the incremental view gives.
    #[track_caller]
    pub fn plan(&mut self) -> Plan {
        self.shadow.plan(&self.cluster)
    }

    /// Stores a plan. A refusal ends with its assignment or its machine, as it does in the registry.
    pub fn store(&mut self, plan: &Plan) {
        self.cluster = plan.applied_to(std::mem::take(&mut self.cluster));
        let Cluster { refusals, assignments, machines, .. } = &mut self.cluster;
        refusals.retain(|(unit, machine), _| {
            machines.contains_key(machine)
                && assignments.get(unit).is_some_and(|on| on.contains_key(machine))
        });
    }

    /// One pass of the leader's, with no reports.
    #[track_caller]
    pub fn pass(&mut self) -> &mut Self {
        self.cluster.reports.clear();
        self.plan_and_store();
        self
    }

    /// A pass, and another once every placed unit is ready, which withdraws any old copies.
    #[track_caller]
    pub fn settle(&mut self) -> &mut Self {
        self.pass();
        let Cluster { placements, units, reports, .. } = &mut self.cluster;
        for (name, placement) in placements {
            if let Some(machine) = placement.machine()
                && let Some(unit) = units.get(name)
            {
                let of_machine = reports.entry(machine.clone()).or_default();
                of_machine.insert(name.clone(), status(unit, Phase::Running));
            }
        }
        self.plan_and_store();
        self.cluster.reports.clear();
        self
    }

    /// Stores one plan, after which another must have nothing to do.
    #[track_caller]
    fn plan_and_store(&mut self) {
        let plan = self.plan();
        self.store(&plan);
        assert_eq!(self.plan(), Plan::default(), "a second pass changed something");
    }

    /// The units that the machine's agent would admit, globals included, in order of name.
    pub fn runs(&self, machine: &MachineId) -> Vec<&str> {
        let assigned = self.cluster.assignments_on(machine);
        let admission = self.cluster.admission(&self.cluster.machines[machine], assigned);
        let admitted = admission.into_iter().filter(|(_, (_, verdict))| verdict.is_ok());
        admitted.map(|(name, _)| short(name)).collect()
    }

    /// What runs where, as in `"m1: a b | m2: | m3: c"`.
    pub fn layout(&self) -> String {
        let mut parts = Vec::new();
        for machine in self.cluster.machines.keys() {
            let part = format!("{machine}: {}", self.runs(machine).join(" "));
            parts.push(part.trim_end().to_owned());
        }
        parts.join(" | ")
    }

    /// The cluster after a round trip through JSON, as a client gets it.
    pub fn snapshot(&self) -> Snapshot {
        let json = Snapshot::of(&self.cluster, &[]).unwrap().to_json();
        Snapshot::parse(&json).unwrap()
    }
}
