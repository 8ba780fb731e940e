//! The writes that take the stored cluster to a finished board.

use std::collections::{BTreeMap, BTreeSet};

use fleet_model::{
    Advance, Assignment, MachineId, OperationId, Placement, Site, Unit, UnitName, Update, Wait,
};

use super::Plan;
use super::board::Board;
use super::explain::waits;
use super::group::joined;
use super::handover::other_copies;

pub(super) fn changes(board: &Board, advances: Vec<(OperationId, Advance)>) -> Plan {
    let cluster = board.cluster;
    let mut waits = waits(board);
    let other_copies = other_copies(board);
    let mut updates = BTreeMap::new();
    let mut updated = Vec::new();
    for (name, unit) in cluster.units.iter().filter(|(name, _)| !board.frozen.contains(name)) {
        if let Some(update) = update(
            board,
            unit,
            waits.remove(name),
            other_copies.get(name).map_or(&[], Vec::as_slice),
        ) {
            updates.insert(name, update);
            updated.push(&*unit.spec);
        }
    }
    let advances = advances.into_iter().map(|(id, advance)| {
        let own = match &advance {
            Advance::Step(_, step) if step.stage.is_in_flight() => {
                step.units.iter().filter_map(|name| updates.remove(name)).collect()
            }
            _ => Vec::new(),
        };
        (id, advance, own)
    });
    let advances = advances.collect();
    updated.retain(|unit| updates.contains_key(&unit.name));
    // Withdrawals lead, so that a plan stored in several parts makes room before it uses it.
    let mut groups: Vec<_> = leftovers(board).map(|update| vec![update]).collect();
    for group in joined(&updated) {
        groups.push(group.iter().filter_map(|unit| updates.remove(&unit.name)).collect());
    }
    Plan { groups, advances }
}

/// Removes what remains of units that no longer need a place.
fn leftovers(board: &Board) -> impl Iterator<Item = Update> {
    let cluster = board.cluster;
    let recorded = cluster.placements.keys().chain(cluster.assignments.keys());
    let gone = |name: &&UnitName| !cluster.units.contains_key(name) && !board.frozen.contains(name);
    recorded.filter(gone).collect::<BTreeSet<_>>().into_iter().map(|name| {
        let machines = cluster.assignments.get(name).into_iter().flat_map(BTreeMap::keys);
        let withdraw = machines.cloned().collect();
        Update { name: name.clone(), placement: None, assign: Vec::new(), withdraw }
    })
}

fn update(
    board: &Board,
    unit: &Unit,
    wait: Option<(Wait, String)>,
    copies: &[&MachineId],
) -> Option<Update> {
    let name = &unit.spec.name;
    let stored = board.cluster.placements.get(name);
    let home = board.home(name);
    let (site, reason) = match wait {
        Some((wait, reason)) => (Site::Nowhere(wait), reason),
        None => {
            let unmoved = stored.filter(|stored| stored.machine() == home);
            let reason = unmoved.map(|stored| &stored.reason).or(board.reasons.get(name));
            let taken_over = stored.is_some_and(|stored| stored.machine().is_some());
            let by_default = if taken_over {
                "its machine was lost, and it had a copy here"
            } else {
                "its machine came back"
            };
            let reason = reason.map_or(by_default, String::as_str);
            (Site::On(home?.clone()), reason.to_owned())
        }
    };

    let none = BTreeMap::new();
    let assignments = board.cluster.assignments.get(name).unwrap_or(&none);
    let outdated =
        |machine: &&_| assignments.get(machine).is_none_or(|a| a.unit.intent != unit.intent);
    // A visitor is left as it is, unless it is new or has yet to start.
    let visits = copies.iter().copied();
    let is_behind = |machine: &&MachineId| {
        assignments.get(machine).is_none_or(|a| {
            a.unit.intent.state < unit.intent.state && board.hosts.contains_key(machine)
        })
    };
    let assign = home.filter(outdated).into_iter().chain(visits.filter(is_behind));
    let assign: Vec<_> = assign.map(|machine| (machine.clone(), unit.clone())).collect();
    // With nowhere else to go, a unit stays assigned to its lost machine, which may yet be
    // running it and may come back.
    let awaits_return = |machine, Assignment { unit: assigned, .. }: &Assignment| {
        site == Site::Nowhere(Wait::Displaced)
            && !board.hosts.contains_key(machine)
            && assigned.intent.run == unit.intent.run
    };
    let withdraw: Vec<_> = (assignments.iter())
        .filter(|&(machine, held)| Some(machine) != home && !awaits_return(machine, held))
        .filter(|&(machine, _)| !copies.contains(&machine))
        .map(|(machine, _)| machine.clone())
        .collect();

    let refusals = board.refusals(name).into_iter();
    let refused_by = refusals.map(|(machine, why)| (machine.clone(), why.clone())).collect();
    let tied_to =
        home.filter(|_| unit.spec.waits_for_its_machine()).or(board.tie(&unit.spec)).cloned();
    let placement = Placement { request: unit.intent.request, site, reason, tied_to, refused_by };
    let unchanged = stored == Some(&placement) && assign.is_empty() && withdraw.is_empty();
    (!unchanged).then(|| Update {
        name: name.clone(),
        placement: Some(placement),
        assign,
        withdraw,
    })
}
