//! The scheduling rules, stated again without the planner's or the model's code.
//!
//! It works from the values that unit text was generated from, so the parser is checked too.

use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Wish {
    pub global: bool,
    pub yields: bool,
    pub waits: bool,
    pub fenced: bool,
    /// It has `Overlap=false`.
    pub is_singleton: bool,
    pub spreads: bool,
    pub cpu: u32,
    pub not_zone: Option<String>,
    pub pin: Option<String>,
    pub zones: BTreeSet<String>,
    /// Prefixes of names.
    pub conflicts: BTreeSet<String>,
    pub replaces: Option<String>,
    pub follows: BTreeSet<String>,
}

/// m1 has 3, m2 has 4, and so on.
pub fn cores(machine: &str) -> u32 {
    machine[1..].parse::<u32>().unwrap() + 2
}

/// Each placed regular unit's machine.
pub type Homes = BTreeMap<String, String>;

#[derive(Clone, Debug, Default)]
pub struct Facts {
    /// Each live machine's zone.
    pub machines: BTreeMap<String, String>,
    pub cordoned: BTreeSet<String>,
    pub drained: BTreeSet<String>,
    /// In the order in which they were started.
    pub units: Vec<(String, Wish)>,
}

impl Facts {
    pub fn wish(&self, unit: &str) -> Option<&Wish> {
        self.units.iter().find(|(name, _)| name == unit).map(|(_, wish)| wish)
    }

    fn clash(&self, a: &str, b: &str) -> bool {
        let names = |x, y: &str| self.wish(x).unwrap().conflicts.iter().any(|p| y.starts_with(p));
        a != b && (names(a, b) || names(b, a))
    }

    fn suits(&self, machine: &str, unit: &str) -> bool {
        let wish = self.wish(unit).unwrap();
        wish.pin.as_ref().is_none_or(|pin| pin == machine)
            && wish.not_zone.as_ref() != Some(&self.machines[machine])
            && !(wish.global && self.drained.contains(machine))
            && (wish.zones.is_empty() || wish.zones.contains(&self.machines[machine]))
    }

    fn cpu(&self, units: &BTreeSet<String>) -> u32 {
        units.iter().map(|unit| self.wish(unit).unwrap().cpu).sum()
    }

    /// What must run on the machine, globals included.
    pub fn running(&self, machine: &str, homes: &Homes) -> BTreeSet<String> {
        let here = homes.iter().filter(|(_, home)| *home == machine);
        let mut running: BTreeSet<_> = here.map(|(unit, _)| unit.clone()).collect();
        for (unit, wish) in self.units.iter().filter(|(_, wish)| wish.global) {
            let fits = wish.cpu == 0 || self.cpu(&running) + wish.cpu <= cores(machine);
            if fits
                && self.suits(machine, unit)
                && !running.iter().any(|other| self.clash(unit, other))
            {
                running.insert(unit.clone());
            }
        }
        running
    }

    pub fn broken_rule(&self, homes: &Homes) -> Option<String> {
        if let Some(unit) = homes.keys().find(|unit| self.wish(unit).is_none_or(|w| w.global)) {
            return Some(format!("{unit} is placed, but is no active regular unit"));
        }
        homes.iter().find_map(|(unit, machine)| {
            if !self.machines.contains_key(machine) || !self.suits(machine, unit) {
                return Some(format!("{unit} does not belong on {machine}"));
            }
            let running = self.running(machine, homes);
            if self.cpu(&running) > cores(machine) {
                return Some(format!("{machine} is overcommitted by {running:?}"));
            }
            if let Some(rival) = running.iter().find(|other| self.clash(unit, other)) {
                return Some(format!("{unit} is beside its rival {rival}"));
            }
            let absent = self.wish(unit).unwrap().follows.difference(&running).next();
            absent.map(|target| format!("{unit} is without {target}"))
        })
    }

    /// A global that has not offered to yield to a rival, and that `unit` keeps off the machine.
    pub fn ousted_global(&self, unit: &str, machine: &str, homes: &Homes) -> Option<String> {
        let mut without = homes.clone();
        without.remove(unit);
        let after = self.running(machine, homes);
        let turn = |name: &str| self.units.iter().position(|(other, _)| other == name);
        let yields = |global: &str| {
            let is_ahead = |rival: &&String| *rival == unit || turn(rival) < turn(global);
            self.wish(global).unwrap().yields
                && after.iter().filter(is_ahead).any(|rival| self.clash(rival, global))
        };
        let before = self.running(machine, &without);
        before.iter().find(|other| !after.contains(*other) && !yields(other)).cloned()
    }

    /// A waiting unit with no waiting group mate, and a machine that it could simply go to.
    pub fn missed_chance(&self, homes: &Homes) -> Option<(String, String)> {
        let waiting = || self.units.iter().filter(|(u, w)| !w.global && !homes.contains_key(u));
        let followed = |unit| waiting().any(|(_, wish)| wish.follows.contains(unit));
        waiting().filter(|(unit, wish)| !followed(unit) && !wish.waits).find_map(|(unit, _)| {
            let machine = self.machines.keys().find(|machine| {
                let mut trial = homes.clone();
                trial.insert(unit.clone(), (*machine).clone());
                !self.cordoned.contains(*machine)
                    && self.broken_rule(&trial).is_none()
                    && self.ousted_global(unit, machine, &trial).is_none()
            })?;
            Some((unit.clone(), machine.clone()))
        })
    }
}

#[test]
fn the_checker_catches_each_kind_of_fault() {
    let set = |item: &str| BTreeSet::from([item.to_owned()]);
    let homes = |pairs: &[(&str, &str)]| pairs.iter().map(|&(u, m)| (u.into(), m.into())).collect();
    let facts = Facts {
        machines: [("m1".into(), "x".into()), ("m2".into(), "y".into())].into(),
        units: vec![
            ("a".into(), Wish { conflicts: set("b"), ..Wish::default() }),
            ("b".into(), Wish { zones: set("x"), ..Wish::default() }),
            ("c".into(), Wish { follows: set("a"), ..Wish::default() }),
            ("g".into(), Wish { global: true, conflicts: set("c"), ..Wish::default() }),
            ("big".into(), Wish { cpu: 4, ..Wish::default() }),
        ],
        ..Facts::default()
    };
    assert_eq!(facts.broken_rule(&homes(&[("a", "m2"), ("b", "m1")])), None);
    for bad in [
        &[("a", "m1"), ("b", "m1")][..],
        &[("b", "m2")],
        &[("c", "m1")],
        &[("a", "m9")],
        &[("big", "m1")],
    ] {
        assert!(facts.broken_rule(&homes(bad)).is_some(), "{bad:?}");
    }
    assert_eq!(facts.ousted_global("c", "m1", &homes(&[("c", "m1")])), Some("g".into()));
    assert_eq!(facts.missed_chance(&homes(&[("a", "m2")])), Some(("b".into(), "m1".into())));
}
