//! Which units a step takes, and where to. A proposal and the real run both ask here.

use std::collections::BTreeSet;

use fleet_model::{Destination, Machine, MachineId, Request, UnitName, UnitSpec};

use crate::placement::board::{Board, Host};
use crate::placement::explain::summary;
use crate::placement::group::joined;
use crate::placement::place::{choose, complete_groups, had_a_place};
use crate::placement::veto::holds;

pub(in crate::placement) fn names(group: &[&UnitSpec]) -> BTreeSet<UnitName> {
    group.iter().map(|unit| unit.name.clone()).collect()
}

/// The units with all that `MachineOf` joins to them: on their machine, or among the waiting.
pub(in crate::placement) fn group_of<'a>(
    board: &Board<'a>,
    home: Option<&MachineId>,
    units: &BTreeSet<UnitName>,
) -> Vec<&'a UnitSpec> {
    let mut groups = match home {
        Some(home) => joined(&board.residents(home)),
        None => {
            let mut waiting = board.homeless();
            waiting.retain(|unit| units.contains(&unit.name) || had_a_place(board, unit));
            complete_groups(board, waiting)
        }
    };
    groups.retain(|group| group.iter().any(|unit| units.contains(&unit.name)));
    groups.concat()
}

/// Whether the request lets units go to the machine.
pub(in crate::placement) fn allows(request: &Request, machine: &Machine) -> bool {
    match request {
        Request::Move { to, exclude, .. } => to.includes(machine) && !exclude.contains(&machine.id),
        Request::Drain { machines, .. } => !machines.contains(&machine.id),
        Request::Rebalance { .. } => true,
    }
}

/// Why the group may not leave at all, if it may not.
fn hindrance<'a>(
    board: &Board<'a>,
    request: &Request,
    from: &MachineId,
    group: &[&'a UnitSpec],
) -> Option<String> {
    let is_named = |unit: &UnitSpec| matches!(request, Request::Move { units, .. } if units.contains(&unit.name));
    if let Some(unit) = group.iter().find(|unit| board.frozen.contains(&unit.name)) {
        return Some(format!("a record that {} depends on cannot be read", unit.name));
    }
    if let Some(unit) = group.iter().find(|unit| unit.waits_for_its_machine() && !is_named(unit)) {
        return Some(format!(
            "{} has OnMachineLoss=wait, so it goes only when named in a move",
            unit.name
        ));
    }
    if let Some(UnitSpec { name, .. }) = group.iter().find(|unit| board.cluster.has_data(unit)) {
        match request {
            Request::Move { leave_data: true, .. } => {}
            Request::Drain { .. } => {
                return Some(format!(
                    "{name} has its data there, and comes back when the machine is uncordoned"
                ));
            }
            _ => {
                return Some(format!(
                    "{name} has its data there, and would start without it; to move it all the same, add --leave-data"
                ));
            }
        }
    }
    let host = board.hosts.get(from).filter(|_| !matches!(request, Request::Drain { .. }))?;
    (!board.can_leave(host, group))
        .then(|| "its leaving would start a global that stops another".into())
}

/// Where the group can go: to `only` if that is given, or else to the best machine.
pub(in crate::placement) fn destination<'a>(
    board: &mut Board<'a>,
    request: &Request,
    from: &MachineId,
    group: &[&'a UnitSpec],
    only: Option<&MachineId>,
) -> Result<&'a MachineId, String> {
    if let Some(why) = hindrance(board, request, from, group) {
        return Err(why);
    }
    board.without(group, |board| {
        let is_candidate = |Host { machine, regular, .. }: &Host| {
            machine.id != *from
                && only.is_none_or(|only| machine.id == *only)
                && allows(request, machine)
                && !group.iter().any(|unit| holds(regular.units(), &unit.name))
        };
        let fits = |host: &Host<'a>| is_candidate(host) && board.check_move(host, group).is_ok();
        if let Some(host) = choose(board, group, fits) {
            return Ok(&host.machine.id);
        }
        let candidates = board.hosts.iter().filter(|(_, host)| is_candidate(host));
        let vetoes: Vec<_> = candidates
            .filter_map(|(id, host)| Some((*id, board.check_move(host, group).err()?)))
            .collect();
        Err(match (group.first().filter(|_| !vetoes.is_empty()), request) {
            (Some(unit), _) => summary(&unit.name, &vetoes),
            (None, Request::Move { to: Destination::Machine(to), .. }) => {
                format!("machine {} is gone, or still has an old copy", to.short())
            }
            (None, _) => "there is no other machine to go to".into(),
        })
    })
}
