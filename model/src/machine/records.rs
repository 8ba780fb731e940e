//! What is stored about a machine: by its daemon, by operators, and by the leader.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::metadata::Metadata;
use crate::feature_level::FeatureLevel;
use crate::operation::id::OperationId;
use crate::quadlet::podman::PodmanVersion;
use crate::resources::amounts::Resources;

/// What a running daemon says of its machine. It lasts as long as the daemon's lease.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Presence {
    pub hostname: String,
    pub public_ip: Option<IpAddr>,
    /// This is the metadata in the daemon's configuration, which settings may override.
    pub metadata: Metadata,
    /// These are what the machine offers to units.
    pub resources: Resources,
    /// This is the daemon's release.
    pub version: String,
    /// This random ID tells a restarted daemon from a second host that has the same machine ID.
    pub instance: String,
    /// Control hosts can ask the daemon for its units' logs.
    pub serves_logs: bool,
    /// The host has joined as a worker and has no way into etcd, so root there is not root everywhere.
    pub is_worker: bool,
    pub feature_level: FeatureLevel,
    /// This is the version of the host's Podman, if that has Quadlet.
    pub podman: Option<PodmanVersion>,
}

/// What operators have set for a machine. It outlives the machine's daemon.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MachineSettings {
    /// These override the machine's configuration. `None` hides a key that it sets.
    pub metadata: BTreeMap<String, Option<String>>,
    pub cordoned: bool,
    /// This is the drain that has stopped its globals. The machine repeats it once it is empty.
    pub drained_by: Option<OperationId>,
}

/// Which units a machine takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Availability {
    /// It takes any unit.
    #[default]
    Open,
    /// It keeps its units, and gets no new regular ones.
    Cordoned,
    /// It is cordoned, and runs no globals either.
    Drained,
}

impl MachineSettings {
    /// Which units the machine takes under these settings.
    pub fn availability(&self) -> Availability {
        if !self.cordoned {
            Availability::Open
        } else if self.drained_by.is_none() {
            Availability::Cordoned
        } else {
            Availability::Drained
        }
    }

    /// The keys that operators have given a value.
    pub(super) fn given_metadata(&self) -> Metadata {
        let pairs = self.metadata.iter();
        pairs.filter_map(|(key, value)| Some((key.clone(), value.clone()?))).collect()
    }

    /// Cordons or uncordons the machine. One that is uncordoned is no longer drained.
    pub fn set_cordoned(&mut self, cordoned: bool) {
        self.cordoned = cordoned;
        if !cordoned {
            self.drained_by = None;
        }
    }
}

/// The state of a machine that is expected. It lasts until the machine leaves or is judged lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Liveness {
    /// Its daemon has registered.
    Present,
    /// It was gone, and came back before it was judged lost.
    Returned,
    /// It is gone, and the leader waits for it until the grace period ends.
    Held,
}
