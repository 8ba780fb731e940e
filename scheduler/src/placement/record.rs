//! The writes that take the stored cluster to a finished board.

use std::collections::{BTreeMap, BTreeSet};

use fleet_model::{
    Assignment, DesiredState, History, Intent, Location, MachineId, OperationId, OperationUpdate,
    Placement, Unit, UnitName, UnitSpec, UnitUpdate, WaitReason,
};

use super::Plan;
use super::board::Board;
use super::explain::waits;
use super::group::joined;
use super::handover::{awaiting_departures, incoming_copies, other_copies};

/// The copies that operations are starting, each with its machine.
type Incoming<'a> = BTreeSet<(&'a UnitName, &'a MachineId)>;

pub(super) fn changes(board: &Board, advances: Vec<(OperationId, OperationUpdate)>) -> Plan {
    let cluster = board.cluster;
    let mut waits = waits(board);
    let other_copies = other_copies(board);
    let awaiting = awaiting_departures(board, &other_copies);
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
            &awaiting,
        ) {
            updates.insert(name, update);
            updated.push(&*unit.spec);
        }
    }
    let advances = advances.into_iter().map(|(id, advance)| {
        let own = match &advance {
            OperationUpdate::Step(_, step) if step.stage.is_in_flight() => {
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

/// Removes what remains of units that no longer need a place, apart from what must be remembered.
fn leftovers(board: &Board) -> impl Iterator<Item = UnitUpdate> {
    let cluster = board.cluster;
    let recorded = cluster.placements.keys().chain(cluster.assignments.keys());
    let gone = |name: &&UnitName| !cluster.units.contains_key(name) && !board.frozen.contains(name);
    recorded.filter(gone).collect::<BTreeSet<_>>().into_iter().filter_map(|name| {
        let machines = cluster.assignments.get(name).into_iter().flat_map(BTreeMap::keys);
        let withdraw: Vec<_> = machines.cloned().collect();
        let stored = cluster.placements.get(name);
        let is_remembered = cluster.unloaded.contains(name) || cluster.removed.contains(name);
        let placement = stored.filter(|_| is_remembered).and_then(unloaded);
        let has_news = placement.as_ref() != stored || !withdraw.is_empty();
        has_news.then(|| UnitUpdate { name: name.clone(), placement, assign: Vec::new(), withdraw })
    })
}

/// What is kept of a placement, if the unit has data anywhere or has finished its work.
fn unloaded(stored: &Placement) -> Option<Placement> {
    let reason = match (&stored.tied_to, stored.history.finished) {
        (Some(machine), _) if !stored.history.has_never_run => {
            format!("it is not loaded, and its data is on machine {}", machine.short())
        }
        (_, Some(_)) => "it is not loaded, and has finished".into(),
        _ => return None,
    };
    Some(Placement {
        site: Location::Nowhere(WaitReason::Unloaded),
        reason,
        refused_by: BTreeMap::new(),
        ..stored.clone()
    })
}

/// The unit's history once this plan's orders are given. A report can come too late, so a unit
/// counts as having run from when its machine may start it.
fn history(board: &Board, unit: &Unit) -> History {
    let history = board.cluster.history(&unit.spec);
    let name = &unit.spec.name;
    let starts_it = |other: &&UnitSpec| {
        let state = board.cluster.units.get(&other.name).map(|other| other.intent.state);
        state == Some(DesiredState::Launched)
            && (other.name == *name || other.pulls_in().contains(name))
    };
    let may_start = |home| board.residents(home).iter().any(starts_it);
    let has_never_run = history.has_never_run && !board.home(name).is_some_and(may_start);
    History { has_never_run, ..history }
}

/// What the unit's own machine is told.
fn order_for_home(board: &Board, unit: &Unit, home: &MachineId, awaits_departure: bool) -> Intent {
    let (name, intent) = (&unit.spec.name, unit.intent);
    if !board.paused.is_empty() && board.paused.contains(&(name.clone(), home.clone())) {
        return intent.paused();
    }
    // A copy that may have started is left running, as when a lost machine returns with the old one.
    let may_have_started = || {
        let held = board.cluster.assignments.get(name).and_then(|on| on.get(home));
        held.is_some_and(|held| held.unit.intent.state == DesiredState::Launched)
    };
    if awaits_departure && !may_have_started() { intent.superseded() } else { intent }
}

fn update(
    board: &Board,
    unit: &Unit,
    wait: Option<(WaitReason, String)>,
    copies: &[&MachineId],
    incoming: &Incoming,
    awaiting_departure: &BTreeSet<&UnitName>,
) -> Option<UnitUpdate> {
    let name = &unit.spec.name;
    let stored = board.cluster.placements.get(name);
    let home = board.home(name);
    let (site, reason) = match wait {
        Some((wait, reason)) => (Location::Nowhere(wait), reason),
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
            (Location::On(home?.clone()), reason.to_owned())
        }
    };

    let none = BTreeMap::new();
    let assignments = board.cluster.assignments.get(name).unwrap_or(&none);
    let history = history(board, unit);

    let mut assign = Vec::new();
    if let Some(home) = home {
        let held = assignments.get(home);
        let intent = order_for_home(board, unit, home, awaiting_departure.contains(name));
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
        let awaits_return = site == Location::Nowhere(WaitReason::Displaced)
            && !board.hosts.contains_key(machine)
            && held.intent.run == unit.intent.run;
        let has_moved_on = home.is_some()
            || unit.spec.placement.machine_of.iter().any(|target| board.home(target).is_some());
        if !awaits_return && !copies.contains(&machine) {
            withdraw.push(machine.clone());
        } else if has_moved_on && held.intent.superseded() != held.intent {
            let intent = held.intent.superseded();
            assign.push((machine.clone(), Unit { intent, ..held.clone() }));
        }
    }

    let refusals = board.refusals(name).into_iter();
    let refused_by = refusals.map(|(machine, why)| (machine.clone(), why.clone())).collect();
    let has_data = unit.spec.is_stateful() && !history.has_never_run;
    let is_bound = has_data || unit.spec.waits_for_its_machine();
    let tied_to = home.filter(|_| is_bound).or(board.tie(&unit.spec)).cloned();
    let placement =
        Placement { request: unit.intent.request, site, reason, tied_to, refused_by, history };
    let unchanged = stored == Some(&placement) && assign.is_empty() && withdraw.is_empty();
    (!unchanged).then(|| UnitUpdate {
        name: name.clone(),
        placement: Some(placement),
        assign,
        withdraw,
    })
}
