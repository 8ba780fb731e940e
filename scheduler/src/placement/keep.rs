//! Which stored assignments still hold.

use std::collections::BTreeMap;

use fleet_model::{Assignment, Cluster, MachineId, RefusalKind, Resources, UnitSpec};

use super::board::Board;
use super::handover::receive_visitors;
use super::veto::holds;

/// A board with every unit that can stay where it is.
pub(super) fn standing_assignments(cluster: &Cluster) -> Board<'_> {
    let mut board = Board::new(cluster);
    let mut by_machine = BTreeMap::<_, Vec<_>>::new();
    let mut visiting = BTreeMap::<_, Resources>::new();
    for (name, assignments) in &cluster.assignments {
        if let Some((machine, assignment)) = board.assignment(name) {
            by_machine.entry(machine).or_default().push(assignment);
            for (other, copy) in assignments.iter().filter(|(other, _)| *other != machine) {
                visiting.entry(other).or_default().add(&copy.unit.spec.placement.resources);
            }
        }
    }
    for (machine, assignments) in by_machine {
        keep_on(&mut board, machine, assignments, visiting.get(machine));
    }
    unseat_stranded_followers(&mut board);
    if receive_visitors(&mut board) {
        unseat_stranded_followers(&mut board);
    }
    board
}

/// `visiting` is what second copies reserve there, which are not on the board yet.
fn keep_on<'a>(
    board: &mut Board<'a>,
    id: &'a MachineId,
    assignments: Vec<&'a Assignment>,
    visiting: Option<&Resources>,
) {
    let cluster = board.cluster;
    let Some(machine) = cluster.machines.get(id) else { return };
    let admission = cluster.admission(machine, assignments.iter().copied());
    let (mut unchanged, mut changed) = (Vec::new(), Vec::new());
    for Assignment { unit: assigned, .. } in assignments {
        let name = &assigned.spec.name;
        if board.frozen.contains(name) {
            unchanged.push(&*assigned.spec);
            continue;
        }
        let Some(unit) = cluster.units.get(name) else { continue };
        if board.refusing(name, id).is_some_and(|refusal| refusal.kind == RefusalKind::NameTaken) {
            continue;
        }
        if unit.spec.placement != assigned.spec.placement {
            changed.push(&*unit.spec);
        } else if admission.get(name).is_some_and(|(_, verdict)| verdict.is_ok()) {
            unchanged.push(&*unit.spec);
        }
    }
    board.seat(id, &unchanged);

    // New constraints make a newcomer of a unit: it stays only if it disturbs nothing that runs.
    for unit in changed {
        let Some(host) = board.hosts.get(id) else { return };
        let runs = |global: &&UnitSpec| admission.get(&global.name).is_some_and(|(_, v)| v.is_ok());
        let running: Vec<_> = host.globals.iter().copied().filter(runs).collect();
        let has_room = |visiting| {
            machine.has_room(&[&host.reserved, visiting], &unit.placement.resources).is_ok()
        };
        if host.regular.check(machine, unit).is_ok()
            && visiting.is_none_or(has_room)
            && board.globals_after_arrival(host, &running, &[unit]).is_ok()
        {
            board.seat(id, &[unit]);
        }
    }
}

fn unseat_stranded_followers(board: &mut Board) {
    while let stranded = stranded_followers(board)
        && !stranded.is_empty()
    {
        board.unseat(&stranded);
        let visits = board.visitors().iter().filter(|(name, _)| holds(&stranded, name));
        visits
            .copied()
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|(name, at)| board.dismiss(name, at));
    }
}

fn stranded_followers<'a>(board: &Board<'a>) -> Vec<&'a UnitSpec> {
    let mut stranded = Vec::new();
    for (id, host) in board.inhabited() {
        let here = |target| board.home(target) == Some(id) || holds(&host.globals, target);
        for unit in host.regular.units() {
            let is_stranded = !unit.placement.machine_of.iter().all(here);
            if is_stranded
                && board.home(&unit.name) == Some(id)
                && !board.frozen.contains(&unit.name)
            {
                stranded.push(*unit);
            }
        }
    }
    stranded
}
