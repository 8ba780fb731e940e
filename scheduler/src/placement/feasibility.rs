//! Whether a group can run on a machine, and if it cannot, why. These are the hard constraints.
//!
//! There are three checks, and each includes the next:
//!
//! | Check | Who asks | What it adds |
//! |---|---|---|
//! | [`check_placement`] | the planner, by itself | bindings and fallbacks |
//! | [`check_move`] | an operator's move | cordons and machine conditions |
//! | [`check_fit`] | a group that goes back | the units' own options, room, and the globals |
//!
//! The group must not be placed. The first broken rule is the one that the operator is told about,
//! so the order of the rules shows in messages.

use fleet_model::{Availability, Obstacle, Occupancy, RefusalKind, UnitSpec};

use super::group::{contains, total_resources};
use super::host::{Host, admitted_globals};
use super::rejection::{Cause, Rejection};
use super::state::PlanState;

/// A name that this many hosts own is surely the distribution's. Asking a thousand more, one at a
/// time, would only cause churn.
const MAX_HOSTS_ASKED_FOR_A_NAME: usize = 16;

/// Checks whether the planner may put the group on the machine of its own accord.
pub(super) fn check_placement<'a>(
    state: &PlanState<'a>,
    host: &Host<'a>,
    group: &[&'a UnitSpec],
) -> Result<(), Rejection<'a>> {
    check_bindings(state, host, group)?;
    check_fallbacks(state, host, group)?;
    check_move(state, host, group)
}

/// Checks whether an operator may send the group to the machine. That overrides its bindings.
pub(super) fn check_move<'a>(
    state: &PlanState<'a>,
    host: &Host<'a>,
    group: &[&'a UnitSpec],
) -> Result<(), Rejection<'a>> {
    let fit = || check_fit(state, host, &host.globals, group);
    let (Some(cause), Some(first)) = (why_unschedulable(host), group.first()) else {
        return fit();
    };
    // An unschedulable machine only keeps out new units. A group that is there already, and is
    // being placed again because its options have changed, may stay.
    let is_already_there = group.iter().all(|unit| state.is_already_on(&unit.name, host.id()));
    if is_already_there && fit().is_ok() {
        return Ok(());
    }
    Err(Rejection { unit: &first.name, cause })
}

/// Checks whether the group can run on the machine, even if that is cordoned.
///
/// `protected` are the globals that have a claim to their place. Usually those are all of the
/// host's. Any other global makes way for the group.
pub(super) fn check_fit<'a>(
    state: &PlanState<'a>,
    host: &Host<'a>,
    protected: &[&'a UnitSpec],
    group: &[&'a UnitSpec],
) -> Result<(), Rejection<'a>> {
    let mut earlier_members = Occupancy::default();
    for unit in group {
        let reject = |cause| Rejection { unit: &unit.name, cause };
        host.machine.suits(unit).map_err(Cause::Unsuitable).map_err(reject)?;
        check_regular_targets(state, host, unit, group).map_err(reject)?;
        check_name_is_free(state, host, unit).map_err(reject)?;
        for neighbours in [&host.regular, &earlier_members] {
            neighbours.check(host.machine, unit).map_err(Cause::Conflict).map_err(reject)?;
        }
        earlier_members.add(unit);
    }
    // The group's arrival can change which globals run, so targets that are globals come last.
    let globals = globals_after_arrival(state, host, protected, group)?;
    check_global_targets(state, &globals, group)
}

/// Why the machine takes no new units, if it takes none.
fn why_unschedulable<'a>(host: &Host) -> Option<Cause<'a>> {
    match host.machine.availability {
        Availability::Open => host.machine.condition.map(Cause::Condition),
        Availability::Cordoned | Availability::Drained => Some(Cause::Cordoned),
    }
}

/// Checks that no member is bound to another machine.
fn check_bindings<'a>(
    state: &PlanState<'a>,
    host: &Host,
    group: &[&'a UnitSpec],
) -> Result<(), Rejection<'a>> {
    for unit in group {
        if let Some(machine) = state.bound_machine(unit)
            && machine != host.id()
        {
            let cause = if state.cluster.has_data(unit) {
                Cause::DataOn(machine)
            } else {
                Cause::WaitsFor(machine)
            };
            return Err(Rejection { unit: &unit.name, cause });
        }
    }
    Ok(())
}

/// Checks that the group could not keep a moving unit from coming back to the machine.
///
/// The rule is coarse on purpose: any two units that reserve resources count as competing. A move
/// is short, and a unit that cannot come back is down.
fn check_fallbacks<'a>(
    state: &PlanState<'a>,
    host: &Host,
    group: &[&'a UnitSpec],
) -> Result<(), Rejection<'a>> {
    for fallback in &state.fallbacks {
        let moving = fallback.unit;
        if fallback.machine != *host.id() || contains(group, &moving.name) {
            continue;
        }
        for unit in group {
            if unit.conflicts_with(moving) || (unit.reserves() && moving.reserves()) {
                return Err(Rejection { unit: &unit.name, cause: Cause::KeptFor(&moving.name) });
            }
        }
    }
    Ok(())
}

/// Checks that the host has not said that it has a unit of its own under the name.
fn check_name_is_free<'a>(
    state: &PlanState<'a>,
    host: &Host,
    unit: &UnitSpec,
) -> Result<(), Cause<'a>> {
    let mut owners = state.refusals(&unit.name);
    owners.retain(|_, refusal| refusal.kind == RefusalKind::NameTaken);
    if let Some(refusal) = owners.get(host.id()) {
        return Err(Cause::NameTaken(&refusal.detail));
    }
    if owners.len() >= MAX_HOSTS_ASKED_FOR_A_NAME {
        return Err(Cause::NameTaken("not tried, as so many hosts own the name"));
    }
    Ok(())
}

/// Checks that each regular unit which the unit follows is on the machine, or comes with it.
fn check_regular_targets<'a>(
    state: &PlanState,
    host: &Host,
    unit: &'a UnitSpec,
    group: &[&UnitSpec],
) -> Result<(), Cause<'a>> {
    for target in &unit.placement.machine_of {
        let is_here = state.is_placed_on(target, host.id()) || contains(group, target);
        if !is_here && !state.is_global(target) {
            return Err(Cause::TargetElsewhere(target));
        }
    }
    Ok(())
}

/// Checks that each global which a member follows is among `globals`.
fn check_global_targets<'a>(
    state: &PlanState,
    globals: &[&UnitSpec],
    group: &[&'a UnitSpec],
) -> Result<(), Rejection<'a>> {
    for unit in group {
        for target in &unit.placement.machine_of {
            if state.is_global(target) && !contains(globals, target) {
                return Err(Rejection { unit: &unit.name, cause: Cause::TargetElsewhere(target) });
            }
        }
    }
    Ok(())
}

/// Checks that the group has room beside the host's regular units and these globals.
fn check_room<'a>(
    host: &Host,
    globals: &[&UnitSpec],
    group: &[&'a UnitSpec],
) -> Result<(), Rejection<'a>> {
    let Some(unit) = group.iter().find(|unit| unit.reserves()) else { return Ok(()) };
    let reject = |shortage| Rejection { unit: &unit.name, cause: Cause::NoRoom(shortage) };
    let needed = total_resources(group);
    // What the machine could never hold is the better explanation, so that is looked for first.
    host.machine.has_room(&[], &needed).map_err(reject)?;
    let reserved = [host.regular.reserved(), &total_resources(globals)];
    host.machine.has_room(&reserved, &needed).map_err(reject)
}

/// The globals that the host admits once the group is there.
///
/// An agent admits regular units before globals, so it would stop any global that is in the group's
/// way. Protecting running globals is therefore up to the planner. This fails if the group lacks
/// room, or would cost one of `protected` a place that it has not offered to give up.
/// `Yield=true` offers the place to a unit that the global conflicts with, and never for mere room.
pub(super) fn globals_after_arrival<'a>(
    state: &PlanState<'a>,
    host: &Host<'a>,
    protected: &[&'a UnitSpec],
    group: &[&'a UnitSpec],
) -> Result<Vec<&'a UnitSpec>, Rejection<'a>> {
    let Some(culprit) = member_that_may_displace_globals(host, protected, group) else {
        // This is the usual case, and it saves running admission again.
        check_room(host, &host.globals, group)?;
        return Ok(host.globals.clone());
    };
    let reject = |cause| Rejection { unit: &culprit.name, cause };

    let mut regular = host.regular.clone();
    for unit in group {
        regular.add(unit);
    }
    let verdicts = state.cluster.verdicts_on_globals(host.machine, &regular);
    let loses_a_conflict = |global: &&UnitSpec| {
        verdicts.iter().any(|(unit, verdict)| {
            unit.spec.name == global.name && matches!(verdict, Err(Obstacle::Conflict { .. }))
        })
    };
    let (displaced, staying): (Vec<_>, Vec<_>) =
        protected.iter().copied().partition(loses_a_conflict);
    let admitted = admitted_globals(state.cluster, host.machine, &regular);

    check_stopped_globals(&displaced, &admitted, &host.regular).map_err(reject)?;
    check_room(host, &staying, group)?;
    // A global that yields can let in another, which then takes the room of a third.
    if let Some(crowded_out) = staying.iter().find(|global| !contains(&admitted, &global.name)) {
        return Err(reject(Cause::WouldStopGlobal(&crowded_out.name)));
    }
    Ok(admitted)
}

/// The member to blame if the group's arrival stops a global, or `None` if it cannot stop any.
fn member_that_may_displace_globals<'a>(
    host: &Host,
    protected: &[&UnitSpec],
    group: &[&'a UnitSpec],
) -> Option<&'a UnitSpec> {
    if let Some(unit) = group.iter().find(|unit| host.has_global_in_conflict_with(unit)) {
        return Some(unit);
    }
    // A global that has yet to start makes way for any group, whether over a conflict or for room.
    let has_unprotected_globals = protected.len() < host.globals.len();
    if has_unprotected_globals { group.first().copied() } else { None }
}

/// Whether the group can leave the machine without harm to the globals there.
///
/// Leaving can admit a global that the group kept out, and that one can push out another.
pub(super) fn can_leave<'a>(
    state: &PlanState<'a>,
    host: &Host<'a>,
    group: &[&'a UnitSpec],
) -> bool {
    let mut regular = host.regular.clone();
    for unit in group {
        regular.remove(&unit.name);
    }
    let admitted = admitted_globals(state.cluster, host.machine, &regular);
    check_stopped_globals(&host.globals, &admitted, &regular).is_ok()
}

/// Checks that each global that is in `before` and not in `after` yields, and has no follower.
fn check_stopped_globals<'a>(
    before: &[&'a UnitSpec],
    after: &[&UnitSpec],
    regular: &Occupancy<'a>,
) -> Result<(), Cause<'a>> {
    for stopped in before.iter().filter(|global| !contains(after, &global.name)) {
        let global = &stopped.name;
        if !stopped.placement.yields {
            return Err(Cause::WouldStopGlobal(global));
        }
        let followers = regular.units().filter(|unit| unit.placement.machine_of.contains(global));
        // The first by name is blamed, so that the reason does not depend on the order of arrival.
        if let Some(follower) = followers.map(|unit| &unit.name).min() {
            return Err(Cause::WouldStrandFollower { global, follower });
        }
    }
    Ok(())
}
