//! Simulating the loss of a machine or a zone, for `headroom.rs` and `loss.rs`.

use std::collections::BTreeMap;

use fleet_model::{FailureDomain, MachineId, UnitSpec};

use super::group::{Group, split_into_groups};
use super::queue::sort_hardest_first;
use super::select::place_in_order;
use super::state::PlanState;
use super::totals::ResourceTotals;

/// Machines that would be lost together.
pub(super) struct Failure<'a> {
    /// Their value of the failure domain's metadata key, or `None` for a machine that fails alone.
    pub zone: Option<&'a str>,
    pub machines: Vec<&'a MachineId>,
}

/// Each zone of the failure domain, and then each machine that is in none.
pub(super) fn possible_failures<'a>(
    state: &PlanState<'a>,
    domain: &FailureDomain,
) -> Vec<Failure<'a>> {
    let mut zones = BTreeMap::<_, Vec<_>>::new();
    let mut alone = Vec::new();
    for (&id, host) in &state.hosts {
        let zone = match domain {
            FailureDomain::Metadata(key) => host.machine.metadata.get(key),
            FailureDomain::Machine => None,
        };
        match zone {
            Some(zone) => zones.entry(zone.as_str()).or_default().push(id),
            None => alone.push(Failure { zone: None, machines: vec![id] }),
        }
    }
    let zones = zones.into_iter().map(|(zone, machines)| Failure { zone: Some(zone), machines });
    zones.chain(alone).collect()
}

/// Takes the machines away, places their units elsewhere, and calls `on_stranded` for each group that
/// finds no machine. Then it puts every unit and machine back.
///
/// This runs once for each machine or zone. So it undoes its changes instead of working on a clone,
/// which would cost as much as the cluster is large.
pub(super) fn simulate<'a>(
    state: &mut PlanState<'a>,
    failure: &Failure<'a>,
    on_stranded: impl FnMut(&PlanState<'a>, &[&'a UnitSpec]),
) {
    state.try_out(&failure.machines, |state| lose_and_restore(state, failure, on_stranded));
}

fn lose_and_restore<'a>(
    state: &mut PlanState<'a>,
    failure: &Failure<'a>,
    mut on_stranded: impl FnMut(&PlanState<'a>, &[&'a UnitSpec]),
) {
    let saved_bindings = state.bindings.clone();
    let saved_reasons = std::mem::take(&mut state.reasons);
    let saved_units: Vec<_> =
        failure.machines.iter().map(|&machine| (machine, state.units_on(machine))).collect();

    let mut lost_hosts = Vec::new();
    let mut groups = Vec::new();
    for (machine, units) in &saved_units {
        state.unplace(units);
        // This plan may only just have placed a unit, and then no stored record binds it yet.
        for unit in units.iter().filter(|unit| state.cluster.is_bound(unit)) {
            state.bindings.insert(&unit.name, machine);
        }
        lost_hosts.extend(state.hosts.remove_entry(machine));
        groups.extend(split_into_groups(units));
    }
    state.totals = ResourceTotals::of(&state.hosts);

    sort_hardest_first(state, &mut groups);
    for group in place_all_that_fit(state, &groups) {
        on_stranded(state, &group);
    }

    for group in &groups {
        state.unplace(group);
    }
    state.hosts.extend(lost_hosts);
    state.totals = ResourceTotals::of(&state.hosts);
    for (machine, units) in &saved_units {
        state.place(machine, units);
    }
    state.bindings = saved_bindings;
    state.reasons = saved_reasons;
}

/// Places the groups, and returns those that fit nowhere.
fn place_all_that_fit<'a>(state: &mut PlanState<'a>, groups: &[Group<'a>]) -> Vec<Group<'a>> {
    let mut remaining = groups.to_vec();
    // A group that makes a global yield may free room for one that was tried before it.
    loop {
        let stranded = place_in_order(state, &remaining);
        if stranded.len() == remaining.len() {
            return stranded;
        }
        remaining = stranded;
    }
}
