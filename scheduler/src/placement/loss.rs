//! The question behind `fleetctl check`: what would find no machine after a failure?

use std::collections::BTreeMap;

use fleet_model::{Cluster, FailureDomain, MachineId, UnitName, UnitSpec};

use super::error::InvalidRequest;
use super::failure::{Failure, possible_failures, simulate};
use super::planner::schedule;
use super::rejection::{Rejections, summarize};
use super::state::PlanState;
use super::wait_reasons::rejections_of;

/// The loss of one machine or zone, and what it would leave without a machine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Loss {
    /// The value of the metadata key, or `None` for a machine that fails alone.
    pub zone: Option<String>,
    /// The machines that would be lost.
    pub machines: Vec<MachineId>,
    /// How many regular units would need a new machine.
    pub units: usize,
    /// The units that would find none, each with the reason.
    pub stranded: BTreeMap<UnitName, String>,
}

/// Simulates each loss in the failure domain in turn, placing the units as the leader would.
pub fn check(cluster: &Cluster, domain: &FailureDomain) -> Result<Vec<Loss>, InvalidRequest> {
    let machines = cluster.machines.values();
    domain.check_against(machines).map_err(InvalidRequest::UnknownFailureDomain)?;
    let mut state = schedule(cluster);
    let failures = possible_failures(&state, domain);
    Ok(failures.iter().map(|failure| loss_from(&mut state, failure)).collect())
}

fn loss_from<'a>(state: &mut PlanState<'a>, failure: &Failure<'a>) -> Loss {
    let units = failure.machines.iter().map(|machine| state.units_on(machine).len()).sum();
    let mut stranded = BTreeMap::new();
    simulate(state, failure, |state, group| {
        let rejections = rejections_of(state, group);
        for unit in group {
            stranded.insert(unit.name.clone(), why_stranded(state, unit, &rejections));
        }
    });
    Loss {
        zone: failure.zone.map(str::to_owned),
        machines: failure.machines.iter().copied().cloned().collect(),
        units,
        stranded,
    }
}

fn why_stranded(state: &PlanState, unit: &UnitSpec, rejections: &Rejections) -> String {
    if unit.waits_for_its_machine() {
        "OnMachineLoss=wait keeps it with its machine".into()
    } else if state.cluster.has_data(unit) {
        "its data keeps it with its machine".into()
    } else if rejections.is_empty() {
        "no other machine is alive".into()
    } else {
        summarize(&unit.name, rejections)
    }
}
