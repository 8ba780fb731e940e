//! The writes that take the stored cluster to a finished board.

use std::collections::{BTreeMap, BTreeSet};

use fleet_model::{
    Advance, Assignment, MachineId, OperationId, Placement, Site, Unit, UnitName, Update, Wait,
};

use super::Plan;
use super::board::Board;
use super::explain::waits;
use super::group::joined;
use super::handover::{incoming_copies, other_copies};

/// The copies that operations are starting, each with its machine.
type Incoming<'a> = BTreeSet<(&'a UnitName, &'a MachineId)>;

pub(super) fn changes(board: &Board, advances: Vec<(OperationId, Advance)>) -> Plan {
    let cluster = board.cluster;
    let mut waits = waits(board);
    let other_copies = other_copies(board);
    let incoming: Incoming =
        incoming_copies(board).into_iter().map(|(unit, machine)| (&unit.name, machine)).collect();
    let mut updates = BTreeMap::new();
    let mut updated = Vec::new();
    for (name, unit) in cluster.units.iter().filter(|(name, _)| !board.frozen.contains(name)) {
        if let Some(update) = update(
            board,
            unit,
            waits.remove(name),
            other_copies.get(name).map_or(&[], Vec::as_slice),
            &incoming,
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
    incoming: &Incoming,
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
    let reported = board.cluster.histories.get(name).copied().unwrap_or_default();
    let history = stored.map(|stored| stored.history).unwrap_or_default().updated(reported);

    let mut assign = Vec::new();
    if let Some(home) = home {
        let is_paused =
            !board.paused.is_empty() && board.paused.contains(&(name.clone(), home.clone()));
        let intent = if is_paused { unit.intent.paused() } else { unit.intent };
        let held = assignments.get(home);
        if held.is_none_or(|held| held.unit.intent != intent || held.history != history) {
            assign.push((home.clone(), Unit { intent, ..unit.clone() }));
        }
    }
    // An incoming copy is left as it is, unless it is new or has yet to start.
    let is_incoming = |machine| incoming.contains(&(name, machine));
    for &machine in copies {
        let is_behind = match assignments.get(machine) {
            Some(held) => is_incoming(machine) && held.unit.intent.state < unit.intent.state,
            None => true,
        };
        if is_behind {
            assign.push((machine.clone(), unit.clone()));
        }
    }

    let mut withdraw = Vec::new();
    for (machine, Assignment { unit: held, .. }) in assignments {
        if Some(machine) == home || (copies.contains(&machine) && is_incoming(machine)) {
            continue;
        }
        // With nowhere else to go, a unit stays assigned to its lost machine, which may yet be
        // running it and may come back.
        let awaits_return = site == Site::Nowhere(Wait::Displaced)
            && !board.hosts.contains_key(machine)
            && held.intent.run == unit.intent.run;
        let has_moved_on = home.is_some()
            || unit.spec.constraints.machine_of.iter().any(|target| board.home(target).is_some());
        if !awaits_return && !copies.contains(&machine) {
            withdraw.push(machine.clone());
        } else if has_moved_on && held.intent.superseded() != held.intent {
            let intent = held.intent.superseded();
            assign.push((machine.clone(), Unit { intent, ..held.clone() }));
        }
    }

    let refusals = board.refusals(name).into_iter();
    let refused_by = refusals.map(|(machine, why)| (machine.clone(), why.clone())).collect();
    let tied_to =
        home.filter(|_| unit.spec.waits_for_its_machine()).or(board.tie(&unit.spec)).cloned();
    let placement =
        Placement { request: unit.intent.request, site, reason, tied_to, refused_by, history };
    let unchanged = stored == Some(&placement) && assign.is_empty() && withdraw.is_empty();
    (!unchanged).then(|| Update {
        name: name.clone(),
        placement: Some(placement),
        assign,
        withdraw,
    })
}
