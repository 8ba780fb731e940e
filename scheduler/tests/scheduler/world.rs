//! A cluster that tests change in the terms that an operator would use.

use std::sync::Arc;

use fleet_model::{
    Availability, Cluster, DesiredState, Global, Intent, Machine, MachineId, Nonce, Phase, Rank,
    Refusal, RefusalKind, Resources, Unit, UnitFile, UnitName, UnitSpec, UnitStatus,
};
use fleet_scheduler::Plan;

use crate::shadow::Shadow;

#[derive(Clone, Default)]
pub struct World {
    pub cluster: Cluster,
    pub shadow: Shadow,
    commands: u64,
}

pub fn name(short: &str) -> UnitName {
    UnitName::complete(short).parse().unwrap()
}

pub fn id(machine: &str) -> MachineId {
    machine.parse().unwrap()
}

pub fn short(name: &UnitName) -> &str {
    name.as_str().trim_end_matches(".service")
}

/// Short names stand for instances here, so a unit may overlap unless its options say otherwise.
pub fn spec(unit: &str, options: &str) -> UnitSpec {
    let says_otherwise =
        ["Overlap", "fence", "Global=true"].iter().any(|word| options.contains(word));
    let overlap = if says_otherwise { "" } else { "Overlap=true\n" };
    let text = format!("[X-Fleet]\n{overlap}{}\n", options.replace(';', "\n"));
    let file = UnitFile::parse(text).unwrap();
    UnitSpec::new(name(unit), Arc::new(file)).unwrap()
}

pub fn status(unit: &Unit, phase: Phase) -> UnitStatus {
    let installed = Some((unit.spec.version(), Default::default()));
    UnitStatus { installed, ..UnitStatus::new(unit.intent.request, phase, "the agent's word") }
}

impl World {
    /// Each machine is its ID and then its metadata and resources: `"m1 az=a cpu=2"`.
    pub fn of(machines: &[&str]) -> Self {
        let mut world = Self::default();
        machines.iter().for_each(|machine| _ = world.boot(machine));
        world
    }

    pub fn boot(&mut self, machine: &str) -> &mut Self {
        let mut words = machine.split_whitespace();
        let id = id(words.next().unwrap());
        let pairs = words.map(|pair| pair.split_once('=').unwrap());
        let (offered, metadata): (Vec<_>, Vec<_>) =
            pairs.partition(|(key, _)| ["cpu", "memory", "gpu"].contains(key));
        let machine = Machine {
            feature_level: Default::default(),
            id: id.clone(),
            hostname: String::new(),
            metadata: metadata.into_iter().map(|(key, value)| (key.into(), value.into())).collect(),
            resources: Resources::from_pairs(offered).unwrap(),
            availability: Availability::Open,
            trouble: None,
        };
        self.cluster.machines.insert(id, machine);
        self
    }

    pub fn lose(&mut self, machine: &str) -> &mut Self {
        self.cluster.machines.remove(&id(machine));
        self.cluster.reports.remove(&id(machine));
        self
    }

    pub fn set(&mut self, machine: &str, availability: Availability) -> &mut Self {
        self.cluster.machines.get_mut(&id(machine)).unwrap().availability = availability;
        self
    }

    pub fn start_all(&mut self, units: &str, options: &str) -> &mut Self {
        units.split(' ').for_each(|unit| _ = self.start(unit, options));
        self
    }

    /// `options` are those of `[X-Fleet]`, with `;` between them.
    pub fn start(&mut self, unit: &str, options: &str) -> &mut Self {
        self.destroy(unit).commands += 1;
        let spec = Arc::new(spec(unit, options));
        let (state, request) = (DesiredState::Launched, Nonce(self.commands));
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

    /// The agent on the unit's machine refuses it.
    pub fn refuse(&mut self, unit: &str, kind: RefusalKind) -> &mut Self {
        for (machine, held) in self.cluster.assignments.get(&name(unit)).into_iter().flatten() {
            let refusal = Refusal { kind, detail: "the agent says no".into() };
            let key = (name(unit), machine.clone());
            self.cluster.refusals.insert(key, (held.unit.intent.request, refusal));
        }
        self
    }

    #[track_caller]
    pub fn plan(&mut self) -> Plan {
        self.shadow.plan(&self.cluster)
    }

    pub fn store(&mut self, plan: &Plan) {
        self.cluster = plan.applied_to(std::mem::take(&mut self.cluster));
        let Cluster { refusals, assignments, machines, .. } = &mut self.cluster;
        refusals.retain(|(unit, machine), _| {
            machines.contains_key(machine)
                && assignments.get(unit).is_some_and(|on| on.contains_key(machine))
        });
    }

    /// One pass of the engine, after which another must have nothing to do.
    #[track_caller]
    pub fn pass(&mut self) -> &mut Self {
        self.cluster.reports.clear();
        self.plan_once()
    }

    /// A pass, and another once every unit that it placed is ready.
    #[track_caller]
    pub fn settle(&mut self) -> &mut Self {
        let Cluster { placements, units, reports, .. } = &mut self.pass().cluster;
        for (unit, machine) in placements.iter().filter_map(|(unit, p)| Some((unit, p.machine()?)))
        {
            let ready =
                units.get(unit).map(|unit| (unit.spec.name.clone(), status(unit, Phase::Running)));
            reports.entry(machine.clone()).or_default().extend(ready);
        }
        self.plan_once().cluster.reports.clear();
        self
    }

    #[track_caller]
    fn plan_once(&mut self) -> &mut Self {
        let plan = self.plan();
        self.store(&plan);
        assert_eq!(self.plan(), Plan::default(), "a second pass changed something");
        self
    }

    /// What the machine's agent would run.
    pub fn runs(&self, machine: &MachineId) -> Vec<&str> {
        let Cluster { machines, assignments, .. } = &self.cluster;
        let assigned = assignments.values().filter_map(|on| on.get(machine));
        let fates = self.cluster.admission(&machines[machine], assigned).into_iter();
        fates.filter(|(_, (_, verdict))| verdict.is_ok()).map(|(name, _)| short(name)).collect()
    }

    /// Settles, then checks what runs where: `"m1: a b | m2: c"`.
    #[track_caller]
    pub fn expect(&mut self, layout: &str) -> &mut Self {
        self.settle().expect_now(layout)
    }

    #[track_caller]
    pub fn expect_now(&mut self, layout: &str) -> &mut Self {
        let line = |machine| format!("{machine}: {}", self.runs(machine).join(" "));
        let lines: Vec<_> = self.cluster.machines.keys().map(line).collect();
        assert_eq!(lines.iter().map(|line| line.trim()).collect::<Vec<_>>().join(" | "), layout);
        self
    }

    #[track_caller]
    pub fn expect_reason(&mut self, unit: &str, reason: &str) -> &mut Self {
        assert_eq!(self.cluster.placements[&name(unit)].reason, reason);
        self
    }
}
