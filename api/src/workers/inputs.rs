//! Gives a worker the files, the secrets and the images' pins of its own units.

use fleet_link::{InputRequest, PinRequest};
use fleet_model::{Machine, MachineId, UnitSpec};
use fleet_proto::{format_optional, workers as pb};

use crate::error::ApiError;
use crate::service::Service;

impl Service {
    pub(super) async fn fetch_worker_inputs(
        &self,
        machine: &MachineId,
        request: pb::FetchInputsRequest,
    ) -> Result<pb::FetchInputsResponse, ApiError> {
        let request = InputRequest::try_from(request)?;
        if !self.is_to_run(machine, |spec| request.is_within(spec)).await? {
            return Err(ApiError::PermissionDenied(format!(
                "this machine is not to run a version of {} that has those files and secrets",
                request.unit
            )));
        }
        Ok(self.registry.fetch_inputs(&request, self.secret_keys()?).await?.into())
    }

    pub(super) async fn pin_worker_image(
        &self,
        machine: &MachineId,
        request: pb::PinImageRequest,
    ) -> Result<pb::PinImageResponse, ApiError> {
        let request = PinRequest::try_from(request)?;
        if !self.is_to_run(machine, |spec| request.is_about(spec)).await? {
            return Err(ApiError::PermissionDenied(format!(
                "this machine is not to run a version of {} that has that image",
                request.unit
            )));
        }
        let digest = self.registry.pin_image(&request).await?;
        Ok(pb::PinImageResponse { digest: format_optional(digest) })
    }

    /// Whether any of the versions that the machine is to run meets the condition.
    async fn is_to_run(
        &self,
        machine: &MachineId,
        condition: impl Fn(&UnitSpec) -> bool,
    ) -> Result<bool, ApiError> {
        let presence = self.registered_presence(machine).await?;
        let mut assignments = self.registry.read_assignments(machine).await?;
        let machine = Machine::new(machine.clone(), &presence, assignments.settings.as_ref());
        assignments.confine_to(&machine);
        Ok(assignments.units().any(|unit| condition(&unit.spec)))
    }
}
