//! A sorted index of the machines, for placing many similar groups quickly.
//!
//! Scoring every machine for every group would take 500 million scores for 100,000 units on 5,000
//! machines. One sorted list would not help, because each placement changes the cluster's mean
//! utilization and a zone's count, and with those the score of every machine.
//!
//! But those terms are equal for machines of one size in one zone. Call such a set a *tier*. Within
//! a tier, the order depends only on what each machine holds. So each tier is kept sorted, a
//! placement moves one machine within its tier, and only the tiers' best machines get a full score.

use std::collections::{BTreeMap, BTreeSet};

use fleet_model::{Confinement, Feature, MachineId, Resources, UnitSpec};
use foldhash::{HashMap, HashMapExt};

use super::group::{Group, total_resources};
use super::host::Host;
use super::score::{Score, ScoredHost, Scorer};
use super::state::PlanState;

/// With fewer groups than this, sorting the machines costs more than it saves.
const MIN_GROUPS: usize = 6;

/// The options of a unit that decide which machines a ranking holds, and in which tiers. They
/// must include all that `Machine::suits` reads.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Shape<'a, Comparisons> {
    resources: &'a Resources,
    metadata: &'a BTreeMap<String, BTreeSet<String>>,
    /// The model does not export this type, and it only needs to be compared.
    comparisons: &'a Comparisons,
    machine_id: &'a Option<MachineId>,
    spread: &'a BTreeSet<String>,
    confinement: Option<&'a Confinement>,
    newest_feature: Option<Feature>,
}

/// The shapes of the members. One ranking serves all groups for which this is equal.
pub(super) fn shape_of<'a>(group: &[&'a UnitSpec]) -> impl Ord + use<'a> {
    let shape = |unit: &&'a UnitSpec| Shape {
        resources: &unit.placement.resources,
        metadata: &unit.placement.metadata,
        comparisons: &unit.placement.comparisons,
        machine_id: &unit.placement.machine_id,
        spread: &unit.placement.spread,
        confinement: unit.placement.confinement.as_deref(),
        newest_feature: unit.placement.newest_feature,
    };
    group.iter().map(shape).collect::<Vec<_>>()
}

/// One of the things that the machines of a tier have in common.
#[derive(Clone, PartialEq, Eq, Hash)]
enum TierAttribute<'a> {
    /// How much they offer of a resource that the groups reserve.
    Offers(u64),
    /// Their value of a `Spread=` key.
    Zone(Option<&'a String>),
}

/// Machines in order of [`Scorer::within_tier`], and then of ID.
type Tier<'a> = BTreeSet<(Score, &'a MachineId)>;

/// Where to find a machine in the ranking.
struct Position {
    tier: usize,
    score: Score,
}

/// The machines that suit groups of one shape, sorted within their tiers.
pub(super) struct Ranking<'a> {
    /// A group of the templates and unit files that the scores are for.
    scored_for: Group<'a>,
    tiers: Vec<Tier<'a>>,
    positions: HashMap<&'a MachineId, Position>,
    /// Machines whose entries are out of date.
    stale: Vec<&'a MachineId>,
    /// Machines that have rejected a group like `scored_for`. They are out of their tiers, so that
    /// each further instance does not have to be rejected by them too.
    rejected: Vec<&'a MachineId>,
}

impl<'a> Ranking<'a> {
    /// Ranks the machines for groups of one shape, unless the groups are too few to repay that.
    pub fn new(state: &PlanState<'a>, groups: &[Group<'a>]) -> Option<Self> {
        if groups.len() < MIN_GROUPS {
            return None;
        }
        let group = groups.first()?;
        let scorer = Scorer::new(state, group).within_tier();
        let resources = total_resources(group);

        let mut tiers = Vec::<Vec<_>>::new();
        let mut tier_by_attributes = HashMap::default();
        let mut positions = HashMap::with_capacity(state.hosts.len());
        // One buffer serves all machines, as most of them belong to a tier that exists already.
        let mut attributes = Vec::new();
        for (&id, host) in &state.hosts {
            if !group.iter().all(|unit| host.machine.suits(unit).is_ok()) {
                continue;
            }
            attributes.clear();
            for (resource, _) in resources.iter() {
                attributes.push(TierAttribute::Offers(host.machine.resources.get(resource)));
            }
            for key in group.iter().flat_map(|unit| &unit.placement.spread) {
                attributes.push(TierAttribute::Zone(host.machine.metadata.get(key)));
            }
            let tier = match tier_by_attributes.get(&attributes) {
                Some(&tier) => tier,
                None => {
                    let tier = tiers.len();
                    tier_by_attributes.insert(attributes.clone(), tier);
                    tiers.push(Vec::new());
                    tier
                }
            };
            let score = scorer.score(host);
            tiers[tier].push((score, id));
            positions.insert(id, Position { tier, score });
        }
        Some(Self {
            scored_for: group.clone(),
            tiers: tiers.into_iter().map(Tier::from_iter).collect(),
            positions,
            stale: Vec::new(),
            rejected: Vec::new(),
        })
    }

    /// Notes that the machine's units have changed.
    pub fn invalidate(&mut self, machine: &'a MachineId) {
        self.stale.push(machine);
    }

    /// The best machine that `accepts` the group, among those that have not rejected one like it.
    ///
    /// `None` does not prove that no machine would do, so the caller must then try them all.
    pub fn best_host<'s>(
        &mut self,
        state: &'s PlanState<'a>,
        group: &[&'a UnitSpec],
        accepts: impl Fn(&Host<'a>) -> bool,
    ) -> Option<&'s Host<'a>> {
        if !self.is_scored_for(group) {
            self.switch_to(state, group);
        }
        let scorer = Scorer::new(state, group);
        self.rescore_stale(state, &scorer.within_tier());

        let best_of = |tier: &Tier<'a>| {
            let (_, id) = tier.first()?;
            let host = state.hosts.get(id)?;
            Some(ScoredHost { host, score: scorer.score(host) })
        };
        let mut candidates: Vec<_> = self.tiers.iter().map(best_of).collect();
        loop {
            let (tier, host) = best_candidate(&candidates)?;
            if accepts(host) {
                return Some(host);
            }
            self.tiers[tier].pop_first();
            self.rejected.push(host.id());
            candidates[tier] = best_of(&self.tiers[tier]);
        }
    }

    fn is_scored_for(&self, group: &[&UnitSpec]) -> bool {
        self.scored_for.iter().zip(group).all(|(scored, unit)| {
            scored.name.family() == unit.name.family() && scored.file.id() == unit.file.id()
        })
    }

    /// Prepares for a group of other templates or unit files.
    ///
    /// The shape is the same, so a score changes only on machines that have an instance of the old
    /// templates or of the new ones. The machines that rejected the old ones get another chance.
    fn switch_to(&mut self, state: &PlanState<'a>, group: &[&'a UnitSpec]) {
        for unit in self.scored_for.iter().chain(group) {
            self.stale.extend(state.spread.machines_with_siblings(unit));
        }
        self.stale.append(&mut self.rejected);
        self.scored_for = group.to_vec();
    }

    fn rescore_stale(&mut self, state: &PlanState<'a>, within_tier: &Scorer) {
        for id in self.stale.drain(..) {
            let Some(position) = self.positions.get_mut(id) else { continue };
            let Some(host) = state.hosts.get(id) else { continue };
            let tier = &mut self.tiers[position.tier];
            tier.remove(&(position.score, id));
            position.score = within_tier.score(host);
            tier.insert((position.score, id));
        }
    }
}

/// The best of the tiers' candidates, with the number of its tier. The lowest ID wins a tie.
fn best_candidate<'s, 'a>(
    candidates: &[Option<ScoredHost<'s, 'a>>],
) -> Option<(usize, &'s Host<'a>)> {
    let by_tier = candidates.iter().enumerate();
    let present = by_tier.filter_map(|(tier, candidate)| Some((tier, candidate.as_ref()?)));
    let (tier, best) =
        present.min_by_key(|(_, candidate)| (candidate.score, candidate.host.id()))?;
    Some((tier, best.host))
}
