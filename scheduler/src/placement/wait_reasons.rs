//! The fifth stage of a plan: saying why each unplaced unit has no machine.
//!
//! The reasons are stored, and a change to one is a write. So they leave out what changes often,
//! such as how much of a resource is free.

use std::collections::{BTreeMap, BTreeSet};

use fleet_model::{UnitName, UnitSpec, WaitReason};

use super::equivalence::Equivalence;
use super::feasibility::check_placement;
use super::headroom;
use super::queue::{pending_groups, placed_target, was_displaced};
use super::rejection::{Cause, Rejection, Rejections, summarize};
use super::state::PlanState;

/// Why a unit has no machine.
pub(super) struct Wait {
    pub kind: WaitReason,
    /// The reason in words, for the operator.
    pub reason: String,
}

/// What the machines' rejections of a group mean for one of its members.
struct Diagnosis {
    is_name_taken: bool,
    reason: String,
}

/// Why each unplaced unit is waiting.
pub(super) fn wait_reasons<'a>(state: &PlanState<'a>) -> BTreeMap<&'a UnitName, Wait> {
    let mut waits = waits_of_rejected_groups(state);
    let rejected: BTreeSet<_> = waits.keys().copied().collect();
    for unit in state.unplaced_units() {
        if !rejected.contains(&unit.name) {
            waits.insert(&unit.name, wait_of_untried_unit(state, unit, &rejected));
        }
    }
    waits
}

/// What keeps a group that has found no machine off each one.
pub(super) fn rejections_of<'a>(state: &PlanState<'a>, group: &[&'a UnitSpec]) -> Rejections<'a> {
    let rejection_on = |host| match check_placement(state, host, group) {
        Err(rejection) => Some(rejection),
        Ok(()) => headroom::rejection(state, group),
    };
    state.hosts.iter().filter_map(|(id, host)| Some((*id, rejection_on(host)?))).collect()
}

/// The waits of the units that were offered to the machines, and that none would take.
fn waits_of_rejected_groups<'a>(state: &PlanState<'a>) -> BTreeMap<&'a UnitName, Wait> {
    let equivalence = Equivalence::default();
    let mut waits = BTreeMap::new();
    let mut last_diagnosed = Vec::new();
    let mut diagnoses = Vec::new();
    for group in pending_groups(state) {
        if !equivalence.holds(state, &last_diagnosed, &group) {
            diagnoses = diagnose(state, &group);
            last_diagnosed = group.clone();
        }
        for (unit, diagnosis) in group.iter().zip(&diagnoses) {
            let kind = if diagnosis.is_name_taken {
                WaitReason::NameTaken
            } else if was_displaced(state, unit) && placed_target(state, &group).is_none() {
                WaitReason::Displaced
            } else {
                // This includes a follower whose target has found a new machine without it. From
                // then on it waits like a new unit.
                WaitReason::Unplaced
            };
            waits.insert(&unit.name, Wait { kind, reason: diagnosis.reason.clone() });
        }
    }
    waits
}

/// Asks every machine about the group, and returns a diagnosis for each member.
fn diagnose<'a>(state: &PlanState<'a>, group: &[&'a UnitSpec]) -> Vec<Diagnosis> {
    let rejections = rejections_of(state, group);
    let diagnosis = |unit: &&UnitSpec| Diagnosis {
        is_name_taken: is_only_the_name_in_the_way(&unit.name, &rejections),
        reason: waiting_for_data(state, &unit.name, group)
            .unwrap_or_else(|| summarize(&unit.name, &rejections)),
    };
    group.iter().map(diagnosis).collect()
}

/// Whether every machine that could be considered at all has a unit of its own under the name.
fn is_only_the_name_in_the_way(name: &UnitName, rejections: &Rejections) -> bool {
    let mut is_taken_somewhere = false;
    for (_, rejection) in rejections {
        match rejection.cause {
            Cause::Unsuitable(_) | Cause::TargetElsewhere(_) | Cause::Cordoned => {}
            Cause::NameTaken(_) if rejection.unit == name => is_taken_somewhere = true,
            _ => return false,
        }
    }
    is_taken_somewhere
}

/// For a group with data on some machine, what it is waiting for and how to stop waiting. Only that
/// machine matters, so this says more than a summary of them all.
fn waiting_for_data<'a>(
    state: &PlanState<'a>,
    subject: &UnitName,
    group: &[&'a UnitSpec],
) -> Option<String> {
    let mut with_data = group.iter().filter(|unit| state.cluster.has_data(unit));
    let (owner, machine) =
        with_data.find_map(|unit| Some((&unit.name, state.bound_machine(unit)?)))?;
    let short_id = machine.short();
    let obstacle = match state.hosts.get(machine) {
        None => "which is gone, so it waits for that to return".into(),
        Some(host) => match check_placement(state, host, group).err()? {
            Rejection { cause: Cause::Cordoned, .. } => {
                format!("which is cordoned, so it waits for `fleetctl uncordon {short_id}`")
            }
            rejection => format!("where it cannot run: {}", rejection.describe(subject)),
        },
    };
    let data = if owner == subject { "its data".into() } else { format!("the data of {owner}") };
    Some(format!(
        "{data} is on machine {short_id}, {obstacle}; \
         to start it elsewhere without the data, run `fleetctl move {owner} --leave-data`"
    ))
}

/// The wait of a unit that was offered to no machine, because it waits for its own machine to return
/// or for a unit that it follows.
fn wait_of_untried_unit(
    state: &PlanState,
    unit: &UnitSpec,
    rejected: &BTreeSet<&UnitName>,
) -> Wait {
    if let Some(machine) = state.awaited_machine(unit) {
        let reason = format!(
            "its machine {} is gone, and is awaited in case it returns; \
             restart the unit to move it now",
            machine.short()
        );
        return Wait { kind: WaitReason::Displaced, reason };
    }
    let mut missing = Vec::new();
    for target in &unit.placement.machine_of {
        if state.is_placed(target) || state.is_global(target) || rejected.contains(target) {
            continue;
        }
        if state.cluster.units.contains_key(target) {
            missing.push(format!("MachineOf={target} is itself waiting"));
        } else {
            missing.push(format!("MachineOf={target} is not loaded; load or start it"));
        }
    }
    Wait { kind: WaitReason::Unplaced, reason: missing.join("; ") }
}
