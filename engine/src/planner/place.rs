//! Choosing machines: for units that have none, and for units that should leave theirs.

use std::collections::BTreeSet;

use fleet_model::{MachineId, OnMachineLoss, RefusalKind, Site, UnitName, UnitSpec, Wait};

use super::board::{Board, Host};
use super::group::{joined, with_followers};
use super::veto::holds;

/// Seats every waiting group that fits somewhere. Says whether any did.
pub(super) fn place_waiting(board: &mut Board) -> bool {
    let mut groups = complete_groups(board, board.seeking());
    // What was running goes first, then what has the least choice.
    groups.sort_by_cached_key(|group| {
        let displaced = group.iter().any(|unit| had_a_place(board, unit));
        let pinned = group.iter().any(|unit| unit.constraints.machine_id.is_some());
        let choosy = group.iter().any(|unit| !unit.constraints.metadata.is_empty());
        (!displaced, !(pinned || anchor(board, group).is_some()), !choosy)
    });
    let mut placed_any = false;
    for group in groups {
        if place(board, &group) {
            placed_any = true;
            continue;
        }
        // A follower that was waiting before must not keep down the members that were running.
        let displaced = group.iter().copied().filter(|unit| had_a_place(board, unit)).collect();
        for part in complete_groups(board, displaced) {
            placed_any |= part.len() < group.len() && place(board, &part);
        }
    }
    placed_any
}

/// Groups the units, less those that follow a unit which is neither among them nor in place.
pub(super) fn complete_groups<'a>(
    board: &Board<'a>,
    mut units: Vec<&'a UnitSpec>,
) -> Vec<Vec<&'a UnitSpec>> {
    let names: BTreeSet<_> = units.iter().map(|unit| &unit.name).collect();
    let absent = units.iter().flat_map(|unit| &unit.constraints.machine_of).filter(|target| {
        let in_place = board.home(target).is_some() || board.cluster.globals.contains_key(target);
        !in_place && !names.contains(target)
    });
    let incomplete = with_followers(absent, units.iter().copied());
    units.retain(|unit| !incomplete.contains(&unit.name));
    joined(&units)
}

pub(super) fn had_a_place(board: &Board, unit: &UnitSpec) -> bool {
    let site = board.cluster.placements.get(&unit.name).map(|placement| &placement.site);
    matches!(site, Some(Site::On(_) | Site::Nowhere(Wait::Displaced)))
        && board.refusals(&unit.name).values().all(|r| r.kind != RefusalKind::NameTaken)
}

/// A seated unit that the group follows, which leaves it one machine to go to.
pub(super) fn anchor<'a>(board: &Board<'a>, group: &[&'a UnitSpec]) -> Option<&'a UnitName> {
    let mut targets = group.iter().flat_map(|unit| &unit.constraints.machine_of);
    targets.find(|target| board.home(target).is_some())
}

fn place<'a>(board: &mut Board<'a>, group: &[&'a UnitSpec]) -> bool {
    let Some((machine, reason)) = choose(board, group) else { return false };
    settle(board, machine, group, &reason);
    true
}

fn choose<'a>(board: &Board<'a>, group: &[&'a UnitSpec]) -> Option<(&'a MachineId, String)> {
    let fits = |host: &&Host<'a>| board.check(host, group).is_ok();
    if let Some(target) = anchor(board, group) {
        let host = board.hosts.get(board.home(target)?).filter(fits)?;
        return Some((&host.machine.id, format!("MachineOf follows {target}")));
    }
    // Staying restarts nothing, so a machine that a member is still assigned to comes first.
    let assigned = group.iter().filter_map(|unit| board.hosts.get(board.assignment(&unit.name)?.0));
    let mut fitting = assigned.chain(board.hosts_by_load()).filter(fits).peekable();
    let first = *fitting.peek()?;
    let welcome = |host: &&Host| group.iter().all(|unit| objection(board, host, unit).is_none());
    let host = fitting.find(welcome).unwrap_or(first);

    let pin = group.iter().find_map(|unit| unit.constraints.machine_id.as_ref());
    let mut reason = match pin {
        Some(id) => format!("MachineID={id} names it"),
        None => format!("it was the least loaded machine that fit (units: {})", host.load()),
    };
    if group.len() > 1 {
        reason += &format!(", for a MachineOf group of {}", group.len());
    }
    Some((&host.machine.id, reason))
}

fn settle<'a>(board: &mut Board<'a>, machine: &'a MachineId, group: &[&'a UnitSpec], reason: &str) {
    board.reasons.extend(group.iter().map(|unit| (&unit.name, reason.to_owned())));
    board.seat(machine, group);
}

/// Why the unit had better be elsewhere, though it may run here.
fn objection(board: &Board, host: &Host, unit: &UnitSpec) -> Option<String> {
    let id = &host.machine.id;
    if let Some(refusal) = board.refusals(&unit.name).get(id) {
        return Some(format!("{} refused it: {}", id.short(), refusal.detail));
    }
    let replacer = host.regular.units().iter().find(|other| other.replaces(unit))?;
    Some(format!("{} replaced it on {}", replacer.name, id.short()))
}

/// Moves each replaced or refused unit, with its followers, if there is somewhere better.
/// Says whether any moved.
pub(super) fn move_unwelcome(board: &mut Board) -> bool {
    let mut unwelcome = BTreeSet::new();
    for (id, host) in &board.hosts {
        let residents = host.regular.units();
        let replacers: Vec<_> = residents.iter().filter(|unit| unit.has_replaces()).collect();
        for unit in residents {
            let replaced = replacers.iter().any(|replacer| replacer.replaces(unit));
            if replaced || board.refusing(&unit.name, id).is_some() {
                unwelcome.insert(&unit.name);
            }
        }
    }
    let mut moved_any = false;
    for name in unwelcome {
        if let Some((group, machine, reason)) = way_out(board, name) {
            group.iter().for_each(|unit| board.unseat(&unit.name));
            settle(board, machine, &group, &reason);
            moved_any = true;
        }
    }
    moved_any
}

fn way_out<'a>(
    board: &Board<'a>,
    name: &'a UnitName,
) -> Option<(Vec<&'a UnitSpec>, &'a MachineId, String)> {
    let from = board.hosts.get(board.home(name)?)?;
    let residents = from.regular.units().iter().copied();
    let names = with_followers([name], residents.clone());
    let (group, staying): (Vec<_>, Vec<_>) = residents.partition(|u| names.contains(&u.name));
    let unit = group.iter().find(|unit| unit.name == *name)?;
    let may_move = group.iter().all(|unit| unit.constraints.on_loss != OnMachineLoss::Wait);
    let helps = board.refusing(name, &from.machine.id).is_some()
        || staying.iter().any(|other| other.replaces(unit));
    if !helps || !may_move || !board.frozen.is_disjoint(&names) || !board.can_leave(from, &group) {
        return None;
    }
    // A move that set off another could go round for ever.
    let peaceful = |host: &Host, unit: &UnitSpec| {
        objection(board, host, unit).is_none()
            && !host.regular.units().iter().any(|other| unit.replaces(other))
    };
    let to = board.hosts_by_load().find(|host| {
        !holds(host.regular.units(), name)
            && group.iter().all(|unit| peaceful(host, unit))
            && board.check(host, &group).is_ok()
    })?;
    let reason = objection(board, from, unit)?;
    let reason = if group.len() > 1 { format!("it moved with {name}: {reason}") } else { reason };
    Some((group, &to.machine.id, reason))
}
