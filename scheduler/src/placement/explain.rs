//! Why a unit is where it is, or nowhere.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use fleet_model::{Cluster, MachineId, Obstacle, UnitName, UnitSpec, WaitReason};

use super::board::Board;
use super::headroom;
use super::keep::standing_assignments;
use super::place::{anchor, complete_groups, had_a_place};
use super::twins::Twins;
use super::veto::{Cause, Veto, holds};

/// For each live machine, what rules the unit out there. `None` means that nothing does.
pub fn explain(cluster: &Cluster, unit: &UnitSpec) -> BTreeMap<MachineId, Option<String>> {
    let name = &unit.name;
    let board = standing_assignments(cluster);
    let groups = complete_groups(&board, board.seeking());
    let group = groups.into_iter().find(|group| holds(group, name)).unwrap_or_else(|| vec![unit]);
    let is_waiting = cluster.placements.get(name).is_some_and(|p| p.machine().is_none());
    let verdicts = board.hosts.iter().map(|(&id, host)| {
        let obstacle = if cluster.globals.contains_key(name) {
            let assigned = cluster.assignments.values().filter_map(|machines| machines.get(id));
            let fate = cluster.admission(host.machine, assigned).remove(name);
            fate.and_then(|(_, verdict)| verdict.err()).map(in_full)
        } else if board.home(name) == Some(id) {
            None
        } else if unit.placement.global {
            let mut present = host.regular.clone();
            host.globals.iter().for_each(|global| present.add(global));
            let room = || {
                host.machine
                    .has_room(&[&host.reserved], &unit.placement.resources)
                    .map_err(Obstacle::NoRoom)
            };
            present.check(host.machine, unit).and_then(|()| room()).err().map(in_full)
        } else {
            let veto = board
                .check(host, &group)
                .err()
                .or_else(|| for_headroom(&board, &group).filter(|_| is_waiting));
            veto.map(|veto| match veto.cause {
                Cause::NoRoom(shortage) => in_full(Obstacle::NoRoom(shortage)),
                _ => veto.describe(name),
            })
        };
        (id.clone(), obstacle)
    });
    verdicts.collect()
}

fn in_full(obstacle: Obstacle) -> String {
    match &obstacle {
        Obstacle::NoRoom(shortage) if shortage.is_for_now() => {
            let [free, offered] =
                [shortage.free, shortage.offered].map(|n| shortage.resource.format(n));
            format!("{obstacle} ({free} of {offered})")
        }
        _ => obstacle.to_string(),
    }
}

/// What is left to keep a waiting group off a machine that it fits.
fn for_headroom<'a>(board: &Board<'a>, group: &[&'a UnitSpec]) -> Option<Veto<'a>> {
    let by = board.cluster.headroom.as_ref().filter(|_| headroom::binds(board, group))?;
    Some(Veto { unit: &group.first()?.name, cause: Cause::Headroom(by) })
}

/// What keeps a group that has found no place off each machine.
pub(super) fn vetoes<'a>(
    board: &Board<'a>,
    group: &[&'a UnitSpec],
) -> Vec<(&'a MachineId, Veto<'a>)> {
    let veto = |host| board.check(host, group).err().or_else(|| for_headroom(board, group));
    board.hosts.iter().filter_map(|(id, host)| Some((*id, veto(host)?))).collect()
}

/// How and why each unit that has no place is waiting.
pub(super) fn waits<'a>(board: &Board<'a>) -> BTreeMap<&'a UnitName, (WaitReason, String)> {
    let mut waits = BTreeMap::new();
    let (twins, mut last, mut causes) = (Twins::default(), Vec::new(), Vec::new());
    for group in complete_groups(board, board.seeking()) {
        if !twins.are(board, &last, &group) {
            let vetoes = vetoes(board, &group);
            let cause = |unit: &&UnitSpec| {
                let reason = awaited_data(board, &unit.name, &group)
                    .unwrap_or_else(|| summary(&unit.name, &vetoes));
                (only_its_name_is_in_the_way(&unit.name, &vetoes), reason)
            };
            (causes, last) = (group.iter().map(cause).collect(), group.clone());
        }
        for (unit, (is_name_taken, reason)) in group.iter().zip(&causes) {
            let wait = if *is_name_taken {
                WaitReason::NameTaken
            } else if had_a_place(board, unit) && anchor(board, &group).is_none() {
                WaitReason::Displaced
            } else {
                WaitReason::Unplaced
            };
            waits.insert(&unit.name, (wait, reason.clone()));
        }
    }
    let grouped: BTreeSet<_> = waits.keys().copied().collect();
    for unit in board.homeless().into_iter().filter(|unit| !grouped.contains(&unit.name)) {
        let staying = board.stay(unit).map(|reason| (WaitReason::Displaced, reason));
        let wait = staying
            .unwrap_or_else(|| (WaitReason::Unplaced, missing_target(board, unit, &grouped)));
        waits.insert(&unit.name, wait);
    }
    waits
}

/// What a group with a stateful member is waiting for, and how to stop waiting.
fn awaited_data<'a>(board: &Board<'a>, name: &UnitName, group: &[&'a UnitSpec]) -> Option<String> {
    let mut stateful = group.iter().filter(|unit| board.cluster.has_data(unit));
    let (holder, machine) = stateful.find_map(|unit| Some((&unit.name, board.tie(unit)?)))?;
    let state = match board.hosts.get(machine).map(|host| board.check(host, group)) {
        None => "which is gone, so it waits for that to return".into(),
        Some(Err(Veto { cause: Cause::Cordoned, .. })) => {
            format!("which is cordoned, so it waits for `fleetctl uncordon {}`", machine.short())
        }
        Some(verdict) => format!("where it cannot run: {}", verdict.err()?.describe(name)),
    };
    let whose = if holder == name { "its data".into() } else { format!("the data of {holder}") };
    Some(format!(
        "{whose} is on machine {}, {state}; to start it elsewhere without the data, run `fleetctl move {holder} --leave-data`",
        machine.short()
    ))
}

fn missing_target(board: &Board, unit: &UnitSpec, grouped: &BTreeSet<&UnitName>) -> String {
    let cluster = board.cluster;
    let missing = unit.placement.machine_of.iter().filter_map(|target| {
        if board.home(target).is_some()
            || cluster.globals.contains_key(target)
            || grouped.contains(target)
        {
            None
        } else if cluster.units.contains_key(target) {
            Some(format!("MachineOf={target} is itself waiting"))
        } else {
            Some(format!("MachineOf={target} is not loaded; load or start it"))
        }
    });
    missing.collect::<Vec<_>>().join("; ")
}

fn only_its_name_is_in_the_way(name: &UnitName, vetoes: &[(&MachineId, Veto)]) -> bool {
    let mut serious = vetoes
        .iter()
        .filter(|(_, veto)| {
            !matches!(veto.cause, Cause::Unsuited(_) | Cause::TargetElsewhere(_) | Cause::Cordoned)
        })
        .map(|(_, veto)| veto.unit == name && matches!(veto.cause, Cause::NameTaken(_)))
        .peekable();
    serious.peek().is_some() && serious.all(|taken| taken)
}

/// The commonest vetoes on one line, short however many machines there are.
pub(super) fn summary(name: &UnitName, vetoes: &[(&MachineId, Veto)]) -> String {
    const CAUSES_SHOWN: usize = 3;
    if vetoes.is_empty() {
        return "no machine is alive".into();
    }
    let mut machines_by_cause = BTreeMap::<_, Vec<_>>::new();
    for (machine, veto) in vetoes {
        machines_by_cause.entry(veto.describe(name)).or_default().push(machine);
    }
    let mut causes: Vec<_> = machines_by_cause.into_iter().collect();
    causes.sort_by_key(|(_, machines)| Reverse(machines.len()));
    let mut parts: Vec<_> = (causes.iter().take(CAUSES_SHOWN))
        .map(|(cause, machines)| match machines.as_slice() {
            [only] => format!("on {}: {cause}", only.short()),
            many => format!("on {} machines: {cause}", many.len()),
        })
        .collect();
    if causes.len() > CAUSES_SHOWN {
        parts.push("other causes on the rest".into());
    }
    parts.join("; ")
}
