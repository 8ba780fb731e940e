//! The part of a unit's status that is about a job's runs.

use serde::{Deserialize, Serialize};

use super::run::RunEnd;
use super::time::WallTime;
use crate::unit::intent::Nonce;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct JobReport {
    /// The `run` of the last assignment that the machine has acted on. It starts no earlier one.
    pub acknowledged: Option<Nonce>,
    /// The last run that the machine has begun, until the leader has recorded its end.
    pub latest: Option<RunReport>,
}

/// One run, as its machine has seen it. Agents store this too, so its stored names are fixed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunReport {
    pub nonce: Nonce,
    pub started: WallTime,
    pub end: Option<RunEnd>,
}
