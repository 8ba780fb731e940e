//! What the cluster remembers of a unit's past runs, wherever they took place.
//!
//! systemd keeps such facts on one host, so they would be lost when the unit moves. Machines
//! report them, the leader keeps them in the placement, and every assignment carries them.

use crate::UnitStatus;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct History {
    /// When a `Persistent=true` timer last fired, in microseconds since 1970.
    pub last_trigger: Option<u64>,
}

impl History {
    /// What one machine's report says of the unit's past.
    pub fn reported(status: &UnitStatus) -> Self {
        Self { last_trigger: status.last_trigger }
    }

    /// The history once a newer report has been taken into account.
    pub fn updated(self, newer: Self) -> Self {
        Self { last_trigger: self.last_trigger.max(newer.last_trigger) }
    }
}
