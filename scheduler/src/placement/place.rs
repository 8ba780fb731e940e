//! Choosing machines: for units that have none, and for units that should leave theirs.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use fleet_model::{Location, MachineId, RefusalKind, UnitName, UnitSpec, WaitReason};

use super::board::{Board, Host};
use super::cost::needs;
use super::group::{joined, with_followers};
use super::handover::starting_steps;
use super::headroom;
use super::ranking::{Ranking, kind};
use super::twins::Twins;
use super::veto::holds;

/// Seats every waiting group that fits somewhere. Says whether any did.
pub(super) fn place_waiting(board: &mut Board) -> bool {
    let mut groups = complete_groups(board, board.seeking());
    sort_hardest_first(board, &mut groups);
    groups.sort_by_cached_key(|group| !group.iter().any(|unit| had_a_place(board, unit)));
    let (bound, free): (Vec<_>, Vec<_>) =
        groups.into_iter().partition(|g| headroom::binds(board, g));
    let (twins, mut placed_any) = (Twins::default(), false);
    for alike in free.chunk_by(|one, next| kind(one) == kind(next)) {
        placed_any |= place_alike(board, alike, &twins);
    }
    placed_any | headroom::place_within(board, &bound)
}

fn place_alike<'a>(board: &mut Board<'a>, groups: &[Vec<&'a UnitSpec>], twins: &Twins<'a>) -> bool {
    let mut ranking = Ranking::of(board, groups);
    let (mut placed_any, mut last_refused) = (false, &[][..]);
    for group in groups {
        if twins.are(board, last_refused, group) {
            continue;
        }
        let mut machines = Vec::from_iter(place_by(board, group, &[], ranking.as_mut()));
        if machines.is_empty() {
            last_refused = group;
            // A follower that was waiting before must not keep down the members that were running.
            let displaced = group.iter().copied().filter(|unit| had_a_place(board, unit)).collect();
            let parts = complete_groups(board, displaced)
                .into_iter()
                .filter(|part| part.len() < group.len());
            machines.extend(parts.filter_map(|part| place(board, &part, &[])));
        }
        placed_any |= !machines.is_empty();
        ranking
            .iter_mut()
            .for_each(|ranking| machines.iter().for_each(|machine| ranking.touch(machine)));
    }
    placed_any
}

/// What has the least choice goes first, and then what is largest. Like groups stay together.
pub(super) fn sort_hardest_first(board: &Board, groups: &mut [Vec<&UnitSpec>]) {
    groups.sort_by_cached_key(|group| {
        let mut constraints = group.iter().map(|unit| &unit.placement);
        let pinned = constraints.clone().any(|c| c.machine_id.is_some());
        let choosy = constraints.any(|c| !c.metadata.is_empty() || !c.comparisons.is_empty());
        let first = group.first().map(|unit| &unit.name);
        (
            !(pinned || anchor(board, group).is_some()),
            !choosy,
            Reverse(board.census.bulk(group)),
            kind(group),
            first,
        )
    });
}

/// Groups the units, less those that follow a unit which is neither among them nor in place.
pub(super) fn complete_groups<'a>(
    board: &Board<'a>,
    mut units: Vec<&'a UnitSpec>,
) -> Vec<Vec<&'a UnitSpec>> {
    let names: BTreeSet<_> = units.iter().map(|unit| &unit.name).collect();
    let absent = units.iter().flat_map(|unit| &unit.placement.machine_of).filter(|target| {
        let in_place = board.home(target).is_some() || board.cluster.globals.contains_key(target);
        !in_place && !names.contains(target)
    });
    let incomplete = with_followers(absent, units.iter().copied());
    units.retain(|unit| !incomplete.contains(&unit.name));
    joined(&units)
}

pub(super) fn had_a_place(board: &Board, unit: &UnitSpec) -> bool {
    let site = board.cluster.placements.get(&unit.name).map(|placement| &placement.site);
    matches!(site, Some(Location::On(_) | Location::Nowhere(WaitReason::Displaced)))
        && board.refusals(&unit.name).values().all(|r| r.kind != RefusalKind::NameTaken)
}

/// A seated unit outside the group that it follows, which leaves it one machine to go to.
pub(super) fn anchor<'a>(board: &Board, group: &[&'a UnitSpec]) -> Option<&'a UnitName> {
    let mut targets = group.iter().flat_map(|unit| &unit.placement.machine_of);
    targets.find(|target| board.home(target).is_some() && !holds(group, target))
}

/// Seats the group on the best machine that is not `shunned`.
pub(super) fn place<'a>(
    board: &mut Board<'a>,
    group: &[&'a UnitSpec],
    shunned: &[&MachineId],
) -> Option<&'a MachineId> {
    place_by(board, group, shunned, None)
}

fn place_by<'a>(
    board: &mut Board<'a>,
    group: &[&'a UnitSpec],
    shunned: &[&MachineId],
    ranking: Option<&mut Ranking<'a>>,
) -> Option<&'a MachineId> {
    let fits =
        |host: &Host<'a>| !shunned.contains(&&host.machine.id) && board.check(host, group).is_ok();
    let (machine, reason) = match anchor(board, group) {
        Some(target) => {
            let host = board.hosts.get(board.home(target)?).filter(|host| fits(host))?;
            (&host.machine.id, format!("MachineOf follows {target}"))
        }
        None => {
            let is_new = group.iter().all(|unit| machines_assigned(board, unit).next().is_none());
            let ranked =
                ranking.filter(|_| is_new).and_then(|ranking| ranking.best(board, group, fits));
            let host = ranked
                .filter(|host| is_welcome(board, host, group))
                .or_else(|| choose(board, group, fits))?;
            (&host.machine.id, reason_for(board, host, group))
        }
    };
    board.settle(machine, group, &reason);
    Some(machine)
}

/// The best machine that `fits` a group which is off the board.
pub(super) fn choose<'a, 'b>(
    board: &'b Board<'a>,
    group: &[&'a UnitSpec],
    fits: impl Fn(&Host<'a>) -> bool,
) -> Option<&'b Host<'a>> {
    let best = |accepts: &dyn Fn(&Host<'a>) -> bool| {
        // Staying restarts nothing, so a machine that a member is still assigned to comes first.
        let mut assigned = group.iter().flat_map(|unit| machines_assigned(board, unit));
        assigned
            .find(|host| accepts(host))
            .or_else(|| Some(board.cheapest(group, None, accepts)?.0))
    };
    let is_welcome = |host: &Host| is_welcome(board, host, group);
    let first = best(&fits)?;
    if is_welcome(first) {
        Some(first)
    } else {
        best(&|host| fits(host) && is_welcome(host)).or(Some(first))
    }
}

/// The live machines that the unit is assigned to.
fn machines_assigned<'a, 'b>(
    board: &'b Board<'a>,
    unit: &UnitSpec,
) -> impl Iterator<Item = &'b Host<'a>> + use<'a, 'b> {
    board
        .cluster
        .assignments
        .get(&unit.name)
        .into_iter()
        .flatten()
        .filter_map(|(id, _)| board.hosts.get(id))
}

fn is_welcome(board: &Board, host: &Host, group: &[&UnitSpec]) -> bool {
    group.iter().all(|unit| objection(board, host, unit).is_none())
}

fn reason_for(board: &Board, host: &Host, group: &[&UnitSpec]) -> String {
    let reserved: Vec<_> = needs(group).iter().map(|(resource, _)| resource.to_string()).collect();
    let pin = group.iter().find_map(|unit| unit.placement.machine_id.as_ref());
    let mut reason = match pin {
        Some(id) => format!("MachineID={id} names it"),
        None if reserved.is_empty() => {
            format!("it was the least loaded machine that fit (units: {})", host.load())
        }
        None => format!("it best evened out the use of {}", reserved.join(" and ")),
    };
    if let Some(unit) = group.iter().find(|unit| pin.is_none() && board.census.has_siblings(unit)) {
        reason += ", among those with the fewest instances of its template";
        unit.placement.spread.iter().for_each(|key| reason += &format!(" in their {key}"));
    }
    if group.len() > 1 {
        reason += &format!(", for a MachineOf group of {}", group.len());
    }
    reason
}

/// Whether the group's arrival would set off no other move. Moves that did could go round for ever.
pub(super) fn is_peaceful(board: &Board, host: &Host, group: &[&UnitSpec]) -> bool {
    group.iter().all(|unit| {
        let present = host.regular.units();
        objection(board, host, unit).is_none()
            && !holds(present, &unit.name)
            && !(unit.has_replaces() && present.iter().any(|other| unit.replaces(other)))
    })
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
    for (id, host) in board.inhabited() {
        let residents =
            host.regular.units().iter().filter(|unit| board.home(&unit.name) == Some(id));
        let replacers: Vec<_> = residents.clone().filter(|unit| unit.has_replaces()).collect();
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
            board.settle(machine, &group, &reason);
            moved_any = true;
        }
    }
    moved_any
}

fn way_out<'a>(
    board: &mut Board<'a>,
    name: &'a UnitName,
) -> Option<(Vec<&'a UnitSpec>, &'a MachineId, String)> {
    let from = board.hosts.get(board.home(name)?)?;
    let residents = board.residents(&from.machine.id).into_iter();
    let names = with_followers([name], residents.clone());
    let (group, staying): (Vec<_>, Vec<_>) = residents.partition(|u| names.contains(&u.name));
    let unit = group.iter().find(|unit| unit.name == *name)?;
    // An operation would only move it back.
    let mut moving = starting_steps(board).flat_map(|step| &step.units);
    let may_move = !moving.any(|name| names.contains(name))
        && group.iter().all(|unit| !board.cluster.is_bound(unit));
    let helps = board.refusing(name, &from.machine.id).is_some()
        || staying.iter().any(|other| other.replaces(unit));
    if !helps || !may_move || !board.frozen.is_disjoint(&names) || !board.can_leave(from, &group) {
        return None;
    }
    let (reason, from) = (objection(board, from, unit)?, &from.machine.id);
    let reason = if group.len() > 1 { format!("it moved with {name}: {reason}") } else { reason };
    let to = board.without(&group, |board| {
        let accepts = |host: &Host<'a>| {
            host.machine.id != *from
                && is_peaceful(board, host, &group)
                && board.check(host, &group).is_ok()
        };
        board.cheapest(&group, None, accepts).map(|(host, _)| &host.machine.id)
    })?;
    Some((group, to, reason))
}
