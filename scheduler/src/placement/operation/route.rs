//! Which units a step takes, and where to. A proposal and the real run both ask here.

use std::collections::BTreeSet;

use fleet_model::{Destination, Machine, MachineId, Request, UnitName, UnitSpec};

use crate::placement::feasibility::{can_leave, check_move};
use crate::placement::group::{Group, split_into_groups};
use crate::placement::host::Host;
use crate::placement::queue::{complete_groups, was_displaced};
use crate::placement::rejection::{Rejections, summarize};
use crate::placement::select::select_host;
use crate::placement::state::PlanState;

/// The units, with all that `MachineOf=` joins to them on `machine`.
///
/// With no machine, the units are unplaced, and they take along the displaced units that are joined
/// to them. A follower that has never had a machine must not be able to hold up their move.
pub(in crate::placement) fn group_of<'a>(
    state: &PlanState<'a>,
    machine: Option<&MachineId>,
    units: &BTreeSet<UnitName>,
) -> Group<'a> {
    let mut groups = match machine {
        Some(machine) => split_into_groups(&state.units_on(machine)),
        None => {
            let mut unplaced = state.unplaced_units();
            unplaced.retain(|unit| units.contains(&unit.name) || was_displaced(state, unit));
            complete_groups(state, unplaced)
        }
    };
    groups.retain(|group| group.iter().any(|unit| units.contains(&unit.name)));
    groups.concat()
}

/// Whether the request lets units go to the machine.
pub(in crate::placement) fn is_allowed_destination(request: &Request, machine: &Machine) -> bool {
    match request {
        Request::Move { to, exclude, .. } => to.includes(machine) && !exclude.contains(&machine.id),
        Request::Drain { machines, .. } => !machines.contains(&machine.id),
        Request::Rebalance { .. } => true,
    }
}

/// Where the group can go: to `only` if that is given, or else to the best machine.
///
/// The error is the detail for the step, in the operator's terms.
pub(in crate::placement) fn find_destination<'a>(
    state: &mut PlanState<'a>,
    request: &Request,
    from: &MachineId,
    group: &[&'a UnitSpec],
    only: Option<&MachineId>,
) -> Result<&'a MachineId, String> {
    if let Some(why) = why_it_must_stay(state, request, from, group) {
        return Err(why);
    }
    let is_candidate = |host: &Host| {
        // A machine cannot have two copies of a unit, so one with an old copy is out.
        let has_a_copy = || group.iter().any(|unit| host.regular.contains(&unit.name));
        host.id() != from
            && only.is_none_or(|only| host.id() == only)
            && is_allowed_destination(request, host.machine)
            && !has_a_copy()
    };
    state.without(group, |state| {
        let is_feasible =
            |host: &Host<'a>| is_candidate(host) && check_move(state, host, group).is_ok();
        if let Some(host) = select_host(state, group, is_feasible) {
            return Ok(host.id());
        }
        let candidates = state.hosts.values().filter(|host| is_candidate(host));
        let rejections = candidates
            .filter_map(|host| Some((host.id(), check_move(state, host, group).err()?)))
            .collect();
        Err(why_no_destination(request, group, &rejections))
    })
}

/// Why the group may not leave its machine at all, if it may not.
fn why_it_must_stay<'a>(
    state: &PlanState<'a>,
    request: &Request,
    from: &MachineId,
    group: &[&'a UnitSpec],
) -> Option<String> {
    if let Some(unit) = group.iter().find(|unit| state.frozen.contains(&unit.name)) {
        return Some(format!("a record that {} depends on cannot be read", unit.name));
    }
    let is_named = |unit: &UnitSpec| match request {
        Request::Move { units, .. } => units.contains(&unit.name),
        Request::Drain { .. } | Request::Rebalance { .. } => false,
    };
    if let Some(unit) = group.iter().find(|unit| unit.waits_for_its_machine() && !is_named(unit)) {
        let name = &unit.name;
        return Some(format!(
            "{name} has OnMachineLoss=wait, so it goes only when named in a move"
        ));
    }
    if let Some(unit) = group.iter().find(|unit| state.cluster.has_data(unit))
        && let Some(why) = why_data_keeps_it(request, &unit.name)
    {
        return Some(why);
    }
    // A drain is going to stop the machine's globals anyway.
    if matches!(request, Request::Drain { .. }) {
        return None;
    }
    let host = state.hosts.get(from)?;
    if !can_leave(state, host, group) {
        return Some("its leaving would start a global that stops another".into());
    }
    None
}

/// Why the request does not move a unit that has data on its machine, unless it does.
fn why_data_keeps_it(request: &Request, name: &UnitName) -> Option<String> {
    match request {
        Request::Move { leave_data: true, .. } => None,
        Request::Drain { .. } => Some(format!(
            "{name} has its data there, and comes back when the machine is uncordoned"
        )),
        Request::Move { .. } | Request::Rebalance { .. } => Some(format!(
            "{name} has its data there, and would start without it; \
             to move it all the same, add --leave-data"
        )),
    }
}

fn why_no_destination(request: &Request, group: &[&UnitSpec], rejections: &Rejections) -> String {
    if let Some(first) = group.first()
        && !rejections.is_empty()
    {
        return summarize(&first.name, rejections);
    }
    // No machine was even a candidate.
    match request {
        Request::Move { to: Destination::Machine(to), .. } => {
            format!("machine {} is gone, or still has an old copy", to.short())
        }
        _ => "there is no other machine to go to".into(),
    }
}
