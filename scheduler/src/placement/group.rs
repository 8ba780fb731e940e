//! Groups: the sets of units that `MachineOf=` keeps on one machine.

use std::collections::BTreeSet;

use fleet_model::{Resources, UnitName, UnitSpec};
use foldhash::HashMap;

/// Units that are placed and moved together. A unit that nothing is joined to is a group of one.
pub(super) type Group<'a> = Vec<&'a UnitSpec>;

/// Whether one of the units has this name.
pub(super) fn contains(units: &[&UnitSpec], name: &UnitName) -> bool {
    units.iter().any(|unit| unit.name == *name)
}

pub(super) fn names(units: &[&UnitSpec]) -> BTreeSet<UnitName> {
    units.iter().map(|unit| unit.name.clone()).collect()
}

/// What the units reserve together.
pub(super) fn total_resources(units: &[&UnitSpec]) -> Resources {
    units.iter().map(|unit| &unit.placement.resources).sum()
}

/// Splits the units into the groups that `MachineOf=` forms among them, each sorted by name.
///
/// These are the connected components of the graph, with the edges taken both ways. So a cycle is
/// simply one group.
pub(super) fn split_into_groups<'a>(units: &[&'a UnitSpec]) -> Vec<Group<'a>> {
    let followers = followers_by_target(units.iter().copied());
    let mut ungrouped: HashMap<_, _> = units.iter().map(|unit| (&unit.name, *unit)).collect();
    let mut groups = Vec::new();
    for first in units {
        let mut group = Vec::new();
        let mut to_visit = vec![&first.name];
        while let Some(name) = to_visit.pop() {
            let Some(unit) = ungrouped.remove(name) else { continue };
            group.push(unit);
            to_visit.extend(&unit.placement.machine_of);
            if let Some(followers) = followers.get(name) {
                to_visit.extend(followers.iter().map(|follower| &follower.name));
            }
        }
        if !group.is_empty() {
            group.sort_by_key(|unit| &unit.name);
            groups.push(group);
        }
    }
    groups
}

/// The names, and those of the `units` that follow one of them, directly or through others.
pub(super) fn with_followers<'a>(
    names: impl IntoIterator<Item = &'a UnitName>,
    units: impl IntoIterator<Item = &'a UnitSpec>,
) -> BTreeSet<&'a UnitName> {
    let mut to_visit: Vec<_> = names.into_iter().collect();
    let mut found = BTreeSet::new();
    // There are usually no names, and then the units need not be indexed.
    if to_visit.is_empty() {
        return found;
    }
    let mut followers = followers_by_target(units);
    while let Some(name) = to_visit.pop() {
        found.insert(name);
        // Each list is taken out as it is used, so that a cycle ends.
        if let Some(followers) = followers.remove(name) {
            to_visit.extend(followers.iter().map(|follower| &follower.name));
        }
    }
    found
}

fn followers_by_target<'a>(
    units: impl IntoIterator<Item = &'a UnitSpec>,
) -> HashMap<&'a UnitName, Vec<&'a UnitSpec>> {
    let mut followers = HashMap::<_, Vec<_>>::default();
    for unit in units {
        for target in &unit.placement.machine_of {
            followers.entry(target).or_default().push(unit);
        }
    }
    followers
}
