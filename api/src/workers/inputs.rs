//! Gives a worker the files and secrets of its own units.

use fleet_link::InputRequest;
use fleet_model::{Machine, MachineId};
use fleet_proto::workers as pb;

use crate::error::ApiError;
use crate::service::Service;

impl Service {
    pub(super) async fn fetch_worker_inputs(
        &self,
        machine: &MachineId,
        request: pb::FetchInputsRequest,
    ) -> Result<pb::FetchInputsResponse, ApiError> {
        let request = InputRequest::try_from(request)?;
        let presence = self.registered_presence(machine).await?;
        let mut assignments = self.registry.read_assignments(machine).await?;
        let machine = Machine::new(machine.clone(), &presence, assignments.settings.as_ref());
        assignments.confine_to(&machine);
        if !assignments.units().any(|unit| request.is_within(&unit.spec)) {
            return Err(ApiError::PermissionDenied(format!(
                "this machine is not to run a version of {} that has those files and secrets",
                request.unit
            )));
        }
        Ok(self.registry.fetch_inputs(&request, self.secret_keys()?).await?.into())
    }
}
