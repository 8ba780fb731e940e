//! How far a reader has come in the registry's history.
//!
//! An agent stores its position, so that it can tell when the registry has gone back in time, as it
//! does when etcd is restored from its own snapshot. Both types here are stored formats.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    /// It rises when an operator restores the cluster, or accepts it as it is after a rewind.
    pub epoch: u64,
    pub revision: i64,
    /// The key of the last write that was seen, and the revision that made it.
    #[serde(rename = "latest")]
    pub latest_write: Option<(String, i64)>,
}

impl Position {
    /// Whether an operator has vouched for the registry since `earlier`.
    pub fn is_vouched_for_since(&self, earlier: &Self) -> bool {
        self.epoch > earlier.epoch
    }
}

/// The position of the assignments that an agent last accepted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    #[serde(rename = "bookmark")]
    pub position: Position,
    /// The registry has been seen to go back in time. This is remembered, because the registry's
    /// history will be compacted, and the proof with it.
    pub rewound: bool,
}
