//! What an agent tells the cluster.

use std::collections::BTreeMap;

use fleet_model::{MachineCondition, OperationId, UnitName, UnitStatus};

/// Everything that a machine reports. It is stored for as long as the machine's session lasts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reports {
    pub units: BTreeMap<UnitName, UnitStatus>,
    /// The drain for which the machine has stopped all its units.
    pub vacated_for: Option<OperationId>,
    /// Why the machine is not doing its job, if it is not.
    pub condition: Option<MachineCondition>,
}
