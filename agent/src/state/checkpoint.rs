//! A unit's checkpoint: what systemd forgets and the agent must not, even when it restarts.
//!
//! systemd drops a unit from memory once it has finished, and so cannot tell "has run" from "has
//! never run". The types here are stored formats, so their stored names are fixed.

use fleet_model::{Nonce, UnitName};
use serde::{Deserialize, Serialize};

/// How far the agent has come with one installed unit.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct UnitCheckpoint {
    /// The run that the unit belongs to. A unit that was found running has none, and belongs to
    /// whichever run is asked for.
    pub run: Option<Nonce>,
    /// The last request that the agent has acted on.
    pub request: Nonce,
    pub start: StartState,
    /// Whether a start has been queued whose result is not in.
    #[serde(rename = "pending")]
    pub is_start_pending: bool,
    /// How often the fence had tripped when the unit was started.
    #[serde(rename = "trips")]
    pub fence_trips: u64,
    #[serde(default, skip_serializing_if = "ReloadState::is_done")]
    pub reload: ReloadState,
}

/// Whether the unit's process has been told of files that were switched under it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ReloadState {
    /// It has been, or there was no need.
    #[default]
    Done,
    /// It has yet to be, or the result is not in.
    Due,
    Failed,
}

impl ReloadState {
    fn is_done(&self) -> bool {
        *self == Self::Done
    }
}

/// What has become of the start of the unit's current run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum StartState {
    /// The agent has not started the unit.
    #[default]
    NotYet,
    /// The agent has queued the start, or has found that none was needed.
    #[serde(rename = "made")]
    Started,
    /// The unit has failed, for this reason.
    Failed(String),
    /// The unit went down with this other unit, which the agent stopped while it had this run.
    StoppedWith(UnitName, Option<Nonce>),
}

impl StartState {
    /// The reason of a start that systemd has called off for the sake of another unit.
    pub const DEPENDENCY_FAILED: &str = "a unit that it requires failed to start";
}
