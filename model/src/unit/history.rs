//! What the cluster remembers of a unit's past runs, wherever they took place.
//!
//! systemd keeps such facts on one host, so they would be lost when the unit moves. Machines
//! report them, the leader keeps them in the placement, and every assignment carries them.

use super::record::Unit;
use super::spec::UnitSpec;
use super::status::{FinishedRun, UnitStatus};

/// The facts that follow a unit from machine to machine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct History {
    /// This is when a `Persistent=true` timer last fired, in microseconds since 1970.
    pub last_trigger: Option<u64>,
    /// This is the latest run of a oneshot that ended well.
    pub finished: Option<FinishedRun>,
    /// A stateful unit that has only been loaded has no data yet. A record that says nothing of
    /// this, as an earlier release's does, counts as having run.
    pub has_never_run: bool,
    /// `MoveAfter=` has taken the unit off this many machines since it was last started.
    pub failed_machines: u8,
}

impl History {
    /// `MoveAfter=` tries a unit on this many machines, and leaves it on the last.
    pub const MAX_MACHINES_TRIED: u8 = 3;

    /// The history once a machine's report has been taken into account.
    pub fn after(self, status: &UnitStatus) -> Self {
        let is_active = status.active_state() == Some("active");
        Self {
            last_trigger: self.last_trigger.max(status.last_trigger),
            finished: status.finished.or(self.finished),
            has_never_run: self.has_never_run && !is_active,
            ..self
        }
    }

    /// Whether the unit may have written data on its machine, which a move would leave behind.
    pub fn has_data(&self, unit: &UnitSpec) -> bool {
        unit.is_stateful() && !self.has_never_run
    }

    /// Whether the unit leaves its machine only when an operator moves it.
    pub fn is_bound(&self, unit: &UnitSpec) -> bool {
        unit.waits_for_its_machine() || self.has_data(unit)
    }

    /// Whether the unit is a oneshot whose work has been done, and must not be done again.
    pub fn has_finished(&self, unit: &Unit) -> bool {
        if !unit.spec.runs_once() {
            return false;
        }
        unit.intent.is_put_back || self.finished == Some(FinishedRun::of(unit))
    }
}
