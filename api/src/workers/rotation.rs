//! What other hosts need of a control host in a rotation of the certificate authority.

use fleet_model::{MachineId, RotationProgress};
use fleet_pki::CertifiedHost;
use fleet_proto::{v1, workers as pb};

use crate::error::ApiError;
use crate::service::Service;

/// An obstacle is shown to operators, and a worker must not fill etcd with one.
const MAX_OBSTACLE_CHARS: usize = 500;

impl Service {
    pub(super) async fn report_rotation(
        &self,
        machine: &MachineId,
        progress: v1::RotationProgress,
    ) -> Result<(), ApiError> {
        let mut progress = RotationProgress::try_from(progress)?;
        progress.obstacle =
            progress.obstacle.map(|text| text.chars().take(MAX_OBSTACLE_CHARS).collect());
        Ok(self.registry.store_rotation_progress(machine, &progress).await?)
    }

    pub(super) async fn hand_over_authority_key(
        &self,
        host: &CertifiedHost,
        request: pb::FetchAuthorityKeyRequest,
    ) -> Result<pb::FetchAuthorityKeyResponse, ApiError> {
        self.check_is_control_host(host).await?;
        let key =
            self.identity().map(|identity| identity.key_of(&request.authority)).transpose()?;
        Ok(pb::FetchAuthorityKeyResponse { key: key.flatten().ok_or(ApiError::OtherAuthority)? })
    }
}
