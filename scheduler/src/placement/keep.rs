//! The first stage of a plan: keeping the stored assignments that still hold.
//!
//! A unit that is not kept here is merely unplaced. The next stage looks for a machine for it, and
//! prefers the one that it is still assigned to.

use std::collections::BTreeMap;

use fleet_model::{Admission, Assignment, Cluster, MachineId, Resources, UnitName, UnitSpec};

use super::feasibility::globals_after_arrival;
use super::group::contains;
use super::host::Host;
use super::state::PlanState;
use super::surge::{add_fallbacks, add_surge_copies};

/// A state in which every unit that can stay on its machine is placed there.
pub(super) fn keep_valid_assignments(cluster: &Cluster) -> PlanState<'_> {
    let mut state = PlanState::new(cluster);
    let mut primaries = BTreeMap::<_, Vec<_>>::new();
    let mut reserved_by_surge = BTreeMap::<_, Resources>::new();
    for (name, assignments) in &cluster.assignments {
        let Some((machine, primary)) = state.primary_assignment(name) else { continue };
        primaries.entry(machine).or_default().push(primary);
        for (other, copy) in assignments.iter().filter(|(other, _)| *other != machine) {
            reserved_by_surge.entry(other).or_default().add(&copy.unit.spec.placement.resources);
        }
    }
    for (machine, assignments) in primaries {
        keep_on_machine(&mut state, machine, &assignments, reserved_by_surge.get(machine));
    }
    for unit in state.unplaced_units() {
        state.count_settled_siblings(&unit.name);
    }
    unplace_stranded_followers(&mut state);

    // Which copies are worth keeping depends on where their units are, so they come second.
    add_surge_copies(&mut state);
    add_fallbacks(&mut state);
    if !state.surge_copies().is_empty() {
        // A surge copy may have displaced a global that a unit follows.
        unplace_stranded_followers(&mut state);
    }
    state
}

/// Places those of one machine's assigned units that can stay.
///
/// `reserved_by_surge` is what second copies reserve there. They are not in the state yet.
fn keep_on_machine<'a>(
    state: &mut PlanState<'a>,
    id: &'a MachineId,
    assignments: &[&'a Assignment],
    reserved_by_surge: Option<&Resources>,
) {
    let cluster = state.cluster;
    let Some(machine) = cluster.machines.get(id) else { return };
    // The agent uses the same function, so this is what it makes of the stored assignments.
    let admission = cluster.admission(machine, assignments.iter().copied());

    let mut unchanged = Vec::new();
    let mut changed = Vec::new();
    for assignment in assignments {
        let assigned = &*assignment.unit.spec;
        let name = &assigned.name;
        // A job's new options apply once its run has ended.
        let is_mid_run = cluster.job(name).running_on() == Some(id)
            && state.spec(name).is_some_and(|unit| unit.version() != assigned.version());
        if state.frozen.contains(name) || is_mid_run {
            unchanged.push(assigned);
            continue;
        }
        let Some(unit) = state.spec(name) else { continue };
        if state.is_name_taken_on(name, id) {
            continue;
        }
        let needs_missing_feature = unit.placement.newest_feature
            > assigned.placement.newest_feature
            && machine.suits(unit).is_err();
        if needs_missing_feature || !unit.placement.has_same_constraints(&assigned.placement) {
            changed.push(unit);
        } else if is_admitted(&admission, name) {
            unchanged.push(unit);
        }
    }
    state.place(id, &unchanged);
    if unchanged.len() == assignments.len() {
        state.changed_hosts.remove(id);
    }

    // A unit with new placement options is treated as a newcomer, and comes after the others. So if
    // the new options clash with a neighbour, it is the edited unit that moves.
    for unit in changed {
        let Some(host) = state.hosts.get(id) else { return };
        if disturbs_nothing(state, host, unit, &admission, reserved_by_surge) {
            state.place(id, &[unit]);
        }
    }
}

fn is_admitted(admission: &Admission, name: &UnitName) -> bool {
    admission.get(name).is_some_and(|(_, verdict)| verdict.is_ok())
}

/// Whether a unit with new options can stay without harm to anything that runs on the machine.
fn disturbs_nothing<'a>(
    state: &PlanState<'a>,
    host: &Host<'a>,
    unit: &'a UnitSpec,
    admission: &Admission,
    reserved_by_surge: Option<&Resources>,
) -> bool {
    // The host lists the globals that would run without the unit. Those that the unit has been
    // keeping out are not running, and have no claim against it.
    let mut running_globals = host.globals.clone();
    running_globals.retain(|global| is_admitted(admission, &global.name));
    let has_room_beside =
        |surge| host.machine.has_room(&[&host.reserved, surge], &unit.placement.resources).is_ok();
    host.regular.check(host.machine, unit).is_ok()
        && reserved_by_surge.is_none_or(has_room_beside)
        && globals_after_arrival(state, host, &running_globals, &[unit]).is_ok()
}

/// Unplaces every unit whose `MachineOf=` target is not on its machine, and drops its surge copies.
///
/// That can strand the unit's own followers, so it repeats until none is left.
fn unplace_stranded_followers(state: &mut PlanState) {
    loop {
        let stranded = stranded_followers(state);
        if stranded.is_empty() {
            return;
        }
        state.unplace(&stranded);
        let copies = state.surge_copies().iter().copied();
        let copies: Vec<_> = copies.filter(|copy| contains(&stranded, copy.name)).collect();
        for copy in copies {
            state.remove_surge_copy(copy.name, copy.machine);
        }
    }
}

fn stranded_followers<'a>(state: &PlanState<'a>) -> Vec<&'a UnitSpec> {
    let mut stranded = Vec::new();
    for host in state.occupied_hosts() {
        let runs_here =
            |target| state.is_placed_on(target, host.id()) || contains(&host.globals, target);
        for unit in host.regular.units() {
            let lacks_a_target = !unit.placement.machine_of.iter().all(runs_here);
            if lacks_a_target
                && state.is_placed_on(&unit.name, host.id())
                && !state.frozen.contains(&unit.name)
            {
                stranded.push(unit);
            }
        }
    }
    stranded
}
