//! The scenario commands that ask about the cluster. Each returns the lines that it prints.

use std::collections::BTreeSet;

use fleet_model::{Cluster, Location, MachineId, WaitReason};
use fleet_scheduler::{capacity, check, explain, plan};

use crate::world::{name, short, spec};

/// `show UNIT`: the unit's stored placement.
pub fn placement(cluster: &Cluster, unit: &str) -> Vec<String> {
    let Some(placement) = cluster.placements.get(&name(unit)) else {
        return vec!["no placement".into()];
    };
    let location = match &placement.location {
        Location::On(machine) => format!("placed on {machine}"),
        Location::Nowhere(WaitReason::Unplaced) => "unplaced".into(),
        Location::Nowhere(WaitReason::Displaced) => "displaced".into(),
        Location::Nowhere(WaitReason::NameTaken) => "name taken".into(),
        Location::Nowhere(WaitReason::Unloaded) => "unloaded".into(),
    };
    let mut lines = vec![format!("{location}: {}", placement.reason)];
    if let Some(machine) = &placement.tied_to {
        lines.push(format!("bound to {machine}"));
    }
    if !placement.refused_by.is_empty() {
        let machines: Vec<_> = placement.refused_by.keys().map(MachineId::as_str).collect();
        lines.push(format!("refused by {}", machines.join(" ")));
    }
    lines
}

/// `show copies UNIT`: each machine's orders for the unit, and its report on it.
pub fn copies(cluster: &Cluster, unit: &str) -> Vec<String> {
    let unit = name(unit);
    let assignments = cluster.assignments.get(&unit);
    let assigned: BTreeSet<_> = assignments.into_iter().flat_map(|on| on.keys()).collect();
    let mut lines = Vec::new();
    for machine in cluster.machines.keys() {
        let orders = if cluster.is_held_back(&unit, machine) {
            "assigned but held back"
        } else if assigned.contains(machine) {
            "assigned"
        } else {
            "not assigned"
        };
        let report = match cluster.report(&unit, machine) {
            Some(_) if cluster.is_ready(&unit, machine) => "ready",
            Some(_) if cluster.is_held_back(&unit, machine) => "not started",
            Some(status) => status.phase.word(),
            None => "no report",
        };
        lines.push(format!("{machine}: {orders}, {report}"));
    }
    lines
}

/// `show operations`: the requests of the operations that have not ended.
pub fn operations(cluster: &Cluster) -> Vec<String> {
    if cluster.operations.is_empty() {
        return vec!["none under way".into()];
    }
    cluster.operations.values().map(|(operation, _)| operation.request.to_string()).collect()
}

/// `show writes`: the sets of units whose updates the next plan would store together.
pub fn writes(cluster: &Cluster) -> Vec<String> {
    let mut lines = Vec::new();
    for updates in plan(cluster).groups {
        let units: Vec<_> = updates.iter().map(|update| short(&update.name)).collect();
        lines.push(format!("in one transaction: {}", units.join(" ")));
    }
    lines
}

/// `explain UNIT`: what keeps the regular unit off each machine.
pub fn explanation(cluster: &Cluster, unit: &str) -> Vec<String> {
    let mut lines = Vec::new();
    for (machine, obstacle) in explain(cluster, &cluster.units[&name(unit)].spec) {
        lines.push(format!("{machine}: {}", obstacle.as_deref().unwrap_or("ok")));
    }
    lines
}

/// `capacity UNIT`: how many more copies of a unit with these options fit.
pub fn capacity_for(cluster: &Cluster, unit: &str, options: &str) -> Vec<String> {
    let capacity = match capacity(cluster.clone(), &spec(unit, options)) {
        Ok(capacity) => capacity,
        Err(error) => return vec![format!("error: {error}")],
    };
    match (capacity.total(), capacity.limit()) {
        (Some(total), Some(limit)) => vec![format!("{total} fit; the limit is {limit}")],
        (Some(total), None) => vec![format!("{total} fit")],
        (None, _) => vec!["any number fit".into()],
    }
}

/// `check DOMAIN`: what the loss of each machine or zone would strand.
pub fn losses(cluster: &Cluster, domain: &str) -> Vec<String> {
    let losses = match check(cluster, &domain.parse().unwrap()) {
        Ok(losses) => losses,
        Err(error) => return vec![format!("error: {error}")],
    };
    let mut lines = Vec::new();
    for loss in losses {
        let machines: Vec<_> = loss.machines.iter().map(MachineId::as_str).collect();
        let machines = machines.join(" ");
        if loss.stranded.is_empty() {
            lines.push(format!("losing {machines} strands nothing"));
        }
        for (unit, reason) in &loss.stranded {
            lines.push(format!("losing {machines} strands {}: {reason}", short(unit)));
        }
    }
    lines
}
