//! The entry points, which run the stages of a plan in order.

use std::collections::BTreeMap;

use fleet_model::{Cluster, MachineId, Resources};

use super::deschedule::move_unwelcome_units;
use super::keep::keep_valid_assignments;
use super::operation::advance_operations;
use super::pending::place_pending_units;
use super::plan::Plan;
use super::state::PlanState;
use super::updates::to_plan;

/// Decides what the leader should write next.
///
/// Once the plan is stored, planning again changes nothing, unless an operation is under way.
pub fn plan(cluster: &Cluster) -> Plan {
    let mut state = schedule(cluster);
    let progress = advance_operations(&mut state);
    if !progress.is_empty() {
        // A step may have freed room, or taken a group off its machine.
        while place_pending_units(&mut state) {}
    }
    to_plan(&state, progress)
}

/// The cluster once the leader has placed all that it can.
pub fn settle(cluster: Cluster) -> Cluster {
    plan(&cluster).applied_to(cluster)
}

/// What each machine's units reserve, including globals and both copies of a moving unit.
pub fn reserved(cluster: &Cluster) -> BTreeMap<MachineId, Resources> {
    let hosts = keep_valid_assignments(cluster).hosts;
    hosts.into_iter().map(|(id, host)| (id.clone(), host.reserved)).collect()
}

/// Runs the stages that come before operations, so that every unit that can have a machine has one.
pub(super) fn schedule(cluster: &Cluster) -> PlanState<'_> {
    let mut state = keep_valid_assignments(cluster);
    place_until_stable(&mut state);
    state
}

/// Places pending units and moves unwelcome ones, until neither is possible.
///
/// Either step can make room for the other, so one round is not enough. The loop ends because each
/// step only ever shortens its own list of work.
pub(super) fn place_until_stable(state: &mut PlanState) {
    loop {
        let placed_any = place_pending_units(state);
        let moved_any = move_unwelcome_units(state);
        if !placed_any && !moved_any {
            return;
        }
    }
}
