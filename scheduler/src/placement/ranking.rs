//! The machines in order of cost, for placing many like groups without trying every machine for each.
//!
//! Machines of one size in one zone differ in cost only by what they hold. So each such tier is
//! kept sorted, a placement moves one machine within it, and only the tiers' best are compared.

use std::collections::BTreeSet;

use fleet_model::{MachineId, PlacementOptions, UnitSpec};
use foldhash::{HashMap, HashMapExt};

use super::board::{Board, Host};
use super::cost::{Cost, Demand, needs};

/// One ranking serves all groups of a kind.
pub(super) fn kind<'a>(group: &[&'a UnitSpec]) -> Vec<impl Ord + use<'a>> {
    let of = |unit: &&'a UnitSpec| {
        let PlacementOptions { resources, metadata, comparisons, machine_id, spread, .. } =
            &unit.placement;
        (resources, metadata, comparisons, machine_id, spread)
    };
    group.iter().map(of).collect()
}

pub(super) struct Ranking<'a> {
    /// The group that was ranked for last.
    group: Vec<&'a UnitSpec>,
    tiers: Vec<BTreeSet<(Cost, &'a MachineId)>>,
    places: HashMap<&'a MachineId, (usize, Cost)>,
    /// Machines whose entries are out of date.
    stale: Vec<&'a MachineId>,
    /// Machines that have turned down a group of the present templates, and so are not asked again.
    declined: Vec<&'a MachineId>,
}

impl<'a> Ranking<'a> {
    /// `None` if the groups, which are of one kind, are too few to repay the sorting.
    pub fn of(board: &Board<'a>, groups: &[Vec<&'a UnitSpec>]) -> Option<Self> {
        const FEWEST: usize = 6;
        let group = groups.first().filter(|_| groups.len() >= FEWEST)?;
        let (demand, needs) = (Demand::of(&board.census, group).within_tier(), needs(group));
        let (mut numbers, mut tiers, mut traits) =
            (HashMap::default(), Vec::<Vec<_>>::new(), Vec::new());
        let mut places = HashMap::with_capacity(board.hosts.len());
        for (&id, host) in board
            .hosts
            .iter()
            .filter(|(_, host)| group.iter().all(|unit| host.machine.suits(unit).is_ok()))
        {
            traits.clear();
            traits.extend(
                needs
                    .iter()
                    .map(|(resource, _)| Trait::Offers(host.machine.resources.get(resource))),
            );
            traits.extend(
                group
                    .iter()
                    .flat_map(|unit| &unit.placement.spread)
                    .map(|key| Trait::Zone(host.machine.metadata.get(key))),
            );
            let tier = numbers.get(&traits).copied().unwrap_or_else(|| {
                numbers.insert(traits.clone(), tiers.len());
                tiers.push(Vec::new());
                tiers.len() - 1
            });
            let cost = demand.cost(host);
            tiers[tier].push((cost, id));
            places.insert(id, (tier, cost));
        }
        let tiers = tiers.into_iter().map(BTreeSet::from_iter).collect();
        Some(Self { group: group.clone(), tiers, places, stale: Vec::new(), declined: Vec::new() })
    }

    /// Notes that what the machine holds has changed.
    pub fn touch(&mut self, machine: &'a MachineId) {
        self.stale.push(machine);
    }

    /// The cheapest machine that `accepts` the group, of those that have not declined one like it.
    pub fn best<'b>(
        &mut self,
        board: &'b Board<'a>,
        group: &[&'a UnitSpec],
        accepts: impl Fn(&Host<'a>) -> bool,
    ) -> Option<&'b Host<'a>> {
        if !self.group.iter().zip(group).all(|(last, unit)| {
            last.name.family() == unit.name.family() && last.file.id() == unit.file.id()
        }) {
            let siblings = self
                .group
                .iter()
                .chain(group)
                .flat_map(|unit| board.census.machines_with_siblings(unit));
            self.stale.extend(siblings.chain(self.declined.drain(..)));
            self.group = group.to_vec();
        }
        let demand = Demand::of(&board.census, group);
        let within_tier = demand.within_tier();
        for id in self.stale.drain(..) {
            let Some(((tier, cost), host)) = self.places.get_mut(id).zip(board.hosts.get(id))
            else {
                continue;
            };
            self.tiers[*tier].remove(&(*cost, id));
            *cost = within_tier.cost(host);
            self.tiers[*tier].insert((*cost, id));
        }
        let head = |tier: &BTreeSet<(Cost, &'a MachineId)>| {
            let (id, host) = board.hosts.get_key_value(tier.first()?.1)?;
            Some((demand.cost(host), *id, host))
        };
        let mut heads: Vec<_> = self.tiers.iter().map(head).collect();
        loop {
            let candidates =
                heads.iter().enumerate().filter_map(|(tier, head)| Some((tier, (*head)?)));
            let (tier, (_, id, host)) = candidates.min_by_key(|(_, (cost, id, _))| (*cost, *id))?;
            if accepts(host) {
                return Some(host);
            }
            self.tiers[tier].pop_first();
            self.declined.push(id);
            heads[tier] = head(&self.tiers[tier]);
        }
    }
}

/// What the machines of one tier have in common.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Trait<'a> {
    Offers(u64),
    Zone(Option<&'a String>),
}
