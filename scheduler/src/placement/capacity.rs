//! How many more copies of a unit fit.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use fleet_model::{
    Cluster, DesiredState, Intent, MachineId, Nonce, Obstacle, Resource, Unit, UnitName, UnitSpec,
};

use super::board::{Board, Host};
use super::cost::needs;
use super::veto::{Cause, Veto};
use super::{InvalidRequest, settle, settled_board};

/// With headroom to keep, copies are placed one by one, and no more than so many.
const MOST_PLACED: u64 = 20_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Capacity {
    /// How many each machine takes, and what keeps it from taking more. `None` is any number.
    pub machines: BTreeMap<MachineId, Option<(u64, Limit)>>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Limit {
    Headroom,
    Resource(Resource),
    Conflicts,
    /// More may fit than were tried.
    Untried,
    /// The machine takes none, however empty.
    RuledOut(String),
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Headroom => f.write_str("headroom"),
            Self::Resource(resource) => resource.fmt(f),
            Self::Conflicts => f.write_str("Conflicts"),
            Self::Untried => write!(f, "none of the first {MOST_PLACED}"),
            Self::RuledOut(why) => f.write_str(why),
        }
    }
}

impl Capacity {
    /// `None` if there is no limit.
    pub fn total(&self) -> Option<u64> {
        self.machines.values().try_fold(0_u64, |sum, fit| Some(sum.saturating_add(fit.as_ref()?.0)))
    }

    /// What limits the most machines, of those that could take the unit at all.
    pub fn limit(&self) -> Option<&Limit> {
        let mut machines = BTreeMap::<_, usize>::new();
        for fit in self.machines.values() {
            *machines.entry(&fit.as_ref()?.1).or_default() += 1;
        }
        let weight = |(limit, count): &(&Limit, usize)| {
            (**limit == Limit::Headroom, !matches!(limit, Limit::RuledOut(_)), *count)
        };
        machines.into_iter().rev().max_by_key(weight).map(|(limit, _)| limit)
    }
}

/// The copies are further instances of the unit's template. Any unit counts as having one.
pub fn capacity(cluster: Cluster, unit: &UnitSpec) -> Result<Capacity, InvalidRequest> {
    if unit.placement.global {
        return Err(InvalidRequest(format!(
            "{} is global; `start --dry-run` shows the machines that admit it",
            unit.name
        )));
    }
    let mut cluster = settle(cluster);
    let [first, second] = <[_; 2]>::try_from(copies(&cluster, unit, 2)?)
        .map_err(|_| InvalidRequest("it has no free names".into()))?;
    let board = settled_board(&cluster);
    let alone = first.conflicts_with(&second);
    let machines =
        board.hosts.iter().map(|(id, host)| ((*id).clone(), fit(&board, host, &first, alone)));
    let mut capacity = Capacity { machines: machines.collect() };

    if let Some(total) = capacity.total().filter(|_| cluster.headroom.is_some() && unit.reserves())
    {
        let copies = copies(&cluster, unit, total.min(MOST_PLACED))?;
        let names: Vec<_> = copies.iter().map(|copy| copy.name.clone()).collect();
        cluster.units.extend(names.iter().cloned().zip(copies.into_iter().map(launched)));
        let cluster = settle(cluster);
        let mut placed = BTreeMap::<_, u64>::new();
        for machine in names.iter().filter_map(|name| cluster.placements.get(name)?.machine()) {
            *placed.entry(machine).or_default() += 1;
        }
        let limit = if placed.values().sum::<u64>() == MOST_PLACED {
            Limit::Untried
        } else {
            Limit::Headroom
        };
        for (machine, fit) in &mut capacity.machines {
            let placed = placed.get(machine).copied().unwrap_or(0);
            if fit.as_ref().is_some_and(|(room_for, _)| placed < *room_for) {
                *fit = Some((placed, limit.clone()));
            }
        }
    }
    Ok(capacity)
}

fn copies(cluster: &Cluster, unit: &UnitSpec, count: u64) -> Result<Vec<UnitSpec>, InvalidRequest> {
    let invalid =
        |why: &dyn fmt::Display| InvalidRequest(format!("{} cannot be copied: {why}", unit.name));
    let own = (!unit.name.is_template()).then(|| Ok(unit.name.clone()));
    let names = own.into_iter().chain(
        (1_u64..)
            .map(|number| unit.name.with_instance(number))
            .filter(|name| name.as_ref() != Ok(&unit.name)),
    );
    let is_taken =
        |name: &UnitName| cluster.units.contains_key(name) || cluster.globals.contains_key(name);
    let free = names.filter(|name| !name.as_ref().is_ok_and(is_taken)).take(count as usize);
    free.map(|name| {
        UnitSpec::new(name.map_err(|e| invalid(&e))?, unit.file.clone()).map_err(|e| invalid(&e))
    })
    .collect()
}

fn launched(spec: UnitSpec) -> Unit {
    Unit {
        intent: Intent::new(spec.file.id(), DesiredState::Launched, Nonce::NONE),
        spec: Arc::new(spec),
    }
}

fn fit<'a>(
    board: &Board<'a>,
    host: &Host<'a>,
    unit: &'a UnitSpec,
    alone: bool,
) -> Option<(u64, Limit)> {
    let globals = board
        .check(host, &[unit])
        .and_then(|()| board.globals_after_arrival(host, &host.globals, &[unit]));
    let globals = match globals {
        Ok(globals) => needs(&globals),
        Err(Veto { cause: Cause::NoRoom(shortage), .. }) if shortage.is_for_now() => {
            return Some((0, Limit::Resource(shortage.resource)));
        }
        Err(Veto { cause: Cause::Crowded(Obstacle::Conflict(_)), .. }) => {
            return Some((0, Limit::Conflicts));
        }
        Err(veto) => return Some((0, Limit::RuledOut(veto.describe(&unit.name)))),
    };
    if alone {
        return Some((1, Limit::Conflicts));
    }
    let free = |resource| host.machine.free(&[host.regular.reserved(), &globals], resource);
    let share = |(resource, amount): &(_, u64)| free(*resource) as f64 / *amount as f64;
    let (resource, amount) =
        unit.placement.resources.iter().min_by(|a, b| share(a).total_cmp(&share(b)))?;
    Some((free(resource) / amount, Limit::Resource(resource.clone())))
}
