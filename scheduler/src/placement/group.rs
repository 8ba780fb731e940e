//! The graph that `MachineOf=` draws between units.

use std::collections::BTreeSet;

use fleet_model::{UnitName, UnitSpec};
use foldhash::HashMap;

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

/// The names, and all of `units` that follow one of them, directly or not.
pub(super) fn with_followers<'a>(
    names: impl IntoIterator<Item = &'a UnitName>,
    units: impl IntoIterator<Item = &'a UnitSpec>,
) -> BTreeSet<&'a UnitName> {
    let mut pending: Vec<_> = names.into_iter().collect();
    let mut found = BTreeSet::new();
    if pending.is_empty() {
        return found;
    }
    let mut followers = followers_by_target(units);
    while let Some(name) = pending.pop() {
        found.insert(name);
        pending.extend(followers.remove(name).into_iter().flatten().map(|unit| &unit.name));
    }
    found
}

/// Splits the units into the sets that `MachineOf=` joins among them, each sorted by name.
pub(super) fn joined<'a>(units: &[&'a UnitSpec]) -> Vec<Vec<&'a UnitSpec>> {
    let followers = followers_by_target(units.iter().copied());
    let mut ungrouped: HashMap<_, _> = units.iter().map(|unit| (&unit.name, *unit)).collect();
    let mut groups = Vec::new();
    for first in units {
        let mut group = Vec::new();
        let mut pending = vec![&first.name];
        while let Some(name) = pending.pop() {
            let Some(unit) = ungrouped.remove(name) else { continue };
            group.push(unit);
            pending.extend(&unit.placement.machine_of);
            pending.extend(followers.get(name).into_iter().flatten().map(|unit| &unit.name));
        }
        if !group.is_empty() {
            group.sort_by_key(|unit| &unit.name);
            groups.push(group);
        }
    }
    groups
}
