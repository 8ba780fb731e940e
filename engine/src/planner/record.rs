//! The writes that take the stored cluster to a finished board.

use std::collections::{BTreeMap, BTreeSet};

use fleet_model::{
    Assignment, MachineId, OnMachineLoss, Placement, Site, Unit, UnitName, Update, Wait,
};

use super::Plan;
use super::board::Board;
use super::explain::waits;
use super::group::joined;
use super::handover::old_copies;

pub(super) fn changes(board: &Board) -> Plan {
    let cluster = board.cluster;
    let mut waits = waits(board);
    let old_copies = old_copies(board);
    let mut updates = BTreeMap::new();
    let mut updated = Vec::new();
    for (name, unit) in cluster.units.iter().filter(|(name, _)| !board.frozen.contains(name)) {
        if let Some(update) = update(board, unit, waits.remove(name), &old_copies) {
            updates.insert(name, update);
            updated.push(&*unit.spec);
        }
    }
    // Withdrawals lead, so that a plan stored in several parts makes room before it uses it.
    let mut groups: Vec<_> = leftovers(board).map(|update| vec![update]).collect();
    for group in joined(&updated) {
        groups.push(group.iter().filter_map(|unit| updates.remove(&unit.name)).collect());
    }
    Plan { groups }
}

/// Removes what remains of units that no longer need a place.
fn leftovers(board: &Board) -> impl Iterator<Item = Update> {
    let cluster = board.cluster;
    let recorded = cluster.placements.keys().chain(cluster.assignments.keys());
    let gone = |name: &&UnitName| !cluster.units.contains_key(name) && !board.frozen.contains(name);
    recorded.filter(gone).collect::<BTreeSet<_>>().into_iter().map(|name| {
        let machines = cluster.assignments.get(name).into_iter().flat_map(BTreeMap::keys);
        let withdraw = machines.cloned().collect();
        Update { name: name.clone(), placement: None, assign: None, withdraw }
    })
}

fn update(
    board: &Board,
    unit: &Unit,
    wait: Option<(Wait, String)>,
    old_copies: &BTreeSet<(&UnitName, &MachineId)>,
) -> Option<Update> {
    let name = &unit.spec.name;
    let stored = board.cluster.placements.get(name);
    let home = board.home(name);
    let (site, reason) = match wait {
        Some((wait, reason)) => (Site::Nowhere(wait), reason),
        None => {
            let unmoved = stored.filter(|stored| stored.machine() == home);
            let reason = unmoved.map(|stored| &stored.reason).or(board.reasons.get(name));
            let reason = reason.map_or("its machine came back", String::as_str);
            (Site::On(home?.clone()), reason.to_owned())
        }
    };

    let none = BTreeMap::new();
    let assignments = board.cluster.assignments.get(name).unwrap_or(&none);
    let outdated =
        |machine: &&_| assignments.get(machine).is_none_or(|a| a.unit.intent != unit.intent);
    let assign = home.filter(outdated).map(|machine| (machine.clone(), unit.clone()));
    // With nowhere else to go, a unit stays assigned to its lost machine, which may yet be
    // running it and may come back.
    let awaits_return = |machine, Assignment { unit: assigned, .. }: &Assignment| {
        site == Site::Nowhere(Wait::Displaced)
            && !board.hosts.contains_key(machine)
            && assigned.intent.run == unit.intent.run
    };
    let withdraw: Vec<_> = (assignments.iter())
        .filter(|&(machine, held)| Some(machine) != home && !awaits_return(machine, held))
        .filter(|&(machine, _)| !old_copies.contains(&(name, machine)))
        .map(|(machine, _)| machine.clone())
        .collect();

    let refusals = board.refusals(name).into_iter();
    let refused_by = refusals.map(|(machine, why)| (machine.clone(), why.clone())).collect();
    let waits = unit.spec.constraints.on_loss == OnMachineLoss::Wait;
    let tied_to = home.filter(|_| waits).or(board.tie(&unit.spec)).cloned();
    let placement = Placement { request: unit.intent.request, site, reason, tied_to, refused_by };
    let unchanged = stored == Some(&placement) && assign.is_none() && withdraw.is_empty();
    (!unchanged).then(|| Update {
        name: name.clone(),
        placement: Some(placement),
        assign,
        withdraw,
    })
}
