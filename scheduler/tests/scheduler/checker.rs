//! The scheduling rules, stated a second time without the planner's or the model's code.
//!
//! The checker works from plain facts and never sees a parsed unit file, so the model's parser is
//! checked too. It is slow and simple on purpose.

use std::collections::{BTreeMap, BTreeSet};

use fleet_model::{Assignment, Cluster, DesiredState};

use crate::world::short;

/// Amounts by resource. The checker only adds and compares them, so any one scale will do.
pub type Amounts = BTreeMap<String, u64>;

/// The machine of each placed regular unit.
pub type Placements = BTreeMap<String, String>;

/// What a unit's options ask for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct UnitFacts {
    pub global: bool,
    pub yields: bool,
    /// It has `OnMachineLoss=wait`.
    pub waits: bool,
    /// It has `OnMachineLoss=fence`.
    pub fenced: bool,
    /// It has `Overlap=false`.
    pub is_singleton: bool,
    /// Its machine must fetch or check something before it starts.
    pub has_inputs: bool,
    pub spread: Option<String>,
    pub resources: Amounts,
    pub machine_id: Option<String>,
    /// Each key must have one of its values.
    pub metadata: BTreeMap<String, BTreeSet<String>>,
    /// Each must hold.
    pub comparisons: Vec<Comparison>,
    /// Each is a name, or a prefix followed by `*`.
    pub conflicts: BTreeSet<String>,
    pub fixed_ports: BTreeSet<String>,
    pub replaces: Option<String>,
    pub follows: BTreeSet<String>,
}

/// A term of `MachineMetadata=` other than `key=value`.
#[derive(Clone, Debug, PartialEq)]
pub struct Comparison {
    pub key: String,
    pub operator: &'static str,
    pub value: String,
}

impl Comparison {
    fn holds_for(&self, metadata: &BTreeMap<String, String>) -> bool {
        let actual = metadata.get(&self.key);
        if self.operator == "!=" {
            return actual != Some(&self.value);
        }
        let Some(Ok(actual)) = actual.map(|value| value.parse::<f64>()) else { return false };
        let limit: f64 = self.value.parse().unwrap();
        match self.operator {
            "<" => actual < limit,
            "<=" => actual <= limit,
            ">" => actual > limit,
            ">=" => actual >= limit,
            other => panic!("the checker does not know the operator {other}"),
        }
    }
}

/// What a live machine offers.
#[derive(Clone, Debug, Default)]
pub struct MachineFacts {
    pub metadata: BTreeMap<String, String>,
    pub resources: Amounts,
    pub cordoned: bool,
    pub drained: bool,
}

/// All that the checker knows of a cluster.
#[derive(Clone, Debug, Default)]
pub struct Facts {
    pub machines: BTreeMap<String, MachineFacts>,
    /// The units in the order in which they were started, which decides between globals.
    pub units: Vec<(String, UnitFacts)>,
}

/// Where the cluster's stored placements have the units.
pub fn placements_of(cluster: &Cluster) -> Placements {
    let mut placements = Placements::new();
    for (unit, placement) in &cluster.placements {
        if let Some(machine) = placement.machine() {
            placements.insert(short(unit).into(), machine.to_string());
        }
    }
    placements
}

/// Whether a pattern of `Conflicts=` or `Replaces=` names the unit.
pub fn matches(pattern: &str, unit: &str) -> bool {
    match pattern.strip_suffix('*') {
        Some(prefix) => unit.starts_with(prefix),
        None => unit == pattern,
    }
}

impl Facts {
    pub fn unit(&self, name: &str) -> Option<&UnitFacts> {
        self.units.iter().find(|(other, _)| other == name).map(|(_, unit)| unit)
    }

    /// Adds a unit as the latest to be started, in place of any that has the name.
    pub fn start(&mut self, name: &str, unit: UnitFacts) {
        self.remove(name);
        self.units.push((name.to_owned(), unit));
    }

    pub fn remove(&mut self, name: &str) {
        self.units.retain(|(other, _)| other != name);
    }

    /// Whether any unit has `Replaces=`, and so may move another.
    pub fn has_replacers(&self) -> bool {
        self.units.iter().any(|(_, unit)| unit.replaces.is_some())
    }

    fn conflict(&self, one: &str, other: &str) -> bool {
        let names = |unit, target| {
            self.unit(unit).unwrap().conflicts.iter().any(|pattern| matches(pattern, target))
        };
        let ports = |unit| &self.unit(unit).unwrap().fixed_ports;
        one != other
            && (names(one, other) || names(other, one) || !ports(one).is_disjoint(ports(other)))
    }

    /// Whether the machine suits the unit, whatever else runs on it.
    fn suits(&self, id: &str, unit: &str) -> bool {
        let unit = self.unit(unit).unwrap();
        let Some(machine) = self.machines.get(id) else { return false };
        let has_a_value = |(key, values): (&String, &BTreeSet<String>)| {
            machine.metadata.get(key).is_some_and(|value| values.contains(value))
        };
        unit.machine_id.as_ref().is_none_or(|wanted| wanted == id)
            && unit.metadata.iter().all(has_a_value)
            && unit.comparisons.iter().all(|term| term.holds_for(&machine.metadata))
            && !(unit.global && machine.drained)
    }

    /// How much of the resource the machine has left beside the units. It is negative if they need more.
    fn free(&self, machine: &str, units: &BTreeSet<String>, resource: &str) -> i128 {
        let amount = |amounts: &Amounts| i128::from(amounts.get(resource).copied().unwrap_or(0));
        let reserved: i128 =
            units.iter().map(|unit| amount(&self.unit(unit).unwrap().resources)).sum();
        amount(&self.machines[machine].resources) - reserved
    }

    /// What must run on the machine: its regular units, and each global that fits beside them.
    pub fn running(&self, machine: &str, placements: &Placements) -> BTreeSet<String> {
        let here = placements.iter().filter(|(_, placed_on)| *placed_on == machine);
        let mut running: BTreeSet<_> = here.map(|(unit, _)| unit.clone()).collect();
        for (name, global) in self.units.iter().filter(|(_, unit)| unit.global) {
            let has_room = global.resources.iter().all(|(resource, &amount)| {
                amount == 0 || i128::from(amount) <= self.free(machine, &running, resource)
            });
            let has_conflict = running.iter().any(|other| self.conflict(name, other));
            if has_room && !has_conflict && self.suits(machine, name) {
                running.insert(name.clone());
            }
        }
        running
    }

    /// The first hard constraint that the placements break, in words.
    pub fn broken_rule(&self, placements: &Placements) -> Option<String> {
        let is_regular = |name: &str| self.unit(name).is_some_and(|unit| !unit.global);
        if let Some(unit) = placements.keys().find(|unit| !is_regular(unit)) {
            return Some(format!("{unit} is placed, but is no active regular unit"));
        }
        placements.iter().find_map(|(unit, machine)| self.broken_by(unit, machine, placements))
    }

    fn broken_by(&self, name: &str, machine: &str, placements: &Placements) -> Option<String> {
        if !self.suits(machine, name) {
            return Some(format!("{name} does not belong on {machine}"));
        }
        let unit = self.unit(name).unwrap();
        let running = self.running(machine, placements);
        if unit.resources.keys().any(|resource| self.free(machine, &running, resource) < 0) {
            return Some(format!("{machine} is overcommitted by {running:?}"));
        }
        if let Some(other) = running.iter().find(|other| self.conflict(name, other)) {
            return Some(format!("{name} is beside {other}, which it conflicts with"));
        }
        let target = unit.follows.difference(&running).next()?;
        Some(format!("{name} is without {target}"))
    }

    /// Asserts that what each live machine has been assigned breaks no rule, with every copy of a
    /// moving unit counted, and that no fenced unit is launched twice.
    #[track_caller]
    pub fn assert_assignments_are_valid(&self, cluster: &Cluster) {
        for machine in cluster.machines.keys() {
            let here = cluster.assignments.iter().filter(|(_, on)| on.contains_key(machine));
            let copies = here.map(|(unit, _)| (short(unit).into(), machine.to_string())).collect();
            assert_eq!(self.broken_rule(&copies), None);
        }
        for (unit, on) in &cluster.assignments {
            // A copy that is only being prepared is loaded, and not launched.
            let is_launched = |it: &Assignment| it.unit.intent.state == DesiredState::Launched;
            let live = on.iter().filter(|(machine, _)| cluster.machines.contains_key(machine));
            let copies = live.filter(|(_, assignment)| is_launched(assignment)).count();
            assert!(copies <= 1 || !self.unit(short(unit)).unwrap().fenced, "{unit} is fenced");
        }
    }

    /// A global that `unit` keeps off the machine, and that has not offered to yield.
    pub fn displaced_global(
        &self,
        unit: &str,
        machine: &str,
        placements: &Placements,
    ) -> Option<String> {
        let mut without_unit = placements.clone();
        without_unit.remove(unit);
        let before = self.running(machine, &without_unit);
        let after = self.running(machine, placements);
        let turn = |name: &str| self.units.iter().position(|(other, _)| other == name);
        let yields = |global: &str| {
            let is_ahead = |other: &&String| *other == unit || turn(other) < turn(global);
            let has_conflict = after.iter().filter(is_ahead).any(|it| self.conflict(it, global));
            self.unit(global).unwrap().yields && has_conflict
        };
        before.difference(&after).find(|global| !yields(global)).cloned()
    }

    /// A waiting unit that could simply have been placed, with the machine that would take it.
    ///
    /// Units that wait for their machine, or that a waiting unit follows, are not judged.
    pub fn missed_placement(&self, placements: &Placements) -> Option<(String, String)> {
        let mut waiting: Vec<_> = self.units.iter().collect();
        waiting.retain(|(name, unit)| !unit.global && !placements.contains_key(name));
        for (name, unit) in &waiting {
            let is_followed = waiting.iter().any(|(_, other)| other.follows.contains(name));
            if is_followed || unit.waits {
                continue;
            }
            for (id, machine) in &self.machines {
                let mut trial = placements.clone();
                trial.insert(name.clone(), id.clone());
                if !machine.cordoned
                    && self.broken_rule(&trial).is_none()
                    && self.displaced_global(name, id, &trial).is_none()
                {
                    return Some((name.clone(), id.clone()));
                }
            }
        }
        None
    }
}

#[test]
fn the_checker_catches_each_kind_of_fault() {
    let set = |item: &str| BTreeSet::from([item.to_owned()]);
    let cpu = |amount| Amounts::from([("cpu".into(), amount)]);
    let machine = |zone: &str, cores| MachineFacts {
        metadata: [("zone".into(), zone.into())].into(),
        resources: cpu(cores),
        ..MachineFacts::default()
    };
    let placed = |pairs: &[(&str, &str)]| -> Placements {
        pairs.iter().map(|&(unit, machine)| (unit.into(), machine.into())).collect()
    };
    let plain = UnitFacts::default;
    let facts = Facts {
        machines: [("m1".into(), machine("x", 3)), ("m2".into(), machine("y", 4))].into(),
        units: vec![
            ("a".into(), UnitFacts { conflicts: set("b"), ..plain() }),
            ("b".into(), UnitFacts { metadata: [("zone".into(), set("x"))].into(), ..plain() }),
            ("c".into(), UnitFacts { follows: set("a"), ..plain() }),
            ("g".into(), UnitFacts { global: true, conflicts: set("c*"), ..plain() }),
            ("big".into(), UnitFacts { resources: cpu(4), ..plain() }),
        ],
    };
    let broken_rule = |pairs: &[(&str, &str)]| facts.broken_rule(&placed(pairs));

    assert_eq!(broken_rule(&[("a", "m2"), ("b", "m1")]), None);
    assert!(broken_rule(&[("a", "m1"), ("b", "m1")]).unwrap().contains("conflicts with"));
    assert!(broken_rule(&[("b", "m2")]).unwrap().contains("does not belong"));
    assert!(broken_rule(&[("c", "m1")]).unwrap().contains("is without a"));
    assert!(broken_rule(&[("a", "m9")]).unwrap().contains("does not belong"));
    assert!(broken_rule(&[("big", "m1")]).unwrap().contains("overcommitted"));
    assert_eq!(facts.displaced_global("c", "m1", &placed(&[("c", "m1")])), Some("g".into()));
    assert_eq!(facts.missed_placement(&placed(&[("a", "m2")])), Some(("b".into(), "m1".into())));
}
