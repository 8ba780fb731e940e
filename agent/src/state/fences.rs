//! What the agent's loop and the fence's keeper tell each other.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use fleet_model::{MachineId, UnitName};

/// The state of the machine's fenced units.
///
/// The loop writes the first two fields, and the keeper writes the others. They are one value so
/// that each side can read the other's half and write its own in one step.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct FenceState {
    /// The locks that the agent needs.
    pub requested: BTreeSet<UnitName>,
    /// The fenced units that are installed, or that the agent may be installing.
    pub in_use: BTreeSet<UnitName>,
    /// The locks that this machine holds.
    pub held: BTreeSet<UnitName>,
    /// The locks that another machine holds, each with that machine if it is known.
    pub denied: BTreeMap<UnitName, Option<MachineId>>,
    /// When the guard's permit ends.
    pub permitted_until: Option<Instant>,
    /// How often the guard has ended, and so stopped the fenced units.
    pub trips: u64,
}

impl FenceState {
    /// Whether the fenced unit may be installed and started now.
    pub fn allows(&self, name: &UnitName) -> bool {
        self.held.contains(name) && self.permitted_until.is_some()
    }
}
