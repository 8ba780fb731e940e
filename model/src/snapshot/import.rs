//! Reads a snapshot's document, which a person may have edited, and checks that it is consistent.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use super::export;
use super::format::{Document, FORMAT, InvalidSnapshot, MachineEntry, RefusalEntry, UnitEntry};
use super::state::Snapshot;
use crate::cluster::assignment::Assignment;
use crate::cluster::placement::{Location, Placement, WaitReason};
use crate::cluster::state::Cluster;
use crate::machine::id::MachineId;
use crate::machine::live::Machine;
use crate::resources::amounts::{InvalidResource, Resources};
use crate::unit::history::History;
use crate::unit::intent::{DesiredState, Intent, Nonce, Rank};
use crate::unit::record::Unit;
use crate::unit::spec::UnitSpec;
use crate::unit::status::{Refusal, RefusalKind};
use crate::unit_file::file::UnitFile;
use crate::unit_file::reading::Reading;

impl Snapshot {
    /// Reads what [`to_json`](Self::to_json) has written, or the like.
    pub fn parse(json: &str) -> Result<Self, InvalidSnapshot> {
        let json = json.trim_start_matches('\u{feff}');
        check_format(json)?;
        let document = serde_json::from_str(json).map_err(InvalidSnapshot::new)?;
        import(document)
    }

    /// Takes a snapshot of a live cluster. It goes through the document's form, so that the cluster
    /// and its export give the same plans.
    pub fn of(cluster: &Cluster, inactive: &[Unit]) -> Result<Self, InvalidSnapshot> {
        import(export::document(cluster, inactive))
    }
}

/// Reads the format alone, so that a newer document is refused for that and not for a new field.
fn check_format(json: &str) -> Result<(), InvalidSnapshot> {
    #[derive(Deserialize)]
    struct Header {
        format: u32,
    }
    match serde_json::from_str(json) {
        Ok(Header { format }) if format > FORMAT => Err(InvalidSnapshot::new(format!(
            "it has format {format}, and this version knows only up to {FORMAT}; upgrade it"
        ))),
        // Any other fault is reported when the whole document is read.
        _ => Ok(()),
    }
}

fn import(document: Document) -> Result<Snapshot, InvalidSnapshot> {
    let Document { headroom, machines, lost, awaited, units, format: _ } = document;
    let mut cluster = Cluster { awaited, ..Cluster::default() };
    if let Some(headroom) = headroom {
        cluster.headroom = Some(headroom.parse().map_err(InvalidSnapshot::new)?);
    }
    let snapshot = Snapshot { cluster, inactive: BTreeMap::new() };
    let mut importer = Importer { snapshot, lost, files: HashMap::new() };
    for entry in machines {
        importer.add_machine(entry)?;
    }
    for (turn, entry) in (0..).zip(&units) {
        importer
            .add_unit(entry, turn)
            .map_err(|why| InvalidSnapshot::new(format!("unit {}: {why}", entry.name)))?;
    }
    Ok(importer.snapshot)
}

/// A snapshot that is being filled from a document.
struct Importer<'a> {
    snapshot: Snapshot,
    /// These are the machines that the document lists as lost.
    lost: BTreeSet<MachineId>,
    /// Each text is parsed once, however many instances have it.
    files: HashMap<(&'a str, Reading), Arc<UnitFile>>,
}

impl<'a> Importer<'a> {
    fn is_listed(&self, id: &MachineId) -> bool {
        let cluster = &self.snapshot.cluster;
        cluster.machines.contains_key(id) || cluster.awaited.contains(id) || self.lost.contains(id)
    }

    fn add_machine(&mut self, entry: MachineEntry) -> Result<(), InvalidSnapshot> {
        let MachineEntry {
            id,
            hostname,
            state,
            condition,
            metadata,
            granted_metadata,
            resources,
            feature_level,
            podman,
        } = entry;
        let resources = read_resources(&resources)
            .map_err(|why| InvalidSnapshot::new(format!("machine {id}: {why}")))?;
        if self.is_listed(&id) {
            return Err(InvalidSnapshot::new(format!("machine {id} is listed twice")));
        }
        let machine = Machine {
            id,
            hostname,
            metadata,
            granted_metadata,
            resources,
            availability: state,
            condition,
            feature_level,
            podman,
        };
        self.snapshot.cluster.machines.insert(machine.id.clone(), machine);
        Ok(())
    }

    fn add_unit(&mut self, entry: &'a UnitEntry, turn: u64) -> Result<(), InvalidSnapshot> {
        let name = &entry.name;
        let unit = self.read_unit(entry)?;
        if self.snapshot.unit(name).is_some() {
            return Err(InvalidSnapshot::new("it is listed twice"));
        }
        let machine = self.read_machine_of(entry)?;
        let is_active = entry.desired_state != DesiredState::Inactive;
        let is_global = unit.spec.placement.global;
        if is_active && name.is_template() {
            return Err(InvalidSnapshot::new("a template can only be inactive"));
        }
        if machine.is_some() && (is_global || !is_active) {
            return Err(InvalidSnapshot::new("a global or an inactive unit has no machineID"));
        }

        let cluster = &mut self.snapshot.cluster;
        if is_global {
            if !entry.held_on.is_empty() {
                cluster.reserving_globals.insert(name.clone(), entry.held_on.clone());
            }
            self.snapshot.insert(unit, Some(Rank { never_started: entry.never_started, turn }));
            return Ok(());
        }
        let placement = placement(entry, machine.clone());
        if let Some(machine) = machine {
            let assignment =
                Assignment { unit: unit.clone(), since: 0, history: placement.history };
            cluster
                .assignments
                .insert(name.clone(), BTreeMap::from([(machine, Box::new(assignment))]));
        }
        if is_active || entry.tied_to.is_some() {
            cluster.placements.insert(name.clone(), placement);
        }
        self.snapshot.insert(unit, None);
        Ok(())
    }

    fn read_unit(&mut self, entry: &'a UnitEntry) -> Result<Unit, InvalidSnapshot> {
        let file = self.read_file(&entry.contents, Reading::of_stored(entry.systemd_reading))?;
        let intent = Intent::new(file.id(), entry.desired_state, Nonce::IMPORTED);
        let spec = UnitSpec::new(entry.name.clone(), file).map_err(InvalidSnapshot::new)?;
        Ok(Unit { spec: Arc::new(spec), intent })
    }

    fn read_file(
        &mut self,
        text: &'a str,
        reading: Reading,
    ) -> Result<Arc<UnitFile>, InvalidSnapshot> {
        if let Some(file) = self.files.get(&(text, reading)) {
            return Ok(file.clone());
        }
        let file = Arc::new(UnitFile::parse_as(text, reading).map_err(InvalidSnapshot::new)?);
        self.files.insert((text, reading), file.clone());
        Ok(file)
    }

    /// The unit's machine. That, and the machine that it is tied to, must be in the document.
    fn read_machine_of(&self, entry: &UnitEntry) -> Result<Option<MachineId>, InvalidSnapshot> {
        let machine = match entry.machine_id.as_deref() {
            None | Some("") => None,
            Some(id) => Some(id.parse::<MachineId>().map_err(InvalidSnapshot::new)?),
        };
        for id in machine.iter().chain(&entry.tied_to) {
            if !self.is_listed(id) {
                let why = format!("its machine {id} is not among the machines");
                return Err(InvalidSnapshot::new(why));
            }
        }
        Ok(machine)
    }
}

fn read_resources(amounts: &BTreeMap<String, Value>) -> Result<Resources, InvalidResource> {
    let mut written = Vec::new();
    for (name, amount) in amounts {
        let amount = match amount {
            Value::String(text) => text.clone(),
            number => number.to_string(),
        };
        written.push((name, amount));
    }
    Resources::from_pairs(written.iter().map(|(name, amount)| (name.as_str(), amount.as_str())))
}

fn placement(entry: &UnitEntry, machine: Option<MachineId>) -> Placement {
    let location = match machine {
        Some(machine) => Location::On(machine),
        None if entry.desired_state == DesiredState::Inactive => {
            Location::Nowhere(WaitReason::Unloaded)
        }
        None if entry.displaced => Location::Nowhere(WaitReason::Displaced),
        None => Location::Nowhere(WaitReason::Unplaced),
    };
    let refusals = entry.refused_by.iter().map(|(id, entry)| (id.clone(), refusal(entry)));
    Placement {
        request: Nonce::IMPORTED,
        location,
        reason: "the snapshot has it there".into(),
        tied_to: entry.tied_to.clone(),
        refused_by: refusals.collect(),
        history: History { has_never_run: entry.never_started, ..History::default() },
    }
}

fn refusal(entry: &RefusalEntry) -> Refusal {
    let kind = if entry.name_taken { RefusalKind::NameTaken } else { RefusalKind::NotAdmitted };
    Refusal { kind, detail: entry.detail.clone() }
}
