//! Surge: the copies that a unit has for a while, beside the one on the machine it is placed on.
//!
//! - An *old* copy is on a machine that was lost. It keeps its assignment until the new copy is
//!   ready, in case the machine was only cut off. It is never started again.
//! - An *incoming* copy is one that an operation is starting, while the unit still runs where it is.
//! - A *departing* copy has lost its assignment, and has yet to stop.
//!
//! Old and incoming copies take up room on their machines like any unit. A departing copy takes none,
//! but a unit that must not run twice waits for it.

use std::collections::{BTreeMap, BTreeSet};

use fleet_model::{MachineId, OnMachineLoss, Stage, Step, UnitName, UnitSpec};

use super::group::split_into_groups;
use super::state::{Fallback, PlanState};

/// An old or incoming copy.
pub(super) struct SurgeCopy<'a> {
    pub unit: &'a UnitSpec,
    pub machine: &'a MachineId,
}

/// For each unit, the machines of the copies that stay assigned beside the unit itself.
pub(super) type KeptCopies<'a> = BTreeMap<&'a UnitName, Vec<&'a MachineId>>;

/// Gives the old and incoming copies their room on live machines, where they may still run.
pub(super) fn add_surge_copies(state: &mut PlanState) {
    let mut copies = old_copies(state);
    copies.extend(incoming_copies(state));
    for SurgeCopy { unit, machine } in copies {
        let Some(host) = state.hosts.get(machine) else { continue };
        if host.regular.check(host.machine, unit).is_ok() {
            state.add_surge_copy(unit, machine);
        }
    }
}

/// Keeps the places of the units that have left their machine in a move that may yet fail.
pub(super) fn add_fallbacks(state: &mut PlanState) {
    for step in starting_steps(state) {
        for name in &step.units {
            if !state.is_placed_on(name, &step.from)
                && let Some(unit) = state.spec(name)
            {
                state.fallbacks.push(Fallback { machine: step.from.clone(), unit });
            }
        }
    }
}

/// The copies whose assignments the plan keeps.
pub(super) fn kept_copies<'a>(state: &PlanState<'a>) -> KeptCopies<'a> {
    let mut kept = KeptCopies::new();
    // The state knows only of copies on live machines.
    for SurgeCopy { unit, machine } in old_copies(state) {
        if !state.is_alive(machine) {
            kept.entry(&unit.name).or_default().push(machine);
        }
    }
    for copy in state.surge_copies() {
        kept.entry(copy.name).or_default().push(copy.machine);
    }
    kept
}

/// The units that must not start yet, because a member of their group must not run twice and still
/// has a departing copy.
pub(super) fn units_awaiting_departures<'a>(
    state: &PlanState<'a>,
    kept: &KeptCopies<'a>,
) -> BTreeSet<&'a UnitName> {
    let mut waiting = BTreeSet::new();
    for (machine, names) in exclusive_units_with_departing_copies(state, kept) {
        for group in split_into_groups(&state.units_on(machine)) {
            if group.iter().any(|unit| names.contains(&unit.name)) {
                waiting.extend(group.iter().map(|unit| &unit.name));
            }
        }
    }
    waiting
}

/// The units that must not run twice and have a departing copy, by the machine they are placed on.
fn exclusive_units_with_departing_copies<'a>(
    state: &PlanState<'a>,
    kept: &KeptCopies<'a>,
) -> BTreeMap<&'a MachineId, BTreeSet<&'a UnitName>> {
    // A fenced unit need not wait here, because its lock keeps its copies apart.
    let is_exclusive = |unit: &UnitSpec| !unit.may_overlap() && !unit.is_fenced();
    let mut found = BTreeMap::<_, BTreeSet<_>>::new();
    for (reporter, reports) in &state.cluster.reports {
        for (name, status) in reports {
            if status.installed.is_none() {
                continue;
            }
            let Some(placed_on) = state.placed_on(name) else { continue };
            let is_kept = kept.get(name).is_some_and(|machines| machines.contains(&reporter));
            let is_departing = placed_on != reporter && !is_kept;
            if is_departing && state.spec(name).is_some_and(is_exclusive) {
                found.entry(placed_on).or_default().insert(name);
            }
        }
    }
    found
}

/// The stored steps, of all operations, whose new copies are getting ready.
pub(super) fn starting_steps<'a>(
    state: &PlanState<'a>,
) -> impl Iterator<Item = &'a Step> + use<'a> {
    let steps = state.cluster.operations.values().flat_map(|(_, steps)| steps.values());
    steps.filter(|step| matches!(step.stage, Stage::Preparing | Stage::Starting))
}

/// The copies that operations are starting.
pub(super) fn incoming_copies<'a>(state: &PlanState<'a>) -> Vec<SurgeCopy<'a>> {
    let mut copies = Vec::new();
    for step in starting_steps(state) {
        let Some(machine) = &step.to else { continue };
        copies.extend(step.units.iter().filter_map(|name| up_to_date_copy(state, name, machine)));
    }
    copies
}

/// The machine's second copy of a placed unit, if it is of the unit's present run and version.
/// Only such a copy could take over from the unit.
fn up_to_date_copy<'a>(
    state: &PlanState<'a>,
    name: &UnitName,
    machine: &'a MachineId,
) -> Option<SurgeCopy<'a>> {
    let unit = state.cluster.units.get(name)?;
    let copy = &state.assignment(name, machine)?.unit;
    let is_same =
        copy.intent.run == state.cluster.run_of(unit) && copy.spec.version() == unit.spec.version();
    if !is_same || state.placed_on(name)? == machine {
        return None;
    }
    Some(SurgeCopy { unit: &unit.spec, machine })
}

/// The old copies that are still worth keeping. Those of one group stay or go together.
fn old_copies<'a>(state: &PlanState<'a>) -> Vec<SurgeCopy<'a>> {
    let cluster = state.cluster;
    let is_replaced = |unit: &&UnitSpec| {
        state.placed_on(&unit.name).is_some_and(|machine| cluster.is_ready(&unit.name, machine))
    };
    let mut kept = Vec::new();
    for (machine, units) in copies_left_by_failover(state) {
        // A copy that is down or keeps crashing serves nobody.
        let is_useless = |unit: &&UnitSpec| {
            let report = cluster.report(&unit.name, machine);
            report.is_some_and(|status| status.phase.is_bad() || status.is_down())
        };
        for group in split_into_groups(&units) {
            if !group.iter().all(is_replaced) && !group.iter().all(is_useless) {
                kept.extend(group.into_iter().map(|unit| SurgeCopy { unit, machine }));
            }
        }
    }
    kept
}

/// The units that have an up-to-date copy on a machine which they lost, by that machine.
fn copies_left_by_failover<'a>(
    state: &PlanState<'a>,
) -> BTreeMap<&'a MachineId, Vec<&'a UnitSpec>> {
    let mut by_machine = BTreeMap::<_, Vec<_>>::new();
    for (name, assignments) in &state.cluster.assignments {
        for machine in assignments.keys().filter(|machine| !state.is_placed_on(name, machine)) {
            let Some(copy) = up_to_date_copy(state, name, machine) else { continue };
            // If the stored placement still names this live machine, then this very plan is taking
            // the unit off it. That is no failover: the unit may not stay there.
            let has_moved_on = state.stored_machine(name).is_some_and(|stored| stored != machine);
            let was_lost = !state.is_alive(machine) || has_moved_on;
            if was_lost && copy.unit.placement.on_loss == OnMachineLoss::Reschedule {
                by_machine.entry(machine).or_default().push(copy.unit);
            }
        }
    }
    by_machine
}
