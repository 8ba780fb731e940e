//! Showing that the cluster has room after a failure, without simulating it.
//!
//! Suppose that a failure displaces N groups. Placing the others changes at most N - 1 machines, so a
//! group that is feasible on N machines finds a place, whatever the order. If every group has that
//! many, the failure strands none. The machines that they have beyond N are the failure's *margin*.
//!
//! A change to one machine lowers a margin by one at most. So a settled machine keeps its margin from
//! plan to plan, and a plan under headroom looks only at the failures whose margins are used up. When
//! a machine's own units change, machines are counted only for the groups that are new there.

use std::collections::BTreeSet;

use fleet_model::{Cluster, FailureDomain, LossMargin, MachineId, UnitName, UnitSpec};

use super::equivalence::Equivalence;
use super::failure::{Failure, possible_failures};
use super::feasibility::check_placement;
use super::group::{Group, names, split_into_groups};
use super::keep::keep_valid_assignments;
use super::state::PlanState;

/// No larger margin is looked for than this.
const WANTED_MARGIN: usize = 1_200;
/// A margin is worked out again when all but one part in this many are used up.
const RESERVE_DIVISOR: usize = 6;
/// Even the smallest margin is kept for this many changes.
const FEWEST_CHANGES_PER_RENEWAL: usize = 16;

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

    let losses = failures.iter().map(|failure| Displacement::by(state, failure));
    let mut margins = margins(state, losses.collect(), 0).into_iter();
    failures.retain(|_| margins.next().flatten().is_none());
    failures
}

/// New margins for the settled machines that have none, an old one, or one for other units.
pub(crate) fn due_loss_margins(cluster: &Cluster) -> Vec<(MachineId, LossMargin)> {
    let Some(domain) = &cluster.headroom else { return Vec::new() };
    let is_due = |id: &MachineId| {
        cluster.settled.on(id).is_some() && margin_of(cluster, id, domain).is_none_or(is_worn_out)
    };
    if !cluster.settled.ids().any(is_due) {
        return Vec::new();
    }
    let state = keep_valid_assignments(cluster);
    let mut failures = possible_failures(&state, domain);
    failures.retain(|failure| failure.machines.iter().any(|id| is_due(id)));

    let begin = |failure| Renewal::begin(&state, failure, domain);
    let (renewals, displacements): (Vec<_>, Vec<_>) = failures.iter().map(begin).unzip();
    let found = margins(&state, displacements, WANTED_MARGIN);
    let finished = renewals.iter().zip(found).map(|(it, found)| it.finish(cluster, domain, found));
    finished.flatten().collect()
}

/// One failure's margin, while it is being worked out again.
struct Renewal<'f, 'a> {
    failure: &'f Failure<'a>,
    /// All units that the failure displaces.
    movable: BTreeSet<UnitName>,
    known: Option<KnownMargin>,
}

impl<'f, 'a> Renewal<'f, 'a> {
    /// It also gives the groups for which machines must be counted.
    fn begin(
        state: &PlanState<'a>,
        failure: &'f Failure<'a>,
        domain: &FailureDomain,
    ) -> (Self, Displacement<'a>) {
        let mut displacement = Displacement::by(state, failure);
        let movable = names(&displacement.groups.concat());
        let earlier = earlier_margin(state.cluster, failure, domain);
        let known = earlier.map(|earlier| displacement.leave_out_groups_of(earlier));
        (Self { failure, movable, known }, displacement)
    }

    /// The margin of each of the failure's settled machines. `found` is that of the counted groups.
    fn finish(
        &self,
        cluster: &Cluster,
        domain: &FailureDomain,
        found: Option<usize>,
    ) -> Vec<(MachineId, LossMargin)> {
        // The changes go on being counted from the earlier margin's time, so that all machines' margins
        // wear out together and share the work of their renewal.
        let changed_machines = self.known.map_or(0, |known| known.changed_machines);
        let found = found.map(|spare| spare + changed_machines);
        let spare_machines = self.known.map_or(found, |known| found.min(known.spare_machines));
        let margin_for = |id: &&MachineId| {
            let margin = LossMargin {
                domain: domain.clone(),
                spare_machines,
                changed_machines,
                units: cluster.settled.on(id)?.units_among(&self.movable),
                is_current: true,
            };
            Some(((*id).clone(), margin))
        };
        self.failure.machines.iter().filter_map(margin_for).collect()
    }
}

fn is_worn_out(margin: &LossMargin) -> bool {
    let spare = margin.spare_machines.unwrap_or(WANTED_MARGIN);
    margin.changed_machines >= (spare - spare / RESERVE_DIVISOR).max(FEWEST_CHANGES_PER_RENEWAL)
}

/// The machine's margin, if that is for the units that it has now.
fn margin_of<'a>(
    cluster: &'a Cluster,
    machine: &MachineId,
    domain: &FailureDomain,
) -> Option<&'a LossMargin> {
    let margin = cluster.settled.loss_margins.get(machine)?;
    (margin.is_current && margin.domain == *domain).then_some(margin)
}

/// The margin from before a machine's units changed, if it still says something of those that stayed.
fn earlier_margin<'a>(
    cluster: &'a Cluster,
    failure: &Failure,
    domain: &FailureDomain,
) -> Option<&'a LossMargin> {
    let [machine] = failure.machines[..] else { return None };
    let margin = cluster.settled.loss_margins.get(machine)?;
    let is_of_use = margin.outlasts(0) && !is_worn_out(margin);
    (margin.domain == *domain && is_of_use).then_some(margin)
}

/// The groups that a failure displaces.
struct Displacement<'a> {
    groups: Vec<Group<'a>>,
    /// A group that is feasible on so many machines is sure to find a place. The failure's own are
    /// among them.
    machines_needed: usize,
}

/// What an earlier margin says of the groups that have stayed as they were.
#[derive(Clone, Copy)]
struct KnownMargin {
    spare_machines: Option<usize>,
    changed_machines: usize,
}

impl<'a> Displacement<'a> {
    fn by(state: &PlanState<'a>, failure: &Failure) -> Self {
        let groups = movable_groups(state, failure);
        Self { machines_needed: groups.len() + failure.machines.len(), groups }
    }

    /// Keeps only the groups that are new since the margin. Each of those may take a machine from
    /// the others.
    fn leave_out_groups_of(&mut self, earlier: &LossMargin) -> KnownMargin {
        let units: Vec<_> = earlier.units.iter().map(|unit| &**unit).collect();
        let known = split_into_groups(&units);
        self.groups.retain(|group| !known.iter().any(|known| is_same_group(known, group)));
        let added = self.groups.len();
        KnownMargin {
            spare_machines: earlier.spare_machines.and_then(|spare| spare.checked_sub(added)),
            changed_machines: earlier.changed_machines,
        }
    }
}

fn is_same_group(one: &Group, other: &Group) -> bool {
    let is_same = |(one, other): (&&UnitSpec, &&UnitSpec)| {
        one.name == other.name && one.placement == other.placement
    };
    one.len() == other.len() && one.iter().zip(other).all(is_same)
}

/// A group that a failure displaces.
struct Displaced<'a> {
    group: Group<'a>,
    /// The index of the failure.
    failure: usize,
    machines_needed: usize,
}

/// Each failure's margin, up to `wanted`. It is `None` if that failure may strand a group.
fn margins<'a>(
    state: &PlanState<'a>,
    displacements: Vec<Displacement<'a>>,
    wanted: usize,
) -> Vec<Option<usize>> {
    let mut margins = vec![Some(wanted); displacements.len()];
    let mut displaced = Vec::new();
    for (failure, Displacement { groups, machines_needed }) in displacements.into_iter().enumerate()
    {
        if machines_needed > state.hosts.len() {
            margins[failure] = None;
        } else {
            let with_needs = |group| Displaced { group, failure, machines_needed };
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
        // Another class may have limited a failure's margin already, and then more is of no use to it.
        let of_use = |it: &Displaced| Some(it.machines_needed + margins[it.failure]?);
        let Some(most_of_use) = class.iter().filter_map(of_use).max() else { continue };
        // The first group's own machine may suit it, and not the others.
        let doubtful = usize::from(class.len() > 1);
        let found = count_feasible_hosts(state, &class[0].group, most_of_use + doubtful);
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
