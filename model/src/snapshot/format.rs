//! A snapshot as JSON. This is a stored format.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::feature_level::FeatureLevel;
use crate::machine::condition::MachineCondition;
use crate::machine::id::MachineId;
use crate::machine::metadata::Metadata;
use crate::machine::records::Availability;
use crate::name::UnitName;
use crate::quadlet::podman::PodmanVersion;
use crate::unit::intent::DesiredState;

/// The newest format that this version reads, and the one that it writes.
pub(super) const FORMAT: u32 = 1;

/// Why a document is not a snapshot.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidSnapshot(String);

impl InvalidSnapshot {
    pub(super) fn new(why: impl Display) -> Self {
        Self(why.to_string())
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// The whole of a snapshot.
#[derive(Serialize, Deserialize)]
#[serde(
    deny_unknown_fields,
    rename_all = "camelCase",
    expecting = "an object with machines and units"
)]
pub(super) struct Document {
    #[serde(default)]
    pub format: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub headroom: Option<String>,
    pub machines: Vec<MachineEntry>,
    /// These machines are gone, and units still refer to them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lost: BTreeSet<MachineId>,
    /// These are gone too, and their units are held for them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub awaited: BTreeSet<MachineId>,
    pub units: Vec<UnitEntry>,
}

/// A machine that is alive.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase", expecting = "a machine, with its id")]
pub(super) struct MachineEntry {
    pub id: MachineId,
    #[serde(default, skip_serializing_if = "is_default")]
    pub hostname: String,
    #[serde(default)]
    pub state: Availability,
    #[serde(rename = "trouble", default, skip_serializing_if = "is_default")]
    pub condition: Option<MachineCondition>,
    #[serde(default)]
    pub metadata: Metadata,
    #[serde(default, skip_serializing_if = "is_default")]
    pub granted_metadata: Metadata,
    /// An amount may be text or a number.
    #[serde(default)]
    pub resources: BTreeMap<String, Value>,
    #[serde(default, skip_serializing_if = "FeatureLevel::is_current")]
    pub feature_level: FeatureLevel,
    #[serde(default, skip_serializing_if = "is_default")]
    pub podman: Option<PodmanVersion>,
}

/// A unit of any kind, with its placement.
#[derive(Serialize, Deserialize)]
#[serde(
    deny_unknown_fields,
    rename_all = "camelCase",
    expecting = "a unit, with name, contents and desiredState"
)]
pub(super) struct UnitEntry {
    pub name: UnitName,
    pub contents: String,
    /// The text is read as systemd reads it, and fleetd 2.0 would have read it otherwise.
    #[serde(default, skip_serializing_if = "is_default")]
    pub systemd_reading: bool,
    pub desired_state: DesiredState,
    #[serde(default, rename = "machineID", skip_serializing_if = "is_default")]
    pub machine_id: Option<String>,
    /// It has lost its machine, and so chooses before new units.
    #[serde(default, skip_serializing_if = "is_default")]
    pub displaced: bool,
    /// Its data or `OnMachineLoss=wait` keeps it with this machine, although it is not there now.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tied_to: Option<MachineId>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub refused_by: BTreeMap<MachineId, RefusalEntry>,
    /// Such a global stands behind the others, and such a stateful unit has no data yet.
    #[serde(default, skip_serializing_if = "is_default")]
    pub never_started: bool,
    /// A global that reserves resources has its room already on these machines.
    #[serde(default, skip_serializing_if = "is_default")]
    pub held_on: BTreeSet<MachineId>,
}

/// A machine's refusal of a unit.
#[derive(PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct RefusalEntry {
    pub name_taken: bool,
    pub detail: String,
}
