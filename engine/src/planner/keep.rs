//! Which stored assignments still hold.

use std::collections::BTreeMap;

use fleet_model::{Assignment, Cluster, MachineId, RefusalKind, UnitName, UnitSpec, admit};

use super::board::Board;
use super::veto::holds;

/// A board with every unit that can stay where it is.
pub(super) fn standing_assignments(cluster: &Cluster) -> Board<'_> {
    let mut board = Board::new(cluster);
    let mut by_machine = BTreeMap::<_, Vec<_>>::new();
    for name in cluster.assignments.keys() {
        if let Some((machine, assignment)) = board.assignment(name) {
            by_machine.entry(machine).or_default().push(assignment);
        }
    }
    for (machine, assignments) in by_machine {
        keep_on(&mut board, machine, assignments);
    }
    while let stranded = stranded_followers(&board)
        && !stranded.is_empty()
    {
        stranded.into_iter().for_each(|name| board.unseat(name));
    }
    board
}

fn keep_on<'a>(board: &mut Board<'a>, id: &'a MachineId, assignments: Vec<&'a Assignment>) {
    let cluster = board.cluster;
    let Some(machine) = cluster.machines.get(id) else { return };
    let admission = admit(machine, assignments.iter().copied(), cluster.globals.values());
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
        if unit.spec.constraints != assigned.spec.constraints {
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
        if host.regular.check(machine, unit).is_ok()
            && board.globals_after_arrival(host, &running, &[unit]).is_ok()
        {
            board.seat(id, &[unit]);
        }
    }
}

fn stranded_followers<'a>(board: &Board<'a>) -> Vec<&'a UnitName> {
    let mut stranded = Vec::new();
    for (id, host) in &board.hosts {
        let here = |target| board.home(target) == Some(id) || holds(&host.globals, target);
        for unit in host.regular.units() {
            if !unit.constraints.machine_of.iter().all(here) && !board.frozen.contains(&unit.name) {
                stranded.push(&unit.name);
            }
        }
    }
    stranded
}
