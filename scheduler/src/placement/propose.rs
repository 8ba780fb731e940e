//! Turning a request for a drain, a move or a rebalance into steps.
//!
//! A proposal pretends that every step succeeds at once. It serves as the dry run, and its steps are
//! what is stored for `operation/` to carry out. Both ask `operation/route.rs` where a group can go,
//! so the dry run is what then happens, unless the cluster changes in between.

use std::collections::BTreeSet;

use fleet_model::{
    Availability, Cluster, Destination, MachineId, Request, Stage, Step, UnitName, UnitSpec,
};

use super::error::InvalidRequest;
use super::group::{names, split_into_groups};
use super::operation::route::{find_destination, group_of, is_allowed_destination};
use super::operation::stop::{stops_if_it_cannot_move, try_evict};
use super::planner::{place_until_stable, schedule, settle};
use super::queue::sort_hardest_first;
use super::rebalance::{Fenced, rebalance};
use super::state::PlanState;
use super::updates::to_plan;
use super::weights::Weights;

/// What a request is expected to do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Proposal {
    /// The steps in order, each at the stage at which it is expected to end.
    pub steps: Vec<Step>,
    /// The cluster after the last step.
    pub cluster: Cluster,
}

impl Proposal {
    /// The steps for the leader to take. It tries again those that are expected to fail.
    pub fn queue(&self) -> Vec<Step> {
        let queued = |step: &Step| match step.stage {
            Stage::Skipped => step.clone(),
            _ => step.clone().at(Stage::Queued, ""),
        };
        self.steps.iter().map(queued).collect()
    }
}

/// Works out the steps for the request, and the cluster that they would lead to.
pub fn propose(mut cluster: Cluster, request: &Request) -> Result<Proposal, InvalidRequest> {
    validate(&cluster, request)?;
    let draining = match request {
        Request::Drain { machines, .. } => machines,
        Request::Move { .. } | Request::Rebalance { .. } => &BTreeSet::new(),
    };
    // The cordon comes first, so that no pending unit is placed on a machine that is to be emptied.
    restrict(&mut cluster, draining, Availability::Cordoned);
    let cluster = settle(cluster);

    let mut state = schedule(&cluster);
    let steps = match request {
        Request::Drain { machines, .. } => drain_steps(&mut state, request, machines),
        Request::Move { units, .. } => move_steps(&mut state, request, units)?,
        Request::Rebalance { max_moves, fenced, cpu_weight } => {
            state.weights = cpu_weight.map(Weights::for_cpu).unwrap_or_default();
            let fenced = if *fenced { Fenced::Move } else { Fenced::Leave };
            rebalance(&mut state, *max_moves, fenced)
        }
    };
    place_until_stable(&mut state);

    let is_empty = |machine: &&MachineId| state.units_on(machine).is_empty();
    let emptied = draining.iter().filter(is_empty).cloned().collect();
    let mut cluster = to_plan(&state, Vec::new()).applied_to(cluster);
    restrict(&mut cluster, &emptied, Availability::Drained);
    Ok(Proposal { steps, cluster })
}

/// Makes the machines at least as closed as `availability`.
fn restrict(cluster: &mut Cluster, machines: &BTreeSet<MachineId>, availability: Availability) {
    for machine in cluster.machines.values_mut() {
        if machines.contains(&machine.id) {
            machine.availability = machine.availability.max(availability);
        }
    }
}

fn validate(cluster: &Cluster, request: &Request) -> Result<(), InvalidRequest> {
    match request {
        Request::Drain { machines, .. } => {
            if machines.is_empty() {
                return Err(InvalidRequest::NoMachineNamed);
            }
            machines.iter().try_for_each(|machine| validate_alive(cluster, machine))
        }
        Request::Move { units, to, exclude, .. } => {
            validate_units(cluster, units)?;
            validate_destination(cluster, to, exclude)
        }
        Request::Rebalance { .. } => Ok(()),
    }
}

fn validate_alive(cluster: &Cluster, machine: &MachineId) -> Result<(), InvalidRequest> {
    if !cluster.machines.contains_key(machine) {
        return Err(InvalidRequest::MachineNotAlive(machine.clone()));
    }
    Ok(())
}

fn validate_units(cluster: &Cluster, units: &BTreeSet<UnitName>) -> Result<(), InvalidRequest> {
    if units.is_empty() {
        return Err(InvalidRequest::NoUnitNamed);
    }
    if let Some(name) = units.iter().find(|name| cluster.globals.contains_key(name)) {
        return Err(InvalidRequest::MoveOfGlobal(name.clone()));
    }
    if let Some(name) = units.iter().find(|name| !cluster.units.contains_key(name)) {
        return Err(InvalidRequest::UnitNotLoaded(name.clone()));
    }
    Ok(())
}

fn validate_destination(
    cluster: &Cluster,
    to: &Destination,
    excluded: &BTreeSet<MachineId>,
) -> Result<(), InvalidRequest> {
    match to {
        Destination::Elsewhere => Ok(()),
        Destination::Machine(machine) if excluded.contains(machine) => {
            Err(InvalidRequest::DestinationExcluded(machine.clone()))
        }
        Destination::Machine(machine) => validate_alive(cluster, machine),
        Destination::Metadata { key, value } => {
            if cluster.machines.values().any(|machine| to.includes(machine)) {
                return Ok(());
            }
            Err(InvalidRequest::NoMachineMatches { key: key.clone(), value: value.clone() })
        }
    }
}

/// Moves the group to the best machine that the request allows, and returns the finished step.
fn try_move<'a>(
    state: &mut PlanState<'a>,
    request: &Request,
    from: &MachineId,
    group: &[&'a UnitSpec],
) -> Step {
    let step = Step::queued(names(group), from.clone(), None);
    match find_destination(state, request, from, group, None) {
        Ok(to) => {
            state.move_to(to, group, &format!("it was moved from {}", from.short()));
            Step { to: Some(to.clone()), ..step }.at(Stage::Moved, "")
        }
        Err(why) => step.at(Stage::Failed, why),
    }
}

/// A step for each group on the machines.
fn drain_steps(
    state: &mut PlanState,
    request: &Request,
    machines: &BTreeSet<MachineId>,
) -> Vec<Step> {
    let groups_on = |machine| split_into_groups(&state.units_on(machine));
    let mut groups: Vec<_> = machines.iter().flat_map(groups_on).collect();
    sort_hardest_first(state, &mut groups);

    let mut steps = Vec::new();
    for group in groups {
        let Some(first) = group.first() else { continue };
        let Some(from) = state.placed_on(&first.name) else { continue };
        let mut step = try_move(state, request, from, &group);
        if step.stage == Stage::Failed
            && stops_if_it_cannot_move(state, request, &group)
            && try_evict(state, &group)
        {
            step.stage = Stage::Stopped;
        }
        steps.push(step);
    }
    // The moves go first, so that what has to be stopped runs for as long as it can.
    steps.sort_by_key(|step| step.stage != Stage::Moved);
    steps
}

/// A step for each group that has one of the named units.
fn move_steps(
    state: &mut PlanState,
    request: &Request,
    units: &BTreeSet<UnitName>,
) -> Result<Vec<Step>, InvalidRequest> {
    let mut steps: Vec<Step> = Vec::new();
    for name in units {
        if steps.iter().any(|step| step.units.contains(name)) {
            continue;
        }
        let group = group_of(state, state.placed_on(name), &BTreeSet::from([name.clone()]));
        let from = match machine_to_leave(state, name) {
            Some(machine) if !group.is_empty() => machine,
            _ => return Err(InvalidRequest::UnitNotPlaced(name.clone())),
        };
        if is_at_destination(state, request, name) {
            let step = Step::queued(names(&group), from.clone(), None);
            steps.push(step.at(Stage::Skipped, "it is there already"));
        } else {
            steps.push(try_move(state, request, from, &group));
        }
    }
    Ok(steps)
}

/// The machine that a move takes the unit from. For an unplaced unit, that is the one it waits for.
fn machine_to_leave<'a>(state: &PlanState<'a>, name: &UnitName) -> Option<&'a MachineId> {
    state
        .placed_on(name)
        .or_else(|| state.bound_machine(state.spec(name)?))
        .or_else(|| state.assigned_machines(name).next())
}

/// Whether the request says where to go, and the unit is there.
fn is_at_destination(state: &PlanState, request: &Request, name: &UnitName) -> bool {
    if matches!(request, Request::Move { to: Destination::Elsewhere, .. }) {
        return false;
    }
    let host = state.placed_on(name).and_then(|machine| state.hosts.get(machine));
    host.is_some_and(|host| is_allowed_destination(request, host.machine))
}
