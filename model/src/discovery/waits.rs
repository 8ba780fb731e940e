//! Finds units whose `WaitFor=` options would keep each other from ever starting.

use std::collections::{BTreeMap, BTreeSet};

use super::name::ServiceOrUnit;
use crate::name::UnitName;
use crate::unit::spec::UnitSpec;

/// Units that wait for each other. The first is also the last.
#[derive(Debug, thiserror::Error)]
#[error("WaitFor= forms a cycle, so none of these could start: {}", .0.join(" waits for "))]
pub struct WaitCycle(Vec<String>);

/// Fails if one of the `new` units is in a cycle, or waits for one. `others` are the rest.
///
/// A service needs only one instance that can start. What no unit provides may yet be submitted, so
/// it makes no cycle.
pub fn check_waits<'a>(
    new: &[&'a UnitSpec],
    others: impl IntoIterator<Item = &'a UnitSpec>,
) -> Result<(), WaitCycle> {
    let units: BTreeMap<_, _> =
        others.into_iter().chain(new.iter().copied()).map(|spec| (&spec.name, spec)).collect();
    let blocked = blocked_subjects(units.into_values().collect());
    let next = |spec: &UnitSpec| {
        let mut waits = spec.discovery().waits_for.iter();
        waits.find_map(|subject| blocked.get(subject).copied())
    };

    let Some(first) = new.iter().find_map(|spec| next(spec)) else { return Ok(()) };
    let mut path: Vec<&UnitName> = Vec::new();
    for spec in std::iter::successors(Some(first), |spec| next(spec)) {
        if let Some(start) = path.iter().position(|name| **name == spec.name) {
            let names = path[start..].iter().copied().chain([&spec.name]);
            return Err(WaitCycle(names.map(ToString::to_string).collect()));
        }
        path.push(&spec.name);
    }
    Ok(())
}

/// What could never get ready, each with one of the units that it stands for.
fn blocked_subjects(mut waiting: Vec<&UnitSpec>) -> BTreeMap<ServiceOrUnit, &UnitSpec> {
    let mut blocked = BTreeMap::new();
    for spec in &waiting {
        blocked.extend(subjects_of(spec).map(|subject| (subject, *spec)));
    }
    loop {
        let can_start = |spec: &mut &UnitSpec| {
            spec.discovery().waits_for.iter().all(|subject| !blocked.contains_key(subject))
        };
        let freed: BTreeSet<_> = waiting.extract_if(.., can_start).flat_map(subjects_of).collect();
        if freed.is_empty() {
            return blocked;
        }
        blocked.retain(|subject, _| !freed.contains(subject));
    }
}

fn subjects_of(spec: &UnitSpec) -> impl Iterator<Item = ServiceOrUnit> {
    let service = spec.discovery().service.clone().map(ServiceOrUnit::Service);
    service.into_iter().chain([ServiceOrUnit::Unit(spec.name.clone())])
}
