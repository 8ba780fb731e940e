//! A cluster and a request in; the steps, and the cluster after them, out.

use std::collections::BTreeSet;

use fleet_model::{
    Availability, Cluster, Destination, MachineId, Request, Stage, Step, UnitName, UnitSpec,
};

use super::board::Board;
use super::group::joined;
use super::operation::route::{allows, destination, group_of, names};
use super::operation::{evict, stops_if_it_cannot_move};
use super::place::sort_hardest_first;
use super::{InvalidRequest, fill, rebalance, record, settle, settled_board};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Proposal {
    /// In order, each at the stage at which it is expected to end.
    pub steps: Vec<Step>,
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

pub fn propose(mut cluster: Cluster, request: &Request) -> Result<Proposal, InvalidRequest> {
    validate(&cluster, request)?;
    let drained = match request {
        Request::Drain { machines, .. } => machines,
        _ => &BTreeSet::new(),
    };
    raise(&mut cluster, drained, Availability::Cordoned);
    let cluster = settle(cluster);
    let mut board = settled_board(&cluster);
    let steps = match request {
        Request::Drain { machines, .. } => drain(&mut board, request, machines),
        Request::Move { units, .. } => relocate(&mut board, request, units)?,
        Request::Rebalance { max_moves, fenced } => {
            rebalance::steps(&mut board, *max_moves, *fenced)
        }
    };
    fill(&mut board);
    let emptied =
        drained.iter().filter(|machine| board.residents(machine).is_empty()).cloned().collect();
    let mut cluster = record::changes(&board, Vec::new()).applied_to(cluster);
    raise(&mut cluster, &emptied, Availability::Drained);
    Ok(Proposal { steps, cluster })
}

fn raise(cluster: &mut Cluster, machines: &BTreeSet<MachineId>, to: Availability) {
    for machine in cluster.machines.values_mut().filter(|machine| machines.contains(&machine.id)) {
        machine.availability = machine.availability.max(to);
    }
}

fn validate(cluster: &Cluster, request: &Request) -> Result<(), InvalidRequest> {
    let refuse = |why: String| Err(InvalidRequest(why));
    let alive = |id: &MachineId| match cluster.machines.contains_key(id) {
        true => Ok(()),
        false => refuse(format!("machine {id} is not alive")),
    };
    let (units, to, exclude) = match request {
        Request::Drain { machines, .. } if machines.is_empty() => {
            return refuse("name a machine".into());
        }
        Request::Drain { machines, .. } => return machines.iter().try_for_each(alive),
        Request::Rebalance { .. } => return Ok(()),
        Request::Move { units, .. } if units.is_empty() => return refuse("name a unit".into()),
        Request::Move { units, to, exclude, .. } => (units, to, exclude),
    };
    if let Some(name) = units.iter().find(|name| cluster.globals.contains_key(name)) {
        return refuse(format!("{name} is global, so it is on every machine that admits it"));
    }
    if let Some(name) = units.iter().find(|name| !cluster.units.contains_key(name)) {
        return refuse(format!(
            "{name} is neither loaded nor launched; see `fleetctl list-unit-files`"
        ));
    }
    match to {
        Destination::Machine(id) if exclude.contains(id) => {
            refuse(format!("machine {} is both the destination and excluded", id.short()))
        }
        Destination::Machine(id) => alive(id),
        Destination::Metadata { key, value }
            if !cluster.machines.values().any(|m| to.includes(m)) =>
        {
            refuse(format!("no machine has {key}={value}; see `fleetctl list-machines`"))
        }
        _ => Ok(()),
    }
}

fn send<'a>(
    board: &mut Board<'a>,
    request: &Request,
    from: &MachineId,
    group: &[&'a UnitSpec],
) -> Step {
    let step = Step::queued(names(group), from.clone(), None);
    match destination(board, request, from, group, None) {
        Ok(to) => {
            board.settle(to, group, &format!("it was moved from {}", from.short()));
            Step { to: Some(to.clone()), ..step }.at(Stage::Moved, "")
        }
        Err(why) => step.at(Stage::Failed, why),
    }
}

fn drain(board: &mut Board, request: &Request, machines: &BTreeSet<MachineId>) -> Vec<Step> {
    let mut groups: Vec<_> =
        machines.iter().flat_map(|machine| joined(&board.residents(machine))).collect();
    sort_hardest_first(board, &mut groups);
    let mut steps = Vec::new();
    for group in groups {
        let Some(from) = group.first().and_then(|unit| board.home(&unit.name)) else { continue };
        let mut step = send(board, request, from, &group);
        if step.stage == Stage::Failed
            && stops_if_it_cannot_move(board, request, &group)
            && evict(board, &group)
        {
            step.stage = Stage::Stopped;
        }
        steps.push(step);
    }
    // What must be stopped runs for as long as it can.
    steps.sort_by_key(|step| step.stage != Stage::Moved);
    steps
}

fn relocate(
    board: &mut Board,
    request: &Request,
    units: &BTreeSet<UnitName>,
) -> Result<Vec<Step>, InvalidRequest> {
    let names_a_place = !matches!(request, Request::Move { to: Destination::Elsewhere, .. });
    let mut steps: Vec<Step> = Vec::new();
    for name in units {
        if steps.iter().any(|step| step.units.contains(name)) {
            continue;
        }
        let home = board.home(name);
        let group = group_of(board, home, &[name.clone()].into());
        let tie = board.spec(name).and_then(|unit| board.tie(unit));
        let left = || board.cluster.assignments.get(name)?.keys().next();
        let from = home.or(tie).or_else(left).filter(|_| !group.is_empty()).ok_or_else(|| {
            InvalidRequest(format!("{name} is on no machine; see `fleetctl explain {name}`"))
        })?;
        let is_there = home
            .and_then(|id| board.hosts.get(id))
            .is_some_and(|host| allows(request, host.machine));
        steps.push(match names_a_place && is_there {
            true => Step::queued(names(&group), from.clone(), None)
                .at(Stage::Skipped, "it is there already"),
            false => send(board, request, from, &group),
        });
    }
    Ok(steps)
}
