//! Which of the machines that fit is best. Placing, moving and rebalancing all ask here.

use std::collections::BTreeMap;
use std::ops::{Add, Sub};

use fleet_model::{Machine, MachineId, Resource, Resources, UnitSpec};
use foldhash::HashMap;

use super::board::{Board, Host};

/// Makes a whole number of a strain, so that sums are exact.
const STRAIN_SCALE: f64 = (1_u64 << 44) as f64;
const MOST_STRAIN: f64 = (1_u64 << 52) as f64;
/// A machine without the `Spread=` key is in no zone, which is worse than in a crowded one.
const NO_ZONE: i64 = 1 << 32;
/// A move must narrow the gap between two machines by more than this share of the mean use.
const TOLERANCE: f64 = 0.02;

/// What putting a group on a machine adds to the cluster's unevenness, gravest kind first.
///
/// Each field is the rise in a sum of squares, so moves that lower it cannot go round in a circle.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Cost {
    /// Instances of the same template in the machine's zone.
    pub zone_siblings: i64,
    pub siblings: i64,
    /// Summed over the resources that the group reserves.
    pub strain: i64,
    pub units: i64,
}

impl Cost {
    fn combine(self, other: Self, by: fn(i64, i64) -> i64) -> Self {
        Self {
            zone_siblings: by(self.zone_siblings, other.zone_siblings),
            siblings: by(self.siblings, other.siblings),
            strain: by(self.strain, other.strain),
            units: by(self.units, other.units),
        }
    }
}

impl Add for Cost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.combine(other, i64::saturating_add)
    }
}

impl Sub for Cost {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.combine(other, i64::saturating_sub)
    }
}

type Family<'a> = (&'a str, &'a str);
type Tally<K> = HashMap<K, i64>;

/// Where each template's instances are, and how large machines are.
#[derive(Clone, Default)]
pub(super) struct Census<'a> {
    by_machine: HashMap<Family<'a>, Tally<&'a MachineId>>,
    by_zone: HashMap<(Family<'a>, &'a str), Tally<&'a str>>,
    stock: BTreeMap<&'a Resource, Stock>,
}

/// One resource, over the machines that have it.
#[derive(Clone, Copy, Default)]
struct Stock {
    machines: u32,
    offered: u128,
    reserved: u128,
}

impl<'a> Census<'a> {
    pub fn survey(&mut self, hosts: &BTreeMap<&'a MachineId, Host<'a>>) {
        self.stock.clear();
        for (resource, amount) in hosts.values().flat_map(|host| host.machine.resources.iter()) {
            let stock = self.stock.entry(resource).or_default();
            (stock.machines, stock.offered) =
                (stock.machines + 1, stock.offered + u128::from(amount));
        }
        hosts.values().for_each(|host| self.restock(&Resources::default(), &host.reserved));
    }

    /// Notes a change in what one machine's units reserve.
    pub fn restock(&mut self, before: &Resources, after: &Resources) {
        for (resource, stock) in &mut self.stock {
            stock.reserved =
                stock.reserved + u128::from(after.get(resource)) - u128::from(before.get(resource));
        }
    }

    pub fn resources(&self) -> impl Iterator<Item = &'a Resource> {
        self.stock.keys().copied()
    }

    /// The share of the whole cluster's that is reserved, once `more` is too.
    pub fn mean_share(&self, resource: &Resource, more: u64) -> f64 {
        self.stock
            .get(resource)
            .map_or(0.0, |stock| (stock.reserved + u128::from(more)) as f64 / stock.offered as f64)
    }

    pub fn count(&mut self, machine: &'a Machine, unit: &'a UnitSpec, change: i64) {
        let Some(family) = unit.name.family() else { return };
        *self.by_machine.entry(family).or_default().entry(&machine.id).or_default() += change;
        for key in &unit.placement.spread {
            if let Some(zone) = machine.metadata.get(key) {
                *self.by_zone.entry((family, key)).or_default().entry(zone).or_default() += change;
            }
        }
    }

    pub fn machines_with_siblings<'b>(
        &'b self,
        unit: &'b UnitSpec,
    ) -> impl Iterator<Item = &'a MachineId> {
        let tally = unit.name.family().and_then(|family| self.by_machine.get(&family));
        tally.into_iter().flatten().filter(|(_, count)| **count > 0).map(|(machine, _)| *machine)
    }

    pub fn has_siblings(&self, unit: &UnitSpec) -> bool {
        self.machines_with_siblings(unit).next().is_some()
    }

    /// The amount, in mean machines.
    fn size(&self, resource: &Resource, amount: u64) -> f64 {
        self.stock
            .get(resource)
            .map_or(1.0, |stock| amount as f64 * f64::from(stock.machines) / stock.offered as f64)
    }

    /// The gain that a move must exceed to be worth a restart of the group.
    pub fn least_gain(&self, group: &[&UnitSpec]) -> Cost {
        let needs = needs(group);
        if needs.is_empty() {
            return Cost::default();
        }
        let slack = needs.iter().map(|(resource, amount)| {
            2.0 * self.size(resource, amount) * TOLERANCE * self.mean_share(resource, 0)
        });
        // The 1 covers rounding. A better count of units alone does not move a group that reserves.
        Cost { strain: whole(slack.sum()) + 1, units: i64::MAX, ..Cost::default() }
    }

    /// How much of a mean machine the group takes, by the resource that it takes most of.
    pub fn bulk(&self, group: &[&UnitSpec]) -> i64 {
        let needs = needs(group);
        whole(
            needs.iter().map(|(resource, amount)| self.size(resource, amount)).fold(0.0, f64::max),
        )
    }
}

fn whole(strain: f64) -> i64 {
    (strain * STRAIN_SCALE).clamp(-MOST_STRAIN, MOST_STRAIN) as i64
}

/// How much `amount` more raises the square of a machine's distance from the mean share.
pub(super) fn strain(used: f64, amount: f64, offered: f64, mean_share: f64) -> f64 {
    let per_unit = 1.0 / offered.max(1.0);
    amount * per_unit * ((2.0 * used + amount) * per_unit - 2.0 * mean_share)
}

pub(super) fn needs(group: &[&UnitSpec]) -> Resources {
    group.iter().map(|unit| &unit.placement.resources).sum()
}

/// A group that is off the board, made ready to be tried on many machines.
pub(super) struct Demand<'b> {
    /// Each with its amount, and the cluster's mean share of it.
    needs: Vec<(Resource, f64, f64)>,
    siblings: Vec<&'b Tally<&'b MachineId>>,
    zones: Vec<(&'b str, Option<&'b Tally<&'b str>>)>,
    members: i64,
}

impl<'b> Demand<'b> {
    pub fn of(census: &'b Census, group: &[&'b UnitSpec]) -> Self {
        let need = |(resource, amount): (&Resource, u64)| {
            (resource.clone(), amount as f64, census.mean_share(resource, amount))
        };
        let (mut siblings, mut zones) = (Vec::new(), Vec::new());
        for unit in group {
            let Some(family) = unit.name.family() else { continue };
            siblings.extend(census.by_machine.get(&family));
            let keys = unit.placement.spread.iter().map(String::as_str);
            zones.extend(keys.map(|key| (key, census.by_zone.get(&(family, key)))));
        }
        let needs = needs(group).iter().map(need).collect();
        Self { needs, siblings, zones, members: group.len() as i64 }
    }

    /// Less the terms that are the same for all machines of one size and zone. What is left
    /// changes only when the machine does.
    pub fn within_tier(&self) -> Self {
        let needs = self.needs.iter().map(|(resource, amount, _)| (resource.clone(), *amount, 0.0));
        Self {
            needs: needs.collect(),
            siblings: self.siblings.clone(),
            zones: Vec::new(),
            members: self.members,
        }
    }

    pub fn cost(&self, host: &Host) -> Cost {
        let Machine { id, metadata, resources, .. } = host.machine;
        let in_zone = |(key, tally): &(&str, Option<&Tally<&str>>)| {
            let Some(zone) = metadata.get(*key) else { return NO_ZONE };
            tally.and_then(|tally| tally.get(zone.as_str())).copied().unwrap_or(0)
        };
        let strain = |(resource, amount, mean_share): &(Resource, f64, f64)| {
            strain(
                host.reserved.get(resource) as f64,
                *amount,
                resources.get(resource) as f64,
                *mean_share,
            )
        };
        Cost {
            zone_siblings: self.zones.iter().map(in_zone).sum(),
            siblings: self.siblings.iter().filter_map(|tally| tally.get(id)).sum(),
            strain: whole(self.needs.iter().map(strain).sum()),
            units: self.members * host.load() as i64,
        }
    }
}

impl<'a> Board<'a> {
    /// The best machine that `accepts` a group which is off the board, if any costs under `limit`.
    /// The lowest ID breaks a tie.
    pub fn cheapest(
        &self,
        group: &[&UnitSpec],
        mut limit: Option<Cost>,
        accepts: impl Fn(&Host<'a>) -> bool,
    ) -> Option<(&Host<'a>, Cost)> {
        let demand = Demand::of(&self.census, group);
        let mut best = None;
        for host in self.hosts.values() {
            let cost = demand.cost(host);
            if limit.is_none_or(|limit| cost < limit) && accepts(host) {
                (best, limit) = (Some(host), Some(cost));
            }
        }
        best.zip(limit)
    }

    /// For a group that is off the board.
    pub fn cost(&self, group: &[&UnitSpec], machine: &MachineId) -> Cost {
        let demand = Demand::of(&self.census, group);
        self.hosts.get(machine).map(|host| demand.cost(host)).unwrap_or_default()
    }
}
