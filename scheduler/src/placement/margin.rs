//! Showing that the cluster has room after a failure, without simulating it.
//!
//! Suppose that a failure displaces N groups. Placing the others changes at most N - 1 machines, so a
//! group that is feasible on N machines finds a place, whatever the order. If every group has that
//! many, the failure strands none. The machines that they have beyond N are the failure's *margin*.
//!
//! A change to one machine lowers a margin by one at most. So a settled machine keeps its margin from
//! plan to plan, and a plan under headroom looks only at the failures whose margins are used up.

use fleet_model::{Cluster, FailureDomain, LossMargin, MachineId, UnitSpec};

use super::equivalence::Equivalence;
use super::failure::{Failure, possible_failures};
use super::feasibility::check_placement;
use super::group::{Group, split_into_groups};
use super::keep::keep_valid_assignments;
use super::state::PlanState;

/// A margin is worked out again once so many machines have changed.
const RENEWAL_AFTER_CHANGES: usize = 1_000;
/// No more is looked for than this. The rest is for the plan that comes just before a renewal.
const WANTED_MARGIN: usize = RENEWAL_AFTER_CHANGES + 200;

/// The failures that may leave a group without room.
pub(super) fn doubtful_failures<'a>(
    state: &PlanState<'a>,
    domain: &FailureDomain,
) -> Vec<Failure<'a>> {
    let changes = state.changed_hosts.len() + state.fallbacks.len();
    let has_margin = |id: &&MachineId| {
        let margin = margin_of(state.cluster, id, domain);
        !state.changed_hosts.contains(id) && margin.is_some_and(|it| it.outlasts(changes))
    };
    let mut failures = possible_failures(state, domain);
    failures.retain(|failure| !failure.machines.iter().all(has_margin));

    let mut margins = margins(state, &failures, 0).into_iter();
    failures.retain(|_| margins.next().flatten().is_none());
    failures
}

/// New margins for the settled machines that have none, or an old one.
pub(crate) fn due_loss_margins(cluster: &Cluster) -> Vec<(MachineId, LossMargin)> {
    let Some(domain) = &cluster.headroom else { return Vec::new() };
    let is_due = |id: &MachineId| {
        let margin = margin_of(cluster, id, domain);
        cluster.settled.on(id).is_some()
            && margin.is_none_or(|margin| margin.changed_machines >= RENEWAL_AFTER_CHANGES)
    };
    if !cluster.settled.ids().any(is_due) {
        return Vec::new();
    }
    let state = keep_valid_assignments(cluster);
    let mut failures = possible_failures(&state, domain);
    failures.retain(|failure| failure.machines.iter().any(|id| is_due(id)));

    let mut renewed = Vec::new();
    for (failure, spare_machines) in failures.iter().zip(margins(&state, &failures, WANTED_MARGIN))
    {
        let margin = LossMargin { domain: domain.clone(), spare_machines, changed_machines: 0 };
        renewed.extend(failure.machines.iter().map(|&id| (id.clone(), margin.clone())));
    }
    renewed
}

fn margin_of<'a>(
    cluster: &'a Cluster,
    machine: &MachineId,
    domain: &FailureDomain,
) -> Option<&'a LossMargin> {
    cluster.settled.on(machine)?.loss_margin.as_ref().filter(|margin| margin.domain == *domain)
}

/// A group that a failure displaces.
struct Displaced<'a> {
    group: Group<'a>,
    /// The index of the failure.
    failure: usize,
    /// On so many machines, it is sure to find a place. The failure's own are among them.
    machines_needed: usize,
}

/// Each failure's margin, up to `wanted`. It is `None` if that failure may strand a group.
fn margins(state: &PlanState, failures: &[Failure], wanted: usize) -> Vec<Option<usize>> {
    let mut margins = vec![Some(wanted); failures.len()];
    let mut displaced = Vec::new();
    for (index, failure) in failures.iter().enumerate() {
        let groups = movable_groups(state, failure);
        let machines_needed = groups.len() + failure.machines.len();
        if machines_needed > state.hosts.len() {
            margins[index] = None;
        } else {
            let with_needs = |group| Displaced { group, failure: index, machines_needed };
            displaced.extend(groups.into_iter().map(with_needs));
        }
    }

    // A template's instances are neighbours in the order of names, and share one count. With few
    // failures there are few such neighbours, and the test for them costs more than it saves.
    displaced.sort_by_key(|it| it.group.first().map(|unit| &unit.name));
    let equivalence = Equivalence::default();
    let may_share = displaced.len() > state.hosts.len();
    let are_alike = |one: &Displaced, next: &Displaced| {
        may_share && equivalence.holds_for_placed(state, &one.group, &next.group)
    };
    for class in displaced.chunk_by(are_alike) {
        let most_needed = class.iter().map(|it| it.machines_needed).max().unwrap_or_default();
        // The first group's own machine may suit it, and not the others.
        let doubtful = usize::from(class.len() > 1);
        let found = count_feasible_hosts(state, &class[0].group, most_needed + doubtful + wanted);
        for Displaced { failure, machines_needed, .. } in class {
            // `None` is less than any number.
            margins[*failure] =
                margins[*failure].min(found.checked_sub(machines_needed + doubtful));
        }
    }
    margins
}

/// More room would not help a group that is bound to its machine, and it takes none elsewhere.
fn movable_groups<'a>(state: &PlanState<'a>, failure: &Failure) -> Vec<Group<'a>> {
    let mut groups = Vec::new();
    for machine in &failure.machines {
        let mut units = state.units_on(machine);
        units.extend(state.settled_on(machine));
        groups.extend(split_into_groups(&units));
    }
    groups.retain(|group| !group.iter().any(|unit| state.cluster.is_bound(unit)));
    groups
}

fn count_feasible_hosts<'a>(state: &PlanState<'a>, group: &[&'a UnitSpec], enough: usize) -> usize {
    let feasible = state.hosts.values().filter(|host| check_placement(state, host, group).is_ok());
    feasible.take(enough).count()
}
