//! The question behind `fleetctl capacity`: how many more copies of a unit fit?

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use fleet_model::{
    Cluster, DesiredState, Intent, MachineId, Nonce, Obstacle, Resource, Unit, UnitName, UnitSpec,
};

use super::error::InvalidRequest;
use super::feasibility::{check_placement, globals_after_arrival};
use super::group::total_resources;
use super::host::Host;
use super::planner::{schedule, settle};
use super::rejection::{Cause, Rejection};
use super::state::PlanState;

/// With headroom to keep, the copies have to be placed to be counted. At most so many are.
const MAX_COPIES_PLACED: u64 = 20_000;

/// How many more copies of a unit the cluster takes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Capacity {
    /// How many each machine takes, and what keeps it from taking more. `None` is any number.
    pub machines: BTreeMap<MachineId, Option<(u64, Limit)>>,
}

/// What keeps a machine from taking more copies.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Limit {
    /// More would use the room that is kept for a failure.
    Headroom,
    /// This resource runs out first.
    Resource(Resource),
    /// The copies conflict with each other, or with a unit that is there.
    Conflicts,
    /// More may fit than were tried.
    Untried,
    /// The machine takes none, however empty it is. This holds the reason.
    RuledOut(String),
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Headroom => f.write_str("headroom"),
            Self::Resource(resource) => resource.fmt(f),
            Self::Conflicts => f.write_str("Conflicts"),
            Self::Untried => write!(f, "none of the first {MAX_COPIES_PLACED}"),
            Self::RuledOut(why) => f.write_str(why),
        }
    }
}

impl Capacity {
    /// How many fit in the whole cluster, or `None` if there is no limit.
    pub fn total(&self) -> Option<u64> {
        let mut total = 0_u64;
        for fit in self.machines.values() {
            let (count, _) = fit.as_ref()?;
            total = total.saturating_add(*count);
        }
        Some(total)
    }

    /// The limit to tell the operator about, or `None` if there is no limit.
    ///
    /// That is the headroom, if it limits any machine. Otherwise it is what limits the most machines,
    /// of those that could take the unit at all.
    pub fn limit(&self) -> Option<&Limit> {
        let mut machines_by_limit = BTreeMap::<_, usize>::new();
        for fit in self.machines.values() {
            let (_, limit) = fit.as_ref()?;
            *machines_by_limit.entry(limit).or_default() += 1;
        }
        let relevance = |(limit, machines): &(&Limit, usize)| {
            let is_headroom = **limit == Limit::Headroom;
            let could_take_it = !matches!(limit, Limit::RuledOut(_));
            (is_headroom, could_take_it, *machines)
        };
        // `max_by_key` takes the last of equals, and the first in the order of `Limit` should win.
        let (limit, _) = machines_by_limit.into_iter().rev().max_by_key(relevance)?;
        Some(limit)
    }
}

/// Counts how many copies of the unit fit, once all that is pending has been placed.
///
/// The copies are further instances of the unit's template. Any unit counts as having one.
pub fn capacity(cluster: Cluster, unit: &UnitSpec) -> Result<Capacity, InvalidRequest> {
    if unit.placement.global {
        return Err(InvalidRequest::CapacityOfGlobal(unit.name.clone()));
    }
    let cluster = settle(cluster);
    let mut capacity = capacity_without_headroom(&cluster, unit)?;
    if let Some(total) = capacity.total()
        && cluster.headroom.is_some()
        && unit.reserves()
    {
        let placed = place_copies(cluster, unit, total.min(MAX_COPIES_PLACED))?;
        lower_to_what_was_placed(&mut capacity, &placed);
    }
    Ok(capacity)
}

/// Without headroom the machines are independent of each other, so each one's count is a division.
fn capacity_without_headroom(
    cluster: &Cluster,
    unit: &UnitSpec,
) -> Result<Capacity, InvalidRequest> {
    let mut names = free_names(cluster, unit);
    let first = copy_of(unit, names.next_free()?)?;
    let second = copy_of(unit, names.next_free()?)?;
    let samples = Samples { are_in_conflict: first.conflicts_with(&second), first: &first };
    let state = schedule(cluster);
    let fit = |host| fit_on(&state, host, &samples);
    let machines = state.hosts.values().map(|host| (host.id().clone(), fit(host))).collect();
    Ok(Capacity { machines })
}

/// What two sample copies show of all the others.
struct Samples<'a> {
    first: &'a UnitSpec,
    are_in_conflict: bool,
}

/// How many copies the machine takes, and why no more. `None` is any number.
fn fit_on<'a>(
    state: &PlanState<'a>,
    host: &Host<'a>,
    samples: &Samples<'a>,
) -> Option<(u64, Limit)> {
    let unit = samples.first;
    let globals = check_placement(state, host, &[unit])
        .and_then(|()| globals_after_arrival(state, host, &host.globals, &[unit]));
    let reserved_by_globals = match globals {
        Ok(globals) => total_resources(&globals),
        Err(rejection) => return Some((0, limit_from(rejection, &unit.name))),
    };
    if samples.are_in_conflict {
        return Some((1, Limit::Conflicts));
    }
    let reserved = [host.regular.reserved(), &reserved_by_globals];
    let free = |resource| host.machine.free(&reserved, resource);
    let copies_that_fit = |&(resource, amount): &(_, u64)| free(resource) as f64 / amount as f64;
    let needs = unit.placement.resources.iter();
    let (scarcest, amount) =
        needs.min_by(|one, other| copies_that_fit(one).total_cmp(&copies_that_fit(other)))?;
    Some((free(scarcest) / amount, Limit::Resource(scarcest.clone())))
}

fn limit_from(rejection: Rejection, name: &UnitName) -> Limit {
    match rejection.cause {
        Cause::NoRoom(shortage) if shortage.is_for_now() => Limit::Resource(shortage.resource),
        Cause::Conflict(Obstacle::Conflict { .. }) => Limit::Conflicts,
        _ => Limit::RuledOut(rejection.describe(name)),
    }
}

/// Launches `count` copies, and returns how many of them the planner puts on each machine.
fn place_copies(
    mut cluster: Cluster,
    unit: &UnitSpec,
    count: u64,
) -> Result<BTreeMap<MachineId, u64>, InvalidRequest> {
    let mut free_names = free_names(&cluster, unit);
    let mut copies = Vec::new();
    for _ in 0..count {
        copies.push(copy_of(unit, free_names.next_free()?)?);
    }
    let names: Vec<_> = copies.iter().map(|copy| copy.name.clone()).collect();
    for copy in copies {
        let intent = Intent::new(copy.file.id(), DesiredState::Launched, Nonce::NONE);
        cluster.units.insert(copy.name.clone(), Unit { intent, spec: Arc::new(copy) });
    }

    let cluster = settle(cluster);
    let mut placed = BTreeMap::new();
    for machine in names.iter().filter_map(|name| cluster.placements.get(name)?.machine()) {
        *placed.entry(machine.clone()).or_default() += 1;
    }
    Ok(placed)
}

fn lower_to_what_was_placed(capacity: &mut Capacity, placed: &BTreeMap<MachineId, u64>) {
    let total_placed: u64 = placed.values().sum();
    let limit = if total_placed == MAX_COPIES_PLACED { Limit::Untried } else { Limit::Headroom };
    for (machine, fit) in &mut capacity.machines {
        let placed_here = placed.get(machine).copied().unwrap_or(0);
        if fit.as_ref().is_some_and(|(room_for, _)| placed_here < *room_for) {
            *fit = Some((placed_here, limit.clone()));
        }
    }
}

/// The names that copies of a unit can have: its own, and then those of numbered instances.
struct FreeNames<'a> {
    cluster: &'a Cluster,
    original: &'a UnitName,
    /// The unit's own name, until it has been tried. A template has none that could run.
    own: Option<&'a UnitName>,
    last_instance: u64,
}

fn free_names<'a>(cluster: &'a Cluster, unit: &'a UnitSpec) -> FreeNames<'a> {
    let original = &unit.name;
    let own = if original.is_template() { None } else { Some(original) };
    FreeNames { cluster, original, own, last_instance: 0 }
}

impl FreeNames<'_> {
    fn next_free(&mut self) -> Result<UnitName, InvalidRequest> {
        if let Some(own) = self.own.take()
            && !self.is_taken(own)
        {
            return Ok(own.clone());
        }
        loop {
            self.last_instance += 1;
            let name = self.original.with_instance(self.last_instance);
            let name = name.map_err(|error| cannot_copy(self.original, error))?;
            if name != *self.original && !self.is_taken(&name) {
                return Ok(name);
            }
        }
    }

    fn is_taken(&self, name: &UnitName) -> bool {
        self.cluster.units.contains_key(name) || self.cluster.globals.contains_key(name)
    }
}

/// The unit's file, read under another name, which gives its specifiers other values.
fn copy_of(unit: &UnitSpec, name: UnitName) -> Result<UnitSpec, InvalidRequest> {
    UnitSpec::new(name, unit.file.clone()).map_err(|problem| cannot_copy(&unit.name, problem))
}

fn cannot_copy(unit: &UnitName, why: impl fmt::Display) -> InvalidRequest {
    InvalidRequest::CannotCopy { unit: unit.clone(), why: why.to_string() }
}
