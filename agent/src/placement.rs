//! The few facts about a unit's placement that bear on what one machine does with it.
//!
//! Where a unit may run is decided by [`fleet_model::admit`]. The rest of the agent reads only a
//! unit's runtime options, and asks here for these.

use std::collections::BTreeSet;

use fleet_model::{Resources, UnitName, UnitSpec};

/// What the agent may ask about a unit's placement.
pub(crate) trait PlacementFacts {
    /// Whether the unit runs on every machine that suits it, and so cannot be handed to another.
    fn is_global(&self) -> bool;

    /// Whether `MachineID=` leaves the unit no other machine.
    fn is_pinned(&self) -> bool;

    /// The resources that the unit holds until it has stopped.
    fn reservation(&self) -> &Resources;

    /// The units that its `MachineOf=` names.
    fn machine_of(&self) -> &BTreeSet<UnitName>;
}

impl PlacementFacts for UnitSpec {
    fn is_global(&self) -> bool {
        self.placement.global
    }

    fn is_pinned(&self) -> bool {
        self.placement.machine_id.is_some()
    }

    fn reservation(&self) -> &Resources {
        &self.placement.resources
    }

    fn machine_of(&self) -> &BTreeSet<UnitName> {
        &self.placement.machine_of
    }
}
