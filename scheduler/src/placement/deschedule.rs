//! The third stage of a plan: moving units off machines where they are unwelcome.
//!
//! This is the only way in which the planner moves a validly placed unit without being asked. It
//! never leaves one without a machine: a unit with nowhere better to go stays where it is.

use std::collections::BTreeSet;

use fleet_model::{Cluster, MachineId, RefusalKind, UnitName, UnitSpec};

use super::feasibility::{can_leave, check_placement};
use super::group::{Group, with_followers};
use super::host::Host;
use super::preference::{causes_no_further_move, why_unwelcome};
use super::score::best_host;
use super::state::PlanState;
use super::surge::starting_steps;

/// An unwelcome unit and its followers, which are free to leave their machine.
struct Departure<'a> {
    units: Group<'a>,
    from: &'a MachineId,
    reason: String,
}

/// Moves each replaced or refused unit, with its followers, if there is somewhere better. Returns
/// whether any moved.
pub(super) fn move_unwelcome_units(state: &mut PlanState) -> bool {
    let mut moved_any = false;
    for name in unwelcome_units(state) {
        let Some(departure) = departure_of(state, name) else { continue };
        let Some(to) = destination(state, &departure) else { continue };
        state.move_to(to, &departure.units, &departure.reason);
        moved_any = true;
    }
    moved_any
}

/// The placed units that a neighbour replaces, or that their machine is refusing.
fn unwelcome_units<'a>(state: &PlanState<'a>) -> BTreeSet<&'a UnitName> {
    let mut unwelcome = BTreeSet::new();
    for host in state.occupied_hosts() {
        let present = host.regular.units();
        let placed = present.filter(|unit| state.is_placed_on(&unit.name, host.id()));
        let replacers: Vec<_> = placed.clone().filter(|unit| unit.has_replaces()).collect();
        for unit in placed {
            let is_replaced = replacers.iter().any(|replacer| replacer.replaces(unit));
            if is_replaced || state.current_refusal(&unit.name, host.id()).is_some() {
                unwelcome.insert(&unit.name);
            }
        }
    }
    unwelcome
}

/// What would leave the machine with the unit, if leaving would help and is allowed.
fn departure_of<'a>(state: &PlanState<'a>, name: &'a UnitName) -> Option<Departure<'a>> {
    let host = state.hosts.get(state.placed_on(name)?)?;
    let placed = state.units_on(host.id());
    let names = with_followers([name], placed.iter().copied());
    let (leaving, staying): (Vec<_>, Vec<_>) =
        placed.into_iter().partition(|unit| names.contains(&unit.name));
    let unit = leaving.iter().find(|unit| unit.name == *name)?;

    // It is no use to run from a replacer that follows the unit, or that has left by now.
    let refusal = state.current_refusal(name, host.id());
    let would_help = refusal.is_some_and(|it| {
        it.kind != RefusalKind::KeepsFailing || may_be_the_machine(state.cluster, name, host.id())
    }) || staying.iter().any(|other| other.replaces(unit));
    if !would_help || !may_move(state, &leaving, &names) || !can_leave(state, host, &leaving) {
        return None;
    }

    let mut reason = why_unwelcome(state, host, unit)?;
    if leaving.len() > 1 {
        reason = format!("it moved with {name}: {reason}");
    }
    Some(Departure { units: leaving, from: host.id(), reason })
}

/// Whether the machine may be why the unit keeps failing. During a rollout, or when most of its
/// siblings fail on other machines too, the release is the likelier cause, and moves would only add
/// to the trouble.
fn may_be_the_machine(cluster: &Cluster, name: &UnitName, machine: &MachineId) -> bool {
    let elsewhere = cluster.reports.iter().filter(|(other, _)| *other != machine);
    let siblings = elsewhere.flat_map(|(_, reports)| reports).filter(|(other, _)| {
        *other != name && name.family().is_some() && other.family() == name.family()
    });
    let (failing, others): (Vec<_>, Vec<_>) =
        siblings.partition(|(_, status)| status.phase.is_bad() || status.move_request.is_some());
    !cluster.rolling.contains(name) && failing.len() <= others.len()
}

fn may_move(state: &PlanState, units: &[&UnitSpec], names: &BTreeSet<&UnitName>) -> bool {
    // An operation that is moving one of the units would only move it back.
    let mut in_operations = starting_steps(state).flat_map(|step| &step.units);
    !in_operations.any(|name| names.contains(name))
        && !units.iter().any(|unit| state.cluster.is_bound(unit))
        && state.frozen.is_disjoint(names)
        && names.iter().all(|name| state.cluster.job(name).running_on().is_none())
}

fn destination<'a>(state: &mut PlanState<'a>, departure: &Departure<'a>) -> Option<&'a MachineId> {
    let Departure { units, from, .. } = departure;
    state.without(units, |state| {
        let accepts = |host: &Host<'a>| {
            host.id() != *from
                && causes_no_further_move(state, host, units)
                && check_placement(state, host, units).is_ok()
        };
        best_host(state, units, None, accepts).map(|best| best.host.id())
    })
}
