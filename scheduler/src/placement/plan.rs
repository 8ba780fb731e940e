//! The planner's result: the writes that the leader should store.

use fleet_model::{Cluster, OperationProgress, UnitUpdate};

/// The writes of one planning pass. The default plan changes nothing.
///
/// A large plan does not fit in one transaction, and the leader may fail between two. So the writes
/// come in sets, and the cluster is sound whichever of the sets are stored.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    /// Each entry is one `MachineOf=` group's updates, to be stored whole or not at all.
    pub groups: Vec<Vec<UnitUpdate>>,
    /// Each entry here, too, is stored whole or not at all.
    pub operations: Vec<OperationProgress>,
}

impl Plan {
    /// Every update of a unit, whether it belongs to a group or to an operation.
    pub fn updates(&self) -> impl Iterator<Item = &UnitUpdate> {
        let of_operations = self.operations.iter().flat_map(|progress| &progress.units);
        self.groups.iter().flatten().chain(of_operations)
    }

    /// The cluster as it is once the plan is stored.
    pub fn applied_to(&self, cluster: Cluster) -> Cluster {
        let mut cluster = cluster.updated(self.updates());
        for progress in &self.operations {
            cluster = cluster.advanced(progress.id, &progress.update);
        }
        cluster
    }
}
