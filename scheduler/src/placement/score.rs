//! Which of the feasible machines is best. Placing, moving and rebalancing all ask here.
//!
//! The aim is an even cluster, so a score says how much less even the cluster becomes when a group
//! is put on a machine. **A lower score is better.**

use std::ops::{Add, Sub};

use fleet_model::{Machine, MachineId, Resource, UnitSpec};

use super::group::total_resources;
use super::host::Host;
use super::spread::{CountByMachine, CountByZone};
use super::state::PlanState;
use super::totals::ResourceTotals;

/// Scores are whole numbers, so that their sums are exact. This is what 1.0 becomes.
const FIXED_POINT_ONE: f64 = (1_u64 << 44) as f64;
/// The largest fixed-point value, which leaves room to add many of them in an `i64`.
const FIXED_POINT_MAX: f64 = (1_u64 << 52) as f64;
/// A machine without the `Spread=` key is in no zone, which is worse than being in a crowded one.
const NO_ZONE_PENALTY: i64 = 1 << 32;
/// A move must narrow the gap between two machines by more than this share of the mean utilization.
const REBALANCE_TOLERANCE: f64 = 0.02;

/// What putting a group on a machine adds to the cluster's unevenness.
///
/// Scores are compared field by field, so a later field only breaks a tie in the earlier ones.
///
/// Each field is the rise in a sum of squares over the whole cluster. A move that lowers its group's
/// score therefore lowers that sum, which is why such moves cannot go round in a circle.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Score {
    /// Instances of the same template in the machine's zone.
    pub zone_siblings: i64,
    /// Instances of the same template on the machine.
    pub siblings: i64,
    /// The sum of [`imbalance`] over the resources that the group reserves, in fixed point.
    pub imbalance: i64,
    /// Units of any kind on the machine, counted once for each member of the group.
    pub units: i64,
}

impl Score {
    fn combine(self, other: Self, operator: fn(i64, i64) -> i64) -> Self {
        Self {
            zone_siblings: operator(self.zone_siblings, other.zone_siblings),
            siblings: operator(self.siblings, other.siblings),
            imbalance: operator(self.imbalance, other.imbalance),
            units: operator(self.units, other.units),
        }
    }
}

impl Add for Score {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.combine(other, i64::saturating_add)
    }
}

impl Sub for Score {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.combine(other, i64::saturating_sub)
    }
}

/// How much reserving `amount` more raises the square of a machine's distance from the mean.
///
/// With `u = used / offered` and `a = amount / offered`, this is `(u + a - mean)² - (u - mean)²`,
/// multiplied out.
pub(super) fn imbalance(used: f64, amount: f64, offered: f64, mean_utilization: f64) -> f64 {
    let scale = 1.0 / offered.max(1.0);
    amount * scale * ((2.0 * used + amount) * scale - 2.0 * mean_utilization)
}

fn to_fixed_point(value: f64) -> i64 {
    (value * FIXED_POINT_ONE).clamp(-FIXED_POINT_MAX, FIXED_POINT_MAX) as i64
}

/// How much of an average machine the group takes, by the resource that it takes most of.
pub(super) fn dominant_share(totals: &ResourceTotals, group: &[&UnitSpec]) -> i64 {
    let resources = total_resources(group);
    let shares =
        resources.iter().map(|(resource, amount)| totals.share_of_mean_machine(resource, amount));
    to_fixed_point(shares.fold(0.0, f64::max))
}

/// The gain that a move must exceed to be worth a restart of the group.
pub(super) fn minimum_gain(state: &PlanState, group: &[&UnitSpec]) -> Score {
    let PlanState { totals, weights, .. } = state;
    let resources = total_resources(group);
    if resources.is_empty() {
        return Score::default();
    }
    let tolerated = resources.iter().map(|(resource, amount)| {
        let share = totals.share_of_mean_machine(resource, amount);
        let tolerated_gap = REBALANCE_TOLERANCE * totals.mean_utilization(resource, 0);
        weights.squared(resource) * 2.0 * share * tolerated_gap
    });
    Score {
        // The 1 covers rounding.
        imbalance: to_fixed_point(tolerated.sum()) + 1,
        // A better count of units alone does not move a group that reserves resources.
        units: i64::MAX,
        ..Score::default()
    }
}

/// Scores many machines for one group, which must not be placed.
///
/// All that depends on the group alone is looked up once, when the scorer is made.
pub(super) struct Scorer<'s> {
    demands: Vec<Demand>,
    /// There is an entry for each member whose template has been counted.
    siblings: Vec<&'s CountByMachine<'s>>,
    spreads: Vec<SpreadKey<'s>>,
    members: i64,
}

/// What the group reserves of one resource.
#[derive(Clone)]
struct Demand {
    resource: Resource,
    amount: f64,
    /// The cluster's utilization of the resource once the group is placed.
    mean_utilization: f64,
    squared_weight: f64,
}

/// One `Spread=` key of one member.
struct SpreadKey<'s> {
    key: &'s str,
    counts: Option<&'s CountByZone<'s>>,
}

impl SpreadKey<'_> {
    fn siblings_in_zone_of(&self, machine: &Machine) -> i64 {
        let Some(zone) = machine.metadata.get(self.key) else { return NO_ZONE_PENALTY };
        let count = self.counts.and_then(|counts| counts.get(zone.as_str()));
        count.copied().unwrap_or(0)
    }
}

impl Demand {
    fn imbalance_on(&self, host: &Host) -> f64 {
        let used = host.reserved.get(&self.resource) as f64;
        let offered = host.machine.resources.get(&self.resource) as f64;
        self.squared_weight * imbalance(used, self.amount, offered, self.mean_utilization)
    }
}

impl<'s> Scorer<'s> {
    pub fn new(state: &'s PlanState, group: &[&'s UnitSpec]) -> Self {
        let mut siblings = Vec::new();
        let mut spreads = Vec::new();
        for unit in group {
            let Some(template) = unit.name.family() else { continue };
            debug_assert!(
                state.spread.is_counted(template) || state.cluster.settled.ids().next().is_none(),
                "{} is scored without its siblings on settled machines",
                unit.name
            );
            if let Some(counts) = state.spread.by_machine(template) {
                siblings.push(counts);
            }
            for key in &unit.placement.spread {
                spreads.push(SpreadKey { key, counts: state.spread.by_zone(template, key) });
            }
        }
        let demand = |(resource, amount): (&Resource, u64)| Demand {
            resource: resource.clone(),
            amount: amount as f64,
            mean_utilization: state.totals.mean_utilization(resource, amount),
            squared_weight: state.weights.squared(resource),
        };
        let demands = total_resources(group).iter().map(demand).collect();
        Self { demands, siblings, spreads, members: group.len() as i64 }
    }

    /// A scorer without the terms that are equal for all machines of one size in one zone.
    ///
    /// It puts such machines in the same order. But its score for a machine changes only when that
    /// machine's own units do, which is what lets `ranking.rs` keep them sorted.
    pub fn within_tier(&self) -> Self {
        let without_mean = |demand: &Demand| Demand { mean_utilization: 0.0, ..demand.clone() };
        Self {
            demands: self.demands.iter().map(without_mean).collect(),
            siblings: self.siblings.clone(),
            spreads: Vec::new(),
            members: self.members,
        }
    }

    pub fn score(&self, host: &Host) -> Score {
        let in_zones = self.spreads.iter().map(|spread| spread.siblings_in_zone_of(host.machine));
        let on_machine = self.siblings.iter().filter_map(|counts| counts.get(host.id()));
        let imbalances = self.demands.iter().map(|demand| demand.imbalance_on(host));
        Score {
            zone_siblings: in_zones.sum(),
            siblings: on_machine.sum(),
            imbalance: to_fixed_point(imbalances.sum()),
            units: self.members * host.unit_count() as i64,
        }
    }
}

/// A machine, with its score for some group.
#[derive(Clone, Copy)]
pub(super) struct ScoredHost<'s, 'a> {
    pub host: &'s Host<'a>,
    pub score: Score,
}

/// The score of one machine for a group that is not placed.
pub(super) fn score_on(state: &PlanState, group: &[&UnitSpec], machine: &MachineId) -> Score {
    let scorer = Scorer::new(state, group);
    state.hosts.get(machine).map(|host| scorer.score(host)).unwrap_or_default()
}

/// The best machine that `accepts` a group which is not placed, among those that score below
/// `to_beat`. The lowest ID wins a tie.
pub(super) fn best_host<'s, 'a>(
    state: &'s PlanState<'a>,
    group: &[&UnitSpec],
    mut to_beat: Option<Score>,
    accepts: impl Fn(&Host<'a>) -> bool,
) -> Option<ScoredHost<'s, 'a>> {
    let scorer = Scorer::new(state, group);
    let mut best = None;
    for host in state.hosts.values() {
        // Scoring is much cheaper than checking feasibility, so only a would-be winner is checked.
        let score = scorer.score(host);
        if to_beat.is_none_or(|to_beat| score < to_beat) && accepts(host) {
            best = Some(ScoredHost { host, score });
            to_beat = Some(score);
        }
    }
    best
}
