//! Seeded histories of machines and units, told both to the planner and to the checker.

use std::collections::BTreeSet;

use fastrand::Rng;
use fleet_model::Availability;

use crate::checker::{Facts, Homes, Wish, cores};
use crate::world::{World, name};

pub const UNITS: [&str; 9] = ["a@1", "a@2", "a@3", "b1", "b2", "b3", "c1", "c2", "c3"];
const PATTERNS: [&str; 7] = ["a", "b", "c", "a@1", "b2", "c3", "c1"];
pub const MACHINES: [&str; 4] = ["m1", "m2", "m3", "m4"];
pub const ZONES: [&str; 3] = ["x", "y", "z"];
const PASSES: usize = 12;

pub struct History {
    pub rng: Rng,
    pub world: World,
    pub facts: Facts,
}

/// Calls `test` with each history, again after every few random events.
pub fn for_random_histories(test: impl Fn(&mut History)) {
    for_random_seeds(|rng| {
        let mut history = History { rng, world: World::default(), facts: Facts::default() };
        for _ in 0..PASSES {
            for _ in 0..history.rng.usize(1..6) {
                history.happen();
            }
            test(&mut history);
        }
    });
}

pub fn for_random_seeds(test: impl Fn(Rng)) {
    let number = |name, usual| std::env::var(name).map_or(usual, |text| text.parse().unwrap());
    for seed in (number("PLANNER_FIRST_SEED", 0)..).take(number("PLANNER_SEEDS", 300) as usize) {
        let _named = NameOnPanic(seed);
        test(Rng::with_seed(seed));
    }
}

impl std::fmt::Display for History {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        for (unit, wish) in &self.facts.units {
            let placement = self.world.cluster.placements.get(&name(unit));
            writeln!(
                f,
                "{unit}: {}: {:?}",
                options(wish),
                placement.map(|p| (&p.site, &p.reason))
            )?;
        }
        write!(f, "{:?}", self.world.cluster.machines.values())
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
    pub fn pick(&mut self, from: &[&str]) -> String {
        self.rng.choice(from).unwrap().to_string()
    }

    /// Each further item has this chance, in percent.
    pub fn some(&mut self, from: &[&str], chance: u8) -> BTreeSet<String> {
        std::iter::from_fn(|| (self.rng.u8(..100) < chance).then(|| self.pick(from))).collect()
    }

    pub fn happen(&mut self) {
        let (unit, machine, zone) = (self.pick(&UNITS), self.pick(&MACHINES), self.pick(&ZONES));
        match self.rng.u8(..11) {
            0..2 => {
                self.world.boot(&describe(&machine, &zone));
                self.facts.cordoned.remove(&machine);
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
            4 if self.facts.machines.contains_key(&machine) && self.rng.bool() => {
                self.world.set(&machine, Availability::Cordoned);
                self.facts.cordoned.insert(machine);
            }
            _ => {
                let wish = self.wish(&unit);
                self.world.start(&unit, &options(&wish));
                self.facts.units.retain(|(name, _)| *name != unit);
                self.facts.units.push((unit, wish));
            }
        }
    }

    pub fn wish(&mut self, unit: &str) -> Wish {
        let (zones, conflicts) = (self.some(&ZONES, 25), self.some(&PATTERNS, 35));
        let (cpu, not_zone) =
            (self.rng.u32(..6).saturating_sub(2), self.some(&ZONES, 10).pop_first());
        let common = Wish { zones, conflicts, cpu, not_zone, ..Wish::default() };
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
        let (fenced, spreads) = (!waits && self.rng.u8(..6) == 0, self.rng.bool());
        Wish {
            waits,
            fenced,
            is_singleton: self.rng.u8(..6) == 0,
            spreads,
            pin: self.some(&MACHINES, 10).pop_first(),
            replaces,
            follows,
            ..common
        }
    }

    pub fn homes(&self) -> Homes {
        let placed = |unit: &str| self.world.cluster.placements.get(&name(unit))?.machine();
        UNITS
            .iter()
            .filter_map(|unit| Some((unit.to_string(), placed(unit)?.to_string())))
            .collect()
    }
}

pub fn options(wish: &Wish) -> String {
    let mut lines = vec![format!("Global={}", wish.global), format!("Yield={}", wish.yields)];
    lines.extend(wish.waits.then(|| "OnMachineLoss=wait".into()));
    lines.extend(wish.is_singleton.then(|| "Overlap=false".into()));
    lines.extend(wish.fenced.then(|| "OnMachineLoss=fence".into()));
    lines.extend(wish.spreads.then(|| "Spread=zone".into()));
    lines.push(format!("Resources=cpu={}", wish.cpu));
    lines.extend(wish.not_zone.iter().map(|zone| format!("MachineMetadata=zone!={zone}")));
    lines.extend(wish.pin.iter().map(|pin| format!("MachineID={pin}")));
    lines.extend(wish.zones.iter().map(|zone| format!("MachineMetadata=zone={zone}")));
    lines.extend(wish.conflicts.iter().map(|prefix| format!("Conflicts={prefix}*")));
    lines.extend(wish.replaces.iter().map(|prefix| format!("Replaces={prefix}*")));
    lines.extend(wish.follows.iter().map(|target| format!("MachineOf={target}.service")));
    lines.join(";")
}

pub fn describe(machine: &str, zone: &str) -> String {
    format!("{machine} zone={zone} cpu={}", cores(machine))
}
