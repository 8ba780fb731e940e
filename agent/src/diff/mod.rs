//! The agent's decisions: desired and actual state in, each unit's next action out.
//!
//! A unit is replaced by going through the steps in order: prepare, stop, remove, install, start.
//! With `OnFileChange=reload`, they are prepare, switch and reload if only its files change.
//! Nothing remembers how far it has come. Each call of [`diff`] works that out again, so the agent
//! can be killed at any point.

mod action;
mod graph;
mod lifecycle;
mod ordering;
mod services;

use std::collections::BTreeSet;
use std::time::Instant;

use fleet_model::{Resources, UnitName, UnitSpec};

use crate::placement::PlacementFacts;
use crate::state::{DesiredUnits, HostState, REMOVAL_DELAY};
pub(crate) use action::{Action, Actions, Step};
use graph::Graph;
use lifecycle::Lifecycle;

/// Works out each unit's next action: first for each unit alone, then with the ties between them.
pub(crate) fn diff(desired: &DesiredUnits, host: &HostState, now: Instant) -> Actions {
    let lifecycle = Lifecycle {
        desired,
        host,
        now,
        stopping_batches: stopping_batches(host, now),
        stopped_by_fence: stopped_by_fence(host),
    };
    let mut actions = Actions::new();
    let outgoing = add_installed_units(&mut actions, &lifecycle);
    add_new_units(&mut actions, &lifecycle, &outgoing);

    hold_for_fences(&mut actions, desired, host);
    let failed_preparations = drop_failed_steps(&mut actions, desired, host);
    services::hold_at_gates(&mut actions, desired, host);
    ordering::hold_back_stops(&mut actions, &failed_preparations, desired, host);
    services::hold_for_withdrawals(&mut actions, desired, host, now);
    ordering::hold_back_starts(&mut actions, desired, host);
    actions
}

/// Adds the action of each installed unit, and returns the installed versions that are not wanted.
fn add_installed_units<'a>(actions: &mut Actions, lifecycle: &Lifecycle<'a>) -> Vec<&'a UnitSpec> {
    let Lifecycle { desired, host, .. } = *lifecycle;
    let mut outgoing = Vec::new();
    for (name, unit) in host.installed.iter() {
        let wanted = desired.wanted.get(name);
        let kept =
            wanted.filter(|wanted| unit.has_version_of(&wanted.spec) && !host.is_locked_out(unit));
        if kept.is_none() {
            outgoing.push(&*unit.spec);
        }
        if desired.leaves_alone(name) {
            continue;
        }
        let action = match kept {
            Some(wanted) => lifecycle.converge(unit, wanted),
            None => Some(lifecycle.retire(unit, wanted)),
        };
        if let Some(action) = action {
            actions.insert(name.clone(), action);
        }
    }
    outgoing
}

/// Adds the action of each wanted unit that is not installed.
fn add_new_units(actions: &mut Actions, lifecycle: &Lifecycle, outgoing: &[&UnitSpec]) {
    let Lifecycle { desired, host, .. } = *lifecycle;
    let wanted_specs = desired.wanted.values().map(|unit| &*unit.spec);
    let all_specs = wanted_specs.chain(outgoing.iter().copied());
    let reserved: Resources = all_specs.map(UnitSpec::reservation).sum();
    // An outgoing unit's resources are free only once it has stopped.
    let holds_resources_of = |old: &UnitSpec, new: &UnitSpec| {
        new.reservation().iter().any(|(resource, _)| {
            let is_overcommitted = reserved.get(resource) > desired.resources.get(resource);
            is_overcommitted && old.reservation().get(resource) > 0
        })
    };

    for (name, wanted) in &desired.wanted {
        if host.installed.contains_key(name) || desired.leaves_alone(name) {
            continue;
        }
        let new = &*wanted.spec;
        let conflict =
            outgoing.iter().find(|old| old.conflicts_with(new) || holds_resources_of(old, new));
        actions.insert(name.clone(), lifecycle.introduce(new, conflict.copied()));
    }
}

/// The recent batches of stops in which some unit is still stopping, each by its time.
fn stopping_batches(host: &HostState, now: Instant) -> BTreeSet<Instant> {
    host.installed
        .values()
        .filter_map(|unit| unit.stopped_at.filter(|_| unit.is_stopping()))
        .filter(|stopped_at| now < *stopped_at + REMOVAL_DELAY)
        .collect()
}

/// The fenced units and their dependents, where the fence has tripped since they were started.
fn stopped_by_fence(host: &HostState) -> BTreeSet<UnitName> {
    if host.fences.in_use.is_empty() {
        return BTreeSet::new();
    }
    let mut started_before_trip = host
        .installed
        .values()
        .filter(|unit| unit.checkpoint.fence_trips < host.fences.trips)
        .map(|unit| &unit.spec.name)
        .peekable();
    if started_before_trip.peek().is_none() {
        return BTreeSet::new();
    }

    let mut dependents = Graph::default();
    for (name, unit) in host.installed.iter() {
        for dependency in unit.spec.stops_with() {
            dependents.add_edge(&dependency, name);
        }
    }
    let bound_to_fence = dependents.search(&host.fences.in_use);
    started_before_trip.filter(|name| bound_to_fence.source_of(name).is_some()).cloned().collect()
}

/// A fenced unit is neither installed nor started without its lock and the guard's permit.
fn hold_for_fences(actions: &mut Actions, desired: &DesiredUnits, host: &HostState) {
    for (name, action) in actions {
        let needs_permission = matches!(action, Action::Take(Step::Install | Step::Start))
            && desired.wanted.get(name).is_some_and(|unit| unit.spec.is_fenced());
        if needs_permission && !host.fences.allows(name) {
            let holder = host.fences.denied.get(name).cloned().flatten();
            *action = Action::WaitForFence(holder);
        }
    }
}

/// Drops the actions of units whose last step failed and is not due for a retry. Returns those of
/// the units that failed to be prepared.
fn drop_failed_steps(
    actions: &mut Actions,
    desired: &DesiredUnits,
    host: &HostState,
) -> Vec<UnitName> {
    let mut failed_preparations = Vec::new();
    for (name, failure) in &host.step_failures {
        if failure.may_retry || failure.request != desired.request(name) {
            continue;
        }
        let dropped = actions.remove(name);
        if dropped == Some(Action::Take(Step::Prepare)) {
            failed_preparations.push(name.clone());
        }
    }
    failed_preparations
}
