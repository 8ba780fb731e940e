//! Machines and their capacity.

use fleet_model::{FeatureLevel, MachineId};
use fleet_proto::v1 as pb;

use super::Result;
use crate::client::Client;

impl Client {
    /// The live machines, without their reservations.
    pub async fn list_machines(&self) -> Result<pb::ListMachinesResponse> {
        self.call(self.stub().list_machines(pb::ListMachinesRequest::default())).await
    }

    /// The live machines with their reservations, for which fleetd reads the whole cluster.
    pub async fn list_machines_with_reserved(&self) -> Result<pb::ListMachinesResponse> {
        let request = pb::ListMachinesRequest { with_reserved: true, reserved_on: Vec::new() };
        self.call(self.stub().list_machines(request)).await
    }

    /// The live machines, with the reservations of those that have these IDs.
    pub async fn list_machines_with_reserved_on(
        &self,
        ids: Vec<String>,
    ) -> Result<pb::ListMachinesResponse> {
        let request = pb::ListMachinesRequest { with_reserved: !ids.is_empty(), reserved_on: ids };
        self.call(self.stub().list_machines(request)).await
    }

    /// Overrides or removes keys of machines' metadata.
    pub async fn set_metadata(&self, changes: Vec<pb::MetadataChange>) -> Result<()> {
        self.call(self.stub().set_metadata(pb::SetMetadataRequest { changes })).await?;
        Ok(())
    }

    /// Closes machines to new units, or opens them again.
    pub async fn set_cordon(
        &self,
        machines: impl IntoIterator<Item = &MachineId>,
        cordoned: bool,
    ) -> Result<()> {
        let machines = machines.into_iter().map(MachineId::to_string).collect();
        self.call(self.stub().set_cordon(pb::SetCordonRequest { machines, cordoned })).await?;
        Ok(())
    }

    /// Takes away a machine's access, its etcd member and its records.
    pub async fn remove_machine(
        &self,
        request: pb::RemoveMachineRequest,
    ) -> Result<pb::RemoveMachineResponse> {
        self.call(self.stub().remove_machine(request)).await
    }

    /// The failure domain that headroom is kept for, after changing it to `set` if that is given.
    /// An empty string stands for none.
    pub async fn headroom(&self, set: Option<String>) -> Result<String> {
        Ok(self.call(self.stub().headroom(pb::HeadroomRequest { set })).await?.by)
    }

    /// The whole cluster, as JSON.
    pub async fn snapshot(&self) -> Result<pb::SnapshotResponse> {
        let request = pb::SnapshotRequest { feature_level: FeatureLevel::CURRENT.number() };
        self.call(self.stub().snapshot(request)).await
    }
}
