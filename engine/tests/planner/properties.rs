//! Random histories, judged by the checker after every pass. A failure names its seed.

use std::collections::BTreeSet;

use fastrand::Rng;
use fleet_engine::plan;
use fleet_model::{Cluster, RefusalKind, admit};

use crate::checker::{Facts, Homes, Wish};
use crate::world::{World, id, name};

const UNITS: [&str; 9] = ["a1", "a2", "a3", "b1", "b2", "b3", "c1", "c2", "c3"];
const PATTERNS: [&str; 7] = ["a", "b", "c", "a1", "b2", "c3", "c1"];
const MACHINES: [&str; 4] = ["m1", "m2", "m3", "m4"];
const ZONES: [&str; 3] = ["x", "y", "z"];
const PASSES: usize = 12;

struct History {
    rng: Rng,
    world: World,
    facts: Facts,
}

/// Calls `test` with each history, again after every few random events.
fn for_random_histories(test: impl Fn(&mut History)) {
    let count = std::env::var("PLANNER_SEEDS").map_or(300, |count| count.parse().unwrap());
    for seed in 0..count {
        let rng = Rng::with_seed(seed);
        let mut history = History { rng, world: World::default(), facts: Facts::default() };
        let _named = NameOnPanic(seed);
        for _ in 0..PASSES {
            for _ in 0..history.rng.usize(1..6) {
                history.happen();
            }
            test(&mut history);
        }
    }
}

struct NameOnPanic(u64);

impl Drop for NameOnPanic {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the failing seed is {}", self.0);
        }
    }
}

impl History {
    fn pick(&mut self, from: &[&str]) -> String {
        self.rng.choice(from).unwrap().to_string()
    }

    /// Each further item has this chance, in percent.
    fn some(&mut self, from: &[&str], chance: u8) -> BTreeSet<String> {
        std::iter::from_fn(|| (self.rng.u8(..100) < chance).then(|| self.pick(from))).collect()
    }

    fn happen(&mut self) {
        let (unit, machine, zone) = (self.pick(&UNITS), self.pick(&MACHINES), self.pick(&ZONES));
        match self.rng.u8(..10) {
            0..2 => {
                self.world.boot(&format!("{machine} zone={zone}"));
                self.facts.machines.insert(machine, zone);
            }
            2 => {
                self.world.lose(&machine);
                self.facts.machines.remove(&machine);
            }
            3 => {
                self.world.destroy(&unit);
                self.facts.units.retain(|(name, _)| *name != unit);
            }
            _ => {
                let wish = self.wish(&unit);
                self.world.start(&unit, &options(&wish));
                self.facts.units.retain(|(name, _)| *name != unit);
                self.facts.units.push((unit, wish));
            }
        }
    }

    fn wish(&mut self, unit: &str) -> Wish {
        let (zones, conflicts) = (self.some(&ZONES, 25), self.some(&PATTERNS, 35));
        let common = Wish { zones, conflicts, ..Wish::default() };
        if self.rng.u8(..4) == 0 {
            return Wish { global: true, yields: self.rng.bool(), ..common };
        }
        let replaces = self.some(&PATTERNS, 20).pop_first();
        let mut follows = self.some(&UNITS, 30);
        let mut shunned = common.conflicts.iter().chain(&replaces).collect::<Vec<_>>();
        let own = unit.to_owned();
        shunned.push(&own);
        follows.retain(|target| !shunned.iter().any(|prefix| target.starts_with(*prefix)));
        let waits = self.rng.u8(..8) == 0;
        Wish { waits, pin: self.some(&MACHINES, 10).pop_first(), replaces, follows, ..common }
    }

    fn homes(&self) -> Homes {
        let placed = |unit: &str| self.world.cluster.placements.get(&name(unit))?.machine();
        UNITS
            .iter()
            .filter_map(|unit| Some((unit.to_string(), placed(unit)?.to_string())))
            .collect()
    }
}

fn options(wish: &Wish) -> String {
    let mut lines = vec![format!("Global={}", wish.global), format!("Yield={}", wish.yields)];
    lines.extend(wish.waits.then(|| "OnMachineLoss=wait".into()));
    lines.extend(wish.pin.iter().map(|pin| format!("MachineID={pin}")));
    lines.extend(wish.zones.iter().map(|zone| format!("MachineMetadata=zone={zone}")));
    lines.extend(wish.conflicts.iter().map(|prefix| format!("Conflicts={prefix}*")));
    lines.extend(wish.replaces.iter().map(|prefix| format!("Replaces={prefix}*")));
    lines.extend(wish.follows.iter().map(|target| format!("MachineOf={target}.service")));
    lines.join(";")
}

#[test]
fn no_constraint_is_broken_and_no_unit_waits_without_need() {
    for_random_histories(|history| {
        history.world.settle();
        assert_eq!(history.facts.broken_rule(&history.homes()), None);
        assert_eq!(history.facts.missed_chance(&history.homes()), None);
    });
}

#[test]
fn the_engine_and_the_agents_agree() {
    for_random_histories(|history| {
        history.world.settle();
        for machine in history.facts.machines.keys() {
            let expected = history.facts.running(machine, &history.homes());
            assert_eq!(history.world.runs(&id(machine)), Vec::from_iter(&expected));
        }
    });
}

#[test]
fn a_placement_that_still_holds_is_kept() {
    for_random_histories(|history| {
        let mut before = history.homes();
        before.retain(|unit, _| history.facts.wish(unit).is_some_and(|wish| !wish.global));
        let cluster = &history.world.cluster;
        let edited = |unit: &String| {
            let stored = cluster.assignments[&name(unit)].values().next().unwrap();
            stored.unit.intent.text != cluster.units[&name(unit)].intent.text
        };
        let replaceable = history.facts.units.iter().any(|(_, wish)| wish.replaces.is_some());
        let holds = history.facts.broken_rule(&before).is_none() && !before.keys().any(edited);
        history.world.settle();
        let after = history.homes();
        if holds && !replaceable {
            assert!(before.iter().all(|(unit, machine)| after.get(unit) == Some(machine)));
        }
    });
}

#[test]
fn a_waiting_unit_never_changes_machine() {
    for_random_histories(|history| {
        let before = history.homes();
        history.world.settle();
        for (unit, machine) in history.homes() {
            if history.facts.wish(&unit).unwrap().waits {
                assert!(before.get(&unit).is_none_or(|earlier| *earlier == machine), "{unit}");
            }
        }
    });
}

#[test]
fn a_newcomer_stops_nothing_but_a_global_that_yields() {
    for_random_histories(|history| {
        history.world.settle();
        let (unit, before) = (history.pick(&UNITS), history.world.clone());
        let replaceable = history.facts.units.iter().any(|(_, wish)| wish.replaces.is_some());
        if history.facts.wish(&unit).is_some() || replaceable {
            return;
        }
        let wish = Wish { replaces: None, ..history.wish(&unit) };
        let mut after = before.clone();
        after.start(&unit, &options(&wish)).settle();
        for machine in before.cluster.machines.keys() {
            for running in before.runs(machine) {
                let yields = history.facts.wish(running).unwrap().yields;
                assert!(yields || after.runs(machine).contains(&running), "{running} was stopped");
            }
        }
    });
}

#[test]
fn a_second_pass_changes_nothing_even_after_refusals_and_partly_stored_plans() {
    for_random_histories(|history| {
        let mut partial = plan(&history.world.cluster);
        partial.groups.retain(|_| history.rng.bool());
        history.world.store(&partial);
        for kind in [RefusalKind::NameTaken, RefusalKind::NotAdmitted] {
            for unit in history.some(&UNITS, 40) {
                history.world.refuse(&unit, kind);
            }
        }
        history.world.settle();
        assert_eq!(history.facts.broken_rule(&history.homes()), None);
    });
}

#[test]
fn the_order_of_input_is_irrelevant() {
    for_random_histories(|history| {
        let (globals, mut regular): (Vec<_>, Vec<_>) =
            history.facts.units.iter().partition(|(_, wish)| wish.global);
        let mut machines = Vec::from_iter(&history.facts.machines);
        let mut rng = history.rng.fork();
        let mut outcome = || {
            rng.shuffle(&mut regular);
            rng.shuffle(&mut machines);
            let mut world = World::default();
            for (unit, wish) in regular.iter().chain(&globals) {
                world.start(unit, &options(wish));
            }
            machines.iter().for_each(|(m, zone)| _ = world.boot(&format!("{m} zone={zone}")));
            let placements = world.settle().cluster.placements.clone().into_iter();
            placements.map(|(unit, p)| (unit, p.site, p.reason)).collect::<Vec<_>>()
        };
        assert_eq!(outcome(), outcome());

        // Unsettled, so that some assignments are refused and their order could matter.
        let Cluster { machines, assignments, globals, .. } = &history.world.cluster;
        for machine in machines.values() {
            let assigned = || assignments.values().filter_map(|on| on.get(&machine.id));
            let reversed = admit(machine, assigned().rev(), globals.values().rev());
            assert_eq!(admit(machine, assigned(), globals.values()), reversed);
        }
        let mut partial = plan(&history.world.cluster);
        partial.groups.retain(|_| history.rng.bool());
        history.world.store(&partial);
    });
}
