//! A unit's copies beside the one at its home.
//!
//! An old copy is on a machine that was lost. It keeps its assignment until the new copy is ready,
//! in case the machine was only cut off, but is never started again. An incoming copy is one that
//! an operation is starting. A departing copy has lost its assignment, and has yet to stop.

use std::collections::{BTreeMap, BTreeSet};

use fleet_model::{MachineId, OnMachineLoss, Stage, Step, UnitName, UnitSpec};

use super::board::Board;
use super::group::joined;

type Copies<'a> = Vec<(&'a UnitSpec, &'a MachineId)>;

/// Gives the copies on live machines their places there. Says whether there are any.
pub(super) fn receive_visitors(board: &mut Board) -> bool {
    for (unit, machine) in [old_copies(board), incoming_copies(board)].concat() {
        let host = board.hosts.get(machine);
        if host.is_some_and(|host| host.regular.check(host.machine, unit).is_ok()) {
            board.receive(machine, unit);
        }
    }
    for step in starting_steps(board) {
        let units = step.units.iter().filter(|name| board.home(name) != Some(&step.from));
        let away: Vec<_> =
            units.filter_map(|name| Some((step.from.clone(), board.spec(name)?))).collect();
        board.away.extend(away);
    }
    !board.visitors().is_empty()
}

/// The assignments to keep beside units' current ones.
pub(super) fn other_copies<'a>(board: &Board<'a>) -> BTreeMap<&'a UnitName, Vec<&'a MachineId>> {
    let old = old_copies(board).into_iter().map(|(unit, machine)| (&unit.name, machine));
    let on_lost_machines = old.filter(|(_, machine)| !board.hosts.contains_key(machine));
    let mut copies = BTreeMap::<_, Vec<_>>::new();
    for (name, machine) in on_lost_machines.chain(board.visitors().iter().copied()) {
        copies.entry(name).or_default().push(machine);
    }
    copies
}

/// The units that must not start at their homes yet, because a member of their group may not overlap
/// and has a departing copy. `kept` are the copies that stay assigned.
pub(super) fn awaiting_departures<'a>(
    board: &Board<'a>,
    kept: &BTreeMap<&'a UnitName, Vec<&'a MachineId>>,
) -> BTreeSet<&'a UnitName> {
    let mut awaited = BTreeMap::<_, BTreeSet<_>>::new();
    for (machine, reports) in &board.cluster.reports {
        let installed = reports.iter().filter(|(_, status)| status.installed.is_some());
        for (name, _) in installed {
            // A fenced unit's lock keeps its copies apart.
            let is_exclusive =
                board.spec(name).is_some_and(|unit| !unit.may_overlap() && !unit.is_fenced());
            let is_kept = kept.get(name).is_some_and(|machines| machines.contains(&machine));
            if let Some(home) = board.home(name).filter(|home| *home != machine)
                && is_exclusive
                && !is_kept
            {
                awaited.entry(home).or_default().insert(name);
            }
        }
    }
    let mut waiting = BTreeSet::new();
    for (home, names) in awaited {
        let mut groups = joined(&board.residents(home));
        groups.retain(|group| group.iter().any(|unit| names.contains(&unit.name)));
        waiting.extend(groups.concat().into_iter().map(|unit| &unit.name));
    }
    waiting
}

/// The unit, if the machine's copy is of its present run and text, and so may take over.
fn is_current<'a>(board: &Board<'a>, name: &UnitName, machine: &MachineId) -> Option<&'a UnitSpec> {
    let unit = board.cluster.units.get(name)?;
    let copy = &board.cluster.assignments.get(name)?.get(machine)?.unit;
    let same = copy.intent.run == unit.intent.run && copy.spec.version() == unit.spec.version();
    (same && board.home(name)? != machine).then_some(&unit.spec)
}

pub(super) fn starting_steps<'a>(board: &Board<'a>) -> impl Iterator<Item = &'a Step> + use<'a> {
    let steps = board.cluster.operations.values().flat_map(|(_, steps)| steps.values());
    steps.filter(|step| step.stage == Stage::Starting)
}

pub(super) fn incoming_copies<'a>(board: &Board<'a>) -> Copies<'a> {
    let copies =
        starting_steps(board).flat_map(|step| step.units.iter().zip(std::iter::repeat(&step.to)));
    copies
        .filter_map(|(name, to)| Some((is_current(board, name, to.as_ref()?)?, to.as_ref()?)))
        .collect()
}

/// A group's go together.
fn old_copies<'a>(board: &Board<'a>) -> Copies<'a> {
    let cluster = board.cluster;
    let mut by_machine = BTreeMap::<_, Vec<_>>::new();
    for (name, assignments) in &cluster.assignments {
        for machine in assignments.keys().filter(|machine| board.home(name) != Some(machine)) {
            let Some(unit) = is_current(board, name, machine) else { continue };
            // A unit that is leaving a live machine just now is one that may not stay there.
            let placed = cluster.placements.get(name).and_then(|placement| placement.machine());
            let was_lost =
                !board.hosts.contains_key(machine) || placed.is_some_and(|p| p != machine);
            if was_lost && unit.placement.on_loss == OnMachineLoss::Reschedule {
                by_machine.entry(machine).or_default().push(unit);
            }
        }
    }
    let is_ready = |unit: &&UnitSpec| {
        board.home(&unit.name).is_some_and(|at| cluster.is_ready(&unit.name, at))
    };
    let mut kept = Vec::new();
    for (machine, units) in by_machine {
        // A copy that is down or keeps crashing serves nobody, so it is not worth keeping.
        let is_spent = |unit: &&UnitSpec| {
            cluster.report(&unit.name, machine).is_some_and(|it| it.phase.is_bad() || it.is_down())
        };
        for group in joined(&units) {
            if !group.iter().all(is_ready) && !group.iter().all(is_spent) {
                kept.extend(group.into_iter().map(|unit| (unit, machine)));
            }
        }
    }
    kept
}
