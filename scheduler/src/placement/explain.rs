//! The question behind `fleetctl explain`: what keeps this unit off each machine?

use std::collections::BTreeMap;

use fleet_model::{Cluster, MachineId, Obstacle, UnitName, UnitSpec};

use super::feasibility::check_placement;
use super::group::contains;
use super::headroom;
use super::host::Host;
use super::keep::keep_valid_assignments;
use super::queue::pending_groups;
use super::rejection::Cause;
use super::state::PlanState;

/// For each live machine, what rules the unit out there. `None` means that nothing does.
///
/// The unit need not be loaded. If it is pending, the answer is for its whole group.
pub fn explain(cluster: &Cluster, unit: &UnitSpec) -> BTreeMap<MachineId, Option<String>> {
    let name = &unit.name;
    let state = keep_valid_assignments(cluster);
    let pending_group = pending_groups(&state).into_iter().find(|group| contains(group, name));
    let group = pending_group.unwrap_or_else(|| vec![unit]);

    let obstacle_on = |host| {
        if state.is_global(name) {
            obstacle_to_loaded_global(cluster, host, name).map(in_detail)
        } else if state.is_placed_on(name, host.id()) {
            None
        } else if unit.placement.global {
            check_new_global(host, unit).err().map(in_detail)
        } else {
            obstacle_to_group(&state, host, name, &group)
        }
    };
    state.hosts.values().map(|host| (host.id().clone(), obstacle_on(host))).collect()
}

/// Why the machine's agent does not admit a global that is loaded or launched.
fn obstacle_to_loaded_global(cluster: &Cluster, host: &Host, name: &UnitName) -> Option<Obstacle> {
    let assigned = cluster.assignments_on(host.id());
    let (_, verdict) = cluster.admission(host.machine, assigned).remove(name)?;
    verdict.err()
}

/// Checks a global that is not loaded. It would be the last in line, behind all that is there.
fn check_new_global(host: &Host, global: &UnitSpec) -> Result<(), Obstacle> {
    let mut present = host.regular.clone();
    for other in &host.globals {
        present.add(other);
    }
    present.check(host.machine, global)?;
    host.machine.has_room(&[&host.reserved], &global.placement.resources).map_err(Obstacle::NoRoom)
}

fn obstacle_to_group<'a>(
    state: &PlanState<'a>,
    host: &Host<'a>,
    subject: &UnitName,
    group: &[&'a UnitSpec],
) -> Option<String> {
    // The headroom is not simulated here. It is only blamed once the leader has left the unit waiting.
    let is_waiting = || {
        let placement = state.cluster.placements.get(subject);
        placement.is_some_and(|placement| placement.machine().is_none())
    };
    let rejection = match check_placement(state, host, group) {
        Err(rejection) => rejection,
        Ok(()) if is_waiting() => headroom::rejection(state, group)?,
        Ok(()) => return None,
    };
    Some(match rejection.cause {
        Cause::NoRoom(shortage) => in_detail(Obstacle::NoRoom(shortage)),
        _ => rejection.describe(subject),
    })
}

/// The obstacle in words. This answer is not stored, so it can afford to say how much is free.
fn in_detail(obstacle: Obstacle) -> String {
    match &obstacle {
        Obstacle::NoRoom(shortage) if shortage.is_for_now() => {
            let free = shortage.resource.format(shortage.free);
            let offered = shortage.resource.format(shortage.offered);
            format!("{obstacle} ({free} of {offered})")
        }
        _ => obstacle.to_string(),
    }
}
