//! What the cluster remembers of a unit's past runs, wherever they took place.
//!
//! systemd keeps such facts on one host, so they would be lost when the unit moves. Machines
//! report them, the leader keeps them in the placement, and every assignment carries them.

use crate::{Nonce, Unit, UnitStatus, Version};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct History {
    /// When a `Persistent=true` timer last fired, in microseconds since 1970.
    pub last_trigger: Option<u64>,
    /// The latest run of a oneshot that ended well.
    pub finished: Option<FinishedRun>,
    /// A stateful unit that has only been loaded has no data yet. A record that says nothing of
    /// this, as an earlier release's does, counts as having run.
    pub has_never_run: bool,
}

/// Which version of a oneshot has finished, and for which `start` or `restart`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FinishedRun {
    pub hash: Version,
    pub run: Nonce,
}

impl FinishedRun {
    /// The run that the unit's intent asks for.
    pub fn of(unit: &Unit) -> Self {
        Self { hash: unit.spec.version(), run: unit.intent.run }
    }
}

impl History {
    /// The history once a machine's report has been taken into account.
    pub fn after(self, status: &UnitStatus) -> Self {
        let is_active =
            status.installed.as_ref().is_some_and(|(_, state)| state.active == "active");
        Self {
            last_trigger: self.last_trigger.max(status.last_trigger),
            finished: status.finished.or(self.finished),
            has_never_run: self.has_never_run && !is_active,
        }
    }

    /// Whether the unit is a oneshot whose work has been done, and must not be done again.
    pub fn has_finished(&self, unit: &Unit) -> bool {
        unit.spec.runs_once()
            && (unit.intent.is_put_back || self.finished == Some(FinishedRun::of(unit)))
    }
}
