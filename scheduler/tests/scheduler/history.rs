//! Random histories of machines and units, told both to the planner and to the checker.
//!
//! Every history comes from a seed, which a failing test prints. `PLANNER_FIRST_SEED` and
//! `PLANNER_SEEDS` set the first seed and how many are tried.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use fastrand::Rng;
use fleet_model::Availability;

use crate::checker::{
    Comparison, Facts, MachineFacts, Placements, UnitFacts, matches, placements_of,
};
use crate::world::{World, name};

// There are few names, so that random options often concern each other.
pub const UNITS: [&str; 9] = ["a@1", "a@2", "a@3", "b1", "b2", "b3", "c1", "c2", "c3"];
const PATTERNS: [&str; 7] = ["a*", "b*", "c*", "a@1*", "b2*", "c3*", "c1*"];
pub const MACHINES: [&str; 4] = ["m1", "m2", "m3", "m4"];
pub const ZONES: [&str; 3] = ["x", "y", "z"];

/// How often a test is called for each history.
const ROUNDS: usize = 12;

/// A cluster that random events have shaped, and the checker's account of it.
pub struct History {
    pub rng: Rng,
    pub world: World,
    pub facts: Facts,
}

/// Calls `test` with each history, and again after every few further events.
pub fn for_random_histories(test: impl Fn(&mut History)) {
    for_random_seeds(|rng| {
        let mut history = History { rng, world: World::default(), facts: Facts::default() };
        for _ in 0..ROUNDS {
            for _ in 0..history.rng.usize(1..6) {
                history.random_event();
            }
            test(&mut history);
        }
    });
}

/// Calls `test` with a generator for each seed.
pub fn for_random_seeds(test: impl Fn(Rng)) {
    let first = number_from_environment("PLANNER_FIRST_SEED", 0);
    let count = number_from_environment("PLANNER_SEEDS", 300);
    for seed in first..first + count {
        let _note = NoteOnPanic(format!("the failing seed is {seed}"));
        test(Rng::with_seed(seed));
    }
}

fn number_from_environment(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |text| text.parse().unwrap())
}

/// Prints its text if it is dropped by a panic, to say which case has failed.
pub struct NoteOnPanic(pub String);

impl Drop for NoteOnPanic {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.0);
        }
    }
}

impl History {
    pub fn pick(&mut self, from: &[&str]) -> String {
        self.rng.choice(from).unwrap().to_string()
    }

    /// Picks any number of items. There is a chance of `percent` for each further one.
    pub fn pick_some(&mut self, from: &[&str], percent: u8) -> BTreeSet<String> {
        let mut picked = BTreeSet::new();
        while self.rng.u8(..100) < percent {
            picked.insert(self.pick(from));
        }
        picked
    }

    fn one_in(&mut self, cases: u8) -> bool {
        self.rng.u8(..cases) == 0
    }

    /// Boots, loses or cordons a machine, or starts or destroys a unit.
    pub fn random_event(&mut self) {
        let unit = self.pick(&UNITS);
        let machine = self.pick(&MACHINES);
        let zone = self.pick(&ZONES);
        match self.rng.u8(..11) {
            0..2 => {
                let facts = machine_in_zone(&machine, zone);
                self.world.boot(&describe_machine(&machine, &facts));
                self.facts.machines.insert(machine, facts);
            }
            2 => {
                self.world.lose(&machine);
                self.facts.machines.remove(&machine);
            }
            3 => {
                self.world.destroy(&unit);
                self.facts.remove(&unit);
            }
            4 if self.facts.machines.contains_key(&machine) && self.rng.bool() => {
                self.world.set_availability(&machine, Availability::Cordoned);
                self.facts.machines.get_mut(&machine).unwrap().cordoned = true;
            }
            _ => {
                let facts = self.random_unit(&unit);
                self.world.start(&unit, &options_for(&facts));
                self.facts.start(&unit, facts);
            }
        }
    }

    /// Random options that are valid for a unit of this name.
    pub fn random_unit(&mut self, name: &str) -> UnitFacts {
        let mut unit = UnitFacts::default();
        let zones = self.pick_some(&ZONES, 25);
        if !zones.is_empty() {
            unit.metadata.insert("zone".into(), zones);
        }
        unit.conflicts = self.pick_some(&PATTERNS, 35);
        unit.resources.insert("cpu".into(), self.rng.u32(..6).saturating_sub(2).into());
        if let Some(value) = self.pick_some(&ZONES, 10).pop_first() {
            unit.comparisons.push(Comparison { key: "zone".into(), operator: "!=", value });
        }
        if self.one_in(4) {
            return UnitFacts { global: true, yields: self.rng.bool(), ..unit };
        }

        unit.replaces = self.pick_some(&PATTERNS, 20).pop_first();
        // A unit may not follow itself, nor one that it conflicts with or replaces.
        let mut follows = self.pick_some(&UNITS, 30);
        follows.remove(name);
        for pattern in unit.conflicts.iter().chain(&unit.replaces) {
            follows.retain(|target| !matches(pattern, target));
        }
        unit.follows = follows;
        unit.waits = self.one_in(8);
        unit.fenced = !unit.waits && self.one_in(6);
        unit.spread = self.rng.bool().then(|| "zone".into());
        unit.is_singleton = self.one_in(6);
        unit.has_inputs = self.one_in(4);
        unit.machine_id = self.pick_some(&MACHINES, 10).pop_first();
        unit
    }

    /// Where the planner has the units.
    pub fn placements(&self) -> Placements {
        placements_of(&self.world.cluster)
    }
}

impl fmt::Display for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (unit, facts) in &self.facts.units {
            let placement = self.world.cluster.placements.get(&name(unit));
            let outcome = placement.map(|placement| (&placement.location, &placement.reason));
            writeln!(f, "{unit}: {}: {outcome:?}", options_for(facts))?;
        }
        write!(f, "{:?}", self.world.cluster.machines.values())
    }
}

/// Machines differ in size: m1 has 3 cores, m2 has 4, and so on.
fn machine_in_zone(id: &str, zone: String) -> MachineFacts {
    let number: u64 = id[1..].parse().unwrap();
    MachineFacts {
        metadata: BTreeMap::from([("zone".into(), zone)]),
        resources: BTreeMap::from([("cpu".into(), number + 2)]),
        ..MachineFacts::default()
    }
}

/// The machine as [`World::boot`] takes it.
pub fn describe_machine(id: &str, machine: &MachineFacts) -> String {
    format!("{id} zone={} cpu={}", machine.metadata["zone"], machine.resources["cpu"])
}

/// The `[X-Fleet]` options that ask for these facts.
pub fn options_for(unit: &UnitFacts) -> String {
    let mut lines = vec![format!("Global={}", unit.global), format!("Yield={}", unit.yields)];
    if unit.waits {
        lines.push("OnMachineLoss=wait".into());
    }
    if unit.is_singleton {
        lines.push("Overlap=false".into());
    }
    if unit.has_inputs {
        lines.push("Validate=true".into());
    }
    if unit.fenced {
        lines.push("OnMachineLoss=fence".into());
    }
    if let Some(key) = &unit.spread {
        lines.push(format!("Spread={key}"));
    }
    for (resource, amount) in &unit.resources {
        lines.push(format!("Resources={resource}={amount}"));
    }
    for Comparison { key, operator, value } in &unit.comparisons {
        lines.push(format!("MachineMetadata={key}{operator}{value}"));
    }
    if let Some(id) = &unit.machine_id {
        lines.push(format!("MachineID={id}"));
    }
    for (key, values) in &unit.metadata {
        for value in values {
            lines.push(format!("MachineMetadata={key}={value}"));
        }
    }
    for pattern in &unit.conflicts {
        lines.push(format!("Conflicts={pattern}"));
    }
    if let Some(pattern) = &unit.replaces {
        lines.push(format!("Replaces={pattern}"));
    }
    for target in &unit.follows {
        lines.push(format!("MachineOf={target}.service"));
    }
    lines.join(";")
}
