//! Holding back starts until what they wait for is ready, and stops until their consumers have let go.

use std::time::Instant;

use fleet_model::{OfferState, UnitName};

use super::action::{Action, Actions, Step};
use super::graph::Graph;
use super::lifecycle::stop_may_wait;
use super::ordering::stop_ties;
use crate::placement::PlacementFacts;
use crate::state::{DesiredUnits, HostState, InstalledUnit};

/// Holds back each start whose gate is closed, and each stop that only makes way for such a start.
pub(super) fn hold_at_gates(actions: &mut Actions, desired: &DesiredUnits, host: &HostState) {
    for (name, action) in actions {
        let (Some(step), Some(wanted)) = (action.step(), desired.wanted.get(name)) else {
            continue;
        };
        let is_held = match step {
            Step::Start => true,
            Step::Stop => {
                host.installed.get(name).is_some_and(|it| stop_may_wait(it, wanted, host))
            }
            // Its live files may well need the instances that it waits for.
            Step::Prepare => !wanted.spec.discovery().live_files.is_empty() && !host.is_up(name),
            _ => false,
        };
        if is_held && let Some(reason) = host.discovery.closed_gates.get(name) {
            *action = Action::WaitAtGate(reason.clone());
        } else if matches!(step, Step::Start | Step::Reload)
            && host.discovery.awaits_live_files(&wanted.spec)
        {
            *action = Action::WaitForLiveFiles;
        }
    }
}

/// Has each instance withdrawn that a stop would take down, and holds back the stop until then.
pub(super) fn hold_for_withdrawals(
    actions: &mut Actions,
    desired: &DesiredUnits,
    host: &HostState,
    now: Instant,
) {
    if !host.installed.values().any(|unit| unit.spec.discovery().service.is_some()) {
        return;
    }
    let stops = stops_that_may_wait(actions, host);
    if stops.is_empty() {
        return;
    }
    let instances = host.installed.values().filter(|unit| may_be_in_use(unit, host, now));
    let mut leaving: Vec<_> = instances.map(|unit| &unit.spec.name).collect();
    let ties = stop_ties(host);
    let mut effects = ties.reversed();
    // A connection would start the old version again, so its socket may have to be closed too.
    for name in stops.iter().filter(|name| is_outgoing(name, desired, host)) {
        for socket in host.listening_sockets_of(name) {
            effects.add_edge(name, &socket);
        }
    }
    let taken_down = effects.search(&stops);
    leaving.retain(|name| taken_down.source_of(name).is_some());

    let is_withdrawn =
        |name: &UnitName| host.discovery.withdrawals.get(name).is_some_and(|it| it.is_over(now));
    let still_serving = leaving.iter().copied().filter(|name| !is_withdrawn(name));
    let needed = with_companions(ties, host).search(still_serving);
    for name in &stops {
        if let Some(instance) = needed.source_of(name) {
            actions.insert(name.clone(), Action::WaitForWithdrawalOf(instance.clone()));
        }
    }
    for name in leaving {
        if !is_withdrawn(name) || !stops.contains(name) {
            actions.insert(name.clone(), Action::Withdraw);
        }
    }
}

/// A service that is idle behind its socket is removed with no stop. One whose lock another machine
/// holds must go at once.
fn stops_that_may_wait(actions: &Actions, host: &HostState) -> Vec<UnitName> {
    let may_wait = |(name, action): &(&UnitName, &Action)| {
        let Some(unit) = host.installed.get(*name) else { return false };

        let ends_service = match action.step() {
            Some(Step::Stop) => unit.is_up(),
            Some(Step::Remove) => !host.listening_sockets_of(name).is_empty(),
            _ => false,
        };
        ends_service && !host.is_locked_out(unit)
    };
    actions.iter().filter(may_wait).map(|(name, _)| name.clone()).collect()
}

fn is_outgoing(name: &UnitName, desired: &DesiredUnits, host: &HostState) -> bool {
    let versions = host.installed.get(name).zip(desired.wanted.get(name));
    versions.is_none_or(|(unit, wanted)| !unit.has_version_of(&wanted.spec))
}

/// Nobody is told of an instance that is not ready, so there is nothing to withdraw.
fn may_be_in_use(unit: &InstalledUnit, host: &HostState, now: Instant) -> bool {
    unit.spec.discovery().service.is_some()
        && !host.is_locked_out(unit)
        && host.ability_to_serve(unit, now) != OfferState::Unready
}

/// Adds edges from each unit to those that it may need in order to serve, such as a sidecar.
fn with_companions(mut ties: Graph, host: &HostState) -> Graph {
    for (name, unit) in host.installed.iter() {
        for dependency in unit.spec.pulls_in().into_iter().chain(unit.spec.triggers()) {
            ties.add_edge(name, &dependency);
        }
        for target in unit.spec.machine_of() {
            ties.add_edge(name, target);
            ties.add_edge(target, name);
        }
    }
    ties
}
