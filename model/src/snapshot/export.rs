//! Writes a cluster as a snapshot's document.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::format::{Document, FORMAT, MachineEntry, RefusalEntry, UnitEntry};
use super::state::Snapshot;
use crate::cluster::assignment::Global;
use crate::cluster::placement::{Location, Placement, WaitReason};
use crate::cluster::state::Cluster;
use crate::feature_level::FeatureLevel;
use crate::machine::id::MachineId;
use crate::machine::live::Machine;
use crate::machine::records::Availability;
use crate::name::UnitName;
use crate::unit::record::Unit;
use crate::unit::status::RefusalKind;

impl Snapshot {
    /// The snapshot as `fleetctl snapshot` prints it.
    pub fn to_json(&self) -> String {
        self.to_json_for(FeatureLevel::CURRENT)
    }

    /// The snapshot for a reader of that level. A reader refuses any key that it does not know.
    pub fn to_json_for(&self, reader: FeatureLevel) -> String {
        let mut document = document(&self.cluster, self.inactive.values());
        if reader == FeatureLevel::FIRST {
            drop_keys_of_level_2(&mut document);
        }
        // Only a map whose keys are not text could fail, and there is none.
        serde_json::to_string_pretty(&document).unwrap_or_default()
    }
}

fn drop_keys_of_level_2(document: &mut Document) {
    // A key is left out when it has its default value.
    for machine in &mut document.machines {
        machine.feature_level = FeatureLevel::CURRENT;
        machine.granted_metadata.clear();
        // A cordon has the same effect on a plan: the machine gets no new units.
        if machine.condition.take().is_some() && machine.state == Availability::Open {
            machine.state = Availability::Cordoned;
        }
    }
    for unit in &mut document.units {
        unit.systemd_reading = false;
    }
}

/// The document for a cluster and its inactive units.
pub(super) fn document<'a>(
    cluster: &Cluster,
    inactive: impl IntoIterator<Item = &'a Unit>,
) -> Document {
    // The document has no turns. A global's place in the list stands for its turn.
    let mut globals: Vec<_> = cluster.globals.values().collect();
    globals.sort_by_key(|global| global.rank);

    let mut units = Vec::new();
    units.extend(cluster.units.values().map(|unit| regular_entry(cluster, unit)));
    units.extend(globals.into_iter().map(|global| global_entry(cluster, global)));
    units.extend(inactive.into_iter().map(|unit| inactive_entry(cluster, unit)));
    Document {
        format: FORMAT,
        headroom: cluster.headroom.as_ref().map(ToString::to_string),
        machines: cluster.machines.values().map(machine_entry).collect(),
        lost: lost_machines(cluster, &units),
        awaited: cluster.awaited.clone(),
        units,
    }
}

/// The machines that the units refer to, and that are neither alive nor awaited.
fn lost_machines(cluster: &Cluster, units: &[UnitEntry]) -> BTreeSet<MachineId> {
    let placed_on = units.iter().filter_map(|unit| unit.machine_id.as_ref()?.parse().ok());
    let tied_to = units.iter().filter_map(|unit| unit.tied_to.clone());
    let is_lost =
        |id: &MachineId| !cluster.machines.contains_key(id) && !cluster.awaited.contains(id);
    placed_on.chain(tied_to).filter(is_lost).collect()
}

fn machine_entry(machine: &Machine) -> MachineEntry {
    let Machine {
        id,
        hostname,
        metadata,
        granted_metadata,
        resources,
        availability,
        condition,
        feature_level,
        podman,
    } = machine.clone();
    let amounts = resources.to_pairs().into_iter();
    let resources = amounts.map(|(name, amount)| (name, Value::String(amount))).collect();
    MachineEntry {
        id,
        hostname,
        state: availability,
        condition,
        metadata,
        granted_metadata,
        resources,
        feature_level,
        podman,
    }
}

/// The fields that every kind of unit has.
fn base_entry(Unit { spec, intent }: &Unit) -> UnitEntry {
    UnitEntry {
        name: spec.name.clone(),
        contents: spec.file.text().to_owned(),
        systemd_reading: spec.file.reading().needs_mark(),
        desired_state: intent.state,
        machine_id: None,
        displaced: false,
        tied_to: None,
        refused_by: BTreeMap::new(),
        never_started: false,
        held_on: BTreeSet::new(),
    }
}

fn global_entry(cluster: &Cluster, Global { unit, rank }: &Global) -> UnitEntry {
    let held_on = cluster.reserving_globals.get(&unit.spec.name).cloned().unwrap_or_default();
    UnitEntry { never_started: rank.never_started, held_on, ..base_entry(unit) }
}

fn inactive_entry(cluster: &Cluster, unit: &Unit) -> UnitEntry {
    let mut entry = base_entry(unit);
    if let Some(placement) = cluster.placements.get(&unit.spec.name)
        && cluster.has_data(&unit.spec)
    {
        entry.tied_to = placement.tied_to.clone();
    }
    entry
}

fn regular_entry(cluster: &Cluster, unit: &Unit) -> UnitEntry {
    let name = &unit.spec.name;
    let mut entry = base_entry(unit);
    entry.never_started = cluster.history(&unit.spec).has_never_run;
    let Some(placement) = cluster.placements.get(name) else { return entry };

    // A unit with nowhere else to go stays assigned to its lost machine, and is shown there.
    let machine = placement.machine().or_else(|| latest_assignment(cluster, name));
    entry.machine_id = machine.map(ToString::to_string);
    entry.displaced =
        machine.is_none() && placement.location == Location::Nowhere(WaitReason::Displaced);
    if placement.tied_to.as_ref() != machine {
        entry.tied_to = placement.tied_to.clone();
    }
    // A new request is offered to every machine again, so older refusals no longer count.
    if placement.request == unit.intent.request {
        entry.refused_by = refusal_entries(placement);
    }
    entry
}

fn latest_assignment<'a>(cluster: &'a Cluster, unit: &UnitName) -> Option<&'a MachineId> {
    let assignments = cluster.assignments.get(unit)?;
    let (machine, _) = assignments.iter().max_by_key(|(_, assignment)| assignment.since)?;
    Some(machine)
}

fn refusal_entries(placement: &Placement) -> BTreeMap<MachineId, RefusalEntry> {
    let mut entries = BTreeMap::new();
    for (machine, refusal) in &placement.refused_by {
        let name_taken = refusal.kind == RefusalKind::NameTaken;
        entries
            .insert(machine.clone(), RefusalEntry { name_taken, detail: refusal.detail.clone() });
    }
    entries
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_reader_gets_only_the_keys_of_its_level() {
        let machine = json!({
            "id": "m1", "state": "open", "metadata": {}, "resources": {},
            "trouble": "disk-full", "featureLevel": 1,
        });
        let unit = json!({
            "name": "a.service", "desiredState": "inactive",
            "contents": "[Service]\n# note \\\nExecStart=/bin/true\n", "systemdReading": true,
        });
        let document = json!({"format": 1, "machines": [machine], "units": [unit]});
        let snapshot = Snapshot::parse(&document.to_string()).unwrap();
        let written = |level| serde_json::from_str::<Value>(&snapshot.to_json_for(level)).unwrap();
        assert_eq!(written(FeatureLevel::CURRENT), document);

        let older = written(FeatureLevel::FIRST);
        let cordoned = json!({"id": "m1", "state": "cordoned", "metadata": {}, "resources": {}});
        assert_eq!(older["machines"][0], cordoned);
        assert_eq!(older["units"][0].get("systemdReading"), None);
    }
}
