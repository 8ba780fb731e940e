//! A snapshot as JSON. This is a stored format.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt::Display;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{InvalidSnapshot, Snapshot};
use crate::{
    Assignment, Availability, Cluster, DesiredState, FeatureLevel, Global, History, Intent,
    Location, Machine, MachineId, Metadata, Nonce, Placement, Rank, Reading, Refusal, RefusalKind,
    Resources, Unit, UnitFile, UnitName, UnitSpec, WaitReason,
};

/// The newest format that this version reads, and the one that it writes.
const FORMAT: u32 = 1;

fn invalid(why: impl Display) -> InvalidSnapshot {
    InvalidSnapshot(why.to_string())
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Serialize, Deserialize)]
#[serde(
    deny_unknown_fields,
    rename_all = "camelCase",
    expecting = "an object with machines and units"
)]
struct Document {
    #[serde(default)]
    format: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    headroom: Option<String>,
    machines: Vec<MachineEntry>,
    /// Machines that are gone, and that units still refer to.
    #[serde(default, skip_serializing_if = "is_default")]
    lost: BTreeSet<MachineId>,
    /// The same, where the units are held for them.
    #[serde(default, skip_serializing_if = "is_default")]
    awaited: BTreeSet<MachineId>,
    units: Vec<UnitEntry>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a machine, with its id")]
struct MachineEntry {
    id: MachineId,
    #[serde(default, skip_serializing_if = "is_default")]
    hostname: String,
    #[serde(default)]
    state: Availability,
    #[serde(default, skip_serializing_if = "is_default")]
    trouble: Option<crate::MachineCondition>,
    #[serde(default)]
    metadata: Metadata,
    /// Text or numbers.
    #[serde(default)]
    resources: BTreeMap<String, Value>,
    #[serde(default, skip_serializing_if = "FeatureLevel::is_current")]
    feature_level: FeatureLevel,
}

#[derive(Serialize, Deserialize)]
#[serde(
    deny_unknown_fields,
    rename_all = "camelCase",
    expecting = "a unit, with name, contents and desiredState"
)]
struct UnitEntry {
    name: UnitName,
    contents: String,
    /// Set if the text is read as systemd reads it, and fleetd 2.0 would have read it otherwise.
    #[serde(default, skip_serializing_if = "is_default")]
    systemd_reading: bool,
    desired_state: DesiredState,
    #[serde(default, rename = "machineID", skip_serializing_if = "is_default")]
    machine_id: Option<String>,
    /// It has lost its machine, and so chooses before new units.
    #[serde(default, skip_serializing_if = "is_default")]
    displaced: bool,
    /// The machine that its data or `OnMachineLoss=wait` keeps it with, while it is not there.
    #[serde(default, skip_serializing_if = "is_default")]
    tied_to: Option<MachineId>,
    #[serde(default, skip_serializing_if = "is_default")]
    refused_by: BTreeMap<MachineId, RefusalEntry>,
    /// Of a global, which stands behind the others, or of a stateful unit, which has no data yet.
    #[serde(default, skip_serializing_if = "is_default")]
    never_started: bool,
    /// Of a global that reserves: the machines where it has its room already.
    #[serde(default, skip_serializing_if = "is_default")]
    held_on: BTreeSet<MachineId>,
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct RefusalEntry {
    name_taken: bool,
    detail: String,
}

impl Snapshot {
    pub fn parse(json: &str) -> Result<Self, InvalidSnapshot> {
        #[derive(Deserialize)]
        struct Version {
            format: u32,
        }
        let json = json.trim_start_matches('\u{feff}');
        if let Ok(Version { format }) = serde_json::from_str(json)
            && format > FORMAT
        {
            return Err(invalid(format!(
                "it has format {format}, and this version knows only up to {FORMAT}; upgrade it"
            )));
        }
        Self::from_document(serde_json::from_str(json).map_err(invalid)?)
    }

    pub fn to_json(&self) -> String {
        let document = Document::of(&self.cluster, self.inactive.values());
        // Only a map whose keys are not text could fail, and there is none.
        serde_json::to_string_pretty(&document).unwrap_or_default()
    }

    /// Goes through the file's form, so that a live cluster and its export give the same plans.
    pub fn of(cluster: &Cluster, inactive: &[Unit]) -> Result<Self, InvalidSnapshot> {
        Self::from_document(Document::of(cluster, inactive))
    }

    fn from_document(document: Document) -> Result<Self, InvalidSnapshot> {
        let Document { headroom, machines, lost, awaited, units, .. } = document;
        let mut snapshot = Self::default();
        snapshot.cluster.headroom = headroom.map(|by| by.parse()).transpose().map_err(invalid)?;
        for entry in machines {
            let id = entry.id.clone();
            let machine = entry.read().map_err(|why| invalid(format!("machine {id}: {why}")))?;
            let absent = lost.contains(&id) || awaited.contains(&id);
            if snapshot.cluster.machines.insert(id.clone(), machine).is_some() || absent {
                return Err(invalid(format!("machine {id} is listed twice")));
            }
        }
        snapshot.cluster.awaited = awaited;
        let mut files = HashMap::new();
        for (turn, entry) in (0..).zip(&units) {
            let added =
                entry.read(&mut files).and_then(|unit| snapshot.add(entry, unit, turn, &lost));
            added.map_err(|why| invalid(format!("unit {}: {why}", entry.name)))?;
        }
        Ok(snapshot)
    }

    fn add(
        &mut self,
        entry: &UnitEntry,
        unit: Unit,
        turn: u64,
        lost: &BTreeSet<MachineId>,
    ) -> Result<(), InvalidSnapshot> {
        let name = entry.name.clone();
        if self.unit(&name).is_some() {
            return Err(invalid("it is listed twice"));
        }
        let cluster = &mut self.cluster;
        let machine = entry.machine_id.as_deref().filter(|id| !id.is_empty());
        let machine = machine.map(str::parse::<MachineId>).transpose().map_err(invalid)?;
        let is_listed = |id| {
            cluster.machines.contains_key(id) || cluster.awaited.contains(id) || lost.contains(id)
        };
        if let Some(id) = machine.iter().chain(&entry.tied_to).find(|id| !is_listed(id)) {
            return Err(invalid(format!("its machine {id} is not among the machines")));
        }
        let (is_active, is_global) =
            (entry.desired_state != DesiredState::Inactive, unit.spec.placement.global);
        if is_active && name.is_template() {
            return Err(invalid("a template can only be inactive"));
        }
        if machine.is_some() && (is_global || !is_active) {
            return Err(invalid("a global or an inactive unit has no machineID"));
        }
        let placement = entry.placement(machine.clone());
        let placement_history = placement.history;
        if is_global && !entry.held_on.is_empty() {
            cluster.reserving_globals.insert(name.clone(), entry.held_on.clone());
        } else if !is_global && (is_active || entry.tied_to.is_some()) {
            cluster.placements.insert(name.clone(), placement);
        }
        if let Some(machine) = machine {
            let assignment =
                Assignment { unit: unit.clone(), since: 0, history: placement_history };
            cluster.assignments.insert(name, [(machine, assignment)].into());
        }
        self.store(unit, is_global.then_some(Rank { never_started: entry.never_started, turn }));
        Ok(())
    }
}

impl Document {
    fn of<'a>(cluster: &'a Cluster, inactive: impl IntoIterator<Item = &'a Unit>) -> Self {
        let mut globals: Vec<_> = cluster.globals.values().collect();
        globals.sort_by_key(|global| global.rank);
        let globals = globals.into_iter().map(|Global { unit, rank }| {
            let held_on =
                cluster.reserving_globals.get(&unit.spec.name).cloned().unwrap_or_default();
            UnitEntry { never_started: rank.never_started, held_on, ..UnitEntry::of(unit) }
        });
        let regular = cluster.units.values().map(|unit| UnitEntry::placed(cluster, unit));
        let inactive = inactive.into_iter().map(|unit| UnitEntry::unloaded(cluster, unit));
        let units: Vec<_> = regular.chain(globals).chain(inactive).collect();
        let named = units.iter().flat_map(|unit| {
            unit.machine_id.iter().filter_map(|id| id.parse().ok()).chain(unit.tied_to.clone())
        });
        Self {
            format: FORMAT,
            headroom: cluster.headroom.as_ref().map(ToString::to_string),
            machines: cluster.machines.values().map(MachineEntry::of).collect(),
            lost: named
                .filter(|id| !cluster.machines.contains_key(id) && !cluster.awaited.contains(id))
                .collect(),
            awaited: cluster.awaited.clone(),
            units,
        }
    }
}

impl MachineEntry {
    fn of(machine: &Machine) -> Self {
        let Machine { id, hostname, metadata, resources, availability, trouble, feature_level } =
            machine.clone();
        let resources =
            resources.to_pairs().into_iter().map(|(name, amount)| (name, amount.into()));
        Self {
            id,
            hostname,
            state: availability,
            trouble,
            feature_level,
            metadata,
            resources: resources.collect(),
        }
    }

    fn read(self) -> Result<Machine, InvalidSnapshot> {
        let Self { id, hostname, state, trouble, feature_level, metadata, resources } = self;
        let text = |amount: &Value| amount.as_str().map_or_else(|| amount.to_string(), Into::into);
        let amounts: Vec<_> = resources.values().map(text).collect();
        let pairs = resources.keys().zip(&amounts).map(|(name, amount)| (&**name, &**amount));
        let resources = Resources::from_pairs(pairs).map_err(invalid)?;
        Ok(Machine {
            id,
            hostname,
            metadata,
            resources,
            availability: state,
            trouble,
            feature_level,
        })
    }
}

impl RefusalEntry {
    fn all<'a>(
        refusals: impl Iterator<Item = (&'a MachineId, &'a Refusal)>,
    ) -> BTreeMap<MachineId, Self> {
        let entry = |Refusal { kind, detail }: &Refusal| Self {
            name_taken: *kind == RefusalKind::NameTaken,
            detail: detail.clone(),
        };
        refusals.map(|(machine, refusal)| (machine.clone(), entry(refusal))).collect()
    }
}

impl UnitEntry {
    fn of(Unit { spec, intent }: &Unit) -> Self {
        Self {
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

    fn unloaded(cluster: &Cluster, unit: &Unit) -> Self {
        let placement = cluster.placements.get(&unit.spec.name);
        let tied_to = placement.and_then(|placement| placement.tied_to.clone());
        Self { tied_to: tied_to.filter(|_| cluster.has_data(&unit.spec)), ..Self::of(unit) }
    }

    fn placed(cluster: &Cluster, unit: &Unit) -> Self {
        let name = &unit.spec.name;
        let never_started = cluster.history(&unit.spec).has_never_run;
        let Some(placement) = cluster.placements.get(name) else {
            return Self { never_started, ..Self::of(unit) };
        };
        let assigned = cluster.assignments.get(name).into_iter().flatten();
        let left_behind = assigned.max_by_key(|(_, held)| held.since).map(|(machine, _)| machine);
        let machine = placement.machine().or(left_behind);
        let refusals =
            placement.refused_by.iter().filter(|_| placement.request == unit.intent.request);
        Self {
            machine_id: machine.map(ToString::to_string),
            displaced: machine.is_none()
                && placement.site == Location::Nowhere(WaitReason::Displaced),
            tied_to: placement.tied_to.clone().filter(|tie| Some(tie) != machine),
            refused_by: RefusalEntry::all(refusals),
            never_started,
            ..Self::of(unit)
        }
    }

    fn read<'a>(
        &'a self,
        files: &mut HashMap<(&'a str, Reading), Arc<UnitFile>>,
    ) -> Result<Unit, InvalidSnapshot> {
        let reading = Reading::of_stored(self.systemd_reading);
        let file = match files.get(&(self.contents.as_str(), reading)) {
            Some(file) => file.clone(),
            None => Arc::new(UnitFile::parse_as(&self.contents, reading).map_err(invalid)?),
        };
        files.insert((&self.contents, reading), file.clone());
        let intent = Intent::new(file.id(), self.desired_state, Nonce::IMPORTED);
        let spec = UnitSpec::new(self.name.clone(), file).map_err(invalid)?;
        Ok(Unit { spec: Arc::new(spec), intent })
    }

    fn placement(&self, machine: Option<MachineId>) -> Placement {
        let wait = match self.desired_state {
            DesiredState::Inactive => WaitReason::Unloaded,
            _ if self.displaced => WaitReason::Displaced,
            _ => WaitReason::Unplaced,
        };
        let refusals = self.refused_by.iter().map(|(machine, refusal)| {
            let kind =
                if refusal.name_taken { RefusalKind::NameTaken } else { RefusalKind::NotAdmitted };
            (machine.clone(), Refusal { kind, detail: refusal.detail.clone() })
        });
        Placement {
            request: Nonce::IMPORTED,
            site: machine.map_or(Location::Nowhere(wait), Location::On),
            reason: "the snapshot has it there".into(),
            tied_to: self.tied_to.clone(),
            refused_by: refusals.collect(),
            history: History { has_never_run: self.never_started, ..History::default() },
        }
    }
}
