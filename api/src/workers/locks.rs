//! Takes and releases the locks of a worker's own fenced units.

use std::time::Duration;

use fleet_link::LockClaims;
use fleet_model::MachineId;
use fleet_proto::format_optional;
use fleet_proto::{format_set, parse_set, workers as pb};

use super::identify::OwnSession;
use crate::error::ApiError;
use crate::service::Service;

/// A wait for a lock ends well before the worker's deadline for a call. The worker then asks again.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

impl Service {
    pub(super) async fn claim_worker_locks(
        &self,
        machine: &MachineId,
        request: pb::ClaimLocksRequest,
    ) -> Result<pb::ClaimLocksResponse, ApiError> {
        let OwnSession { id, registration } =
            self.require_session(machine, request.session).await?;
        let units = self.registry.lockable_by(machine, &parse_set(&request.units)?).await?;
        let doubtful = parse_set(&request.doubtful)?;
        let claims = self.registry.claim_locks(&registration, id, &units, &doubtful).await?;
        let denied = claims.denied.into_iter();
        let denied = denied.map(|(unit, holder)| (unit.to_string(), format_optional(holder)));
        Ok(pb::ClaimLocksResponse {
            held: format_set(&claims.held),
            denied: denied.collect(),
            revision: claims.revision,
        })
    }

    pub(super) async fn release_worker_locks(
        &self,
        machine: &MachineId,
        request: pb::ReleaseLocksRequest,
    ) -> Result<(), ApiError> {
        let session = self.require_session(machine, request.session).await?;
        let keep = parse_set(&request.keep)?;
        Ok(self.registry.release_locks(session.id, &keep, request.revision).await?)
    }

    pub(super) async fn await_worker_lock_change(
        &self,
        machine: &MachineId,
        request: pb::AwaitLockChangeRequest,
    ) -> Result<(), ApiError> {
        let units = self.registry.lockable_by(machine, &parse_set(&request.units)?).await?;
        let claims = LockClaims {
            denied: units.into_iter().map(|unit| (unit, None)).collect(),
            revision: request.revision,
            ..LockClaims::default()
        };
        let change = tokio::time::timeout(LONGEST_WAIT, self.registry.await_lock_change(&claims));
        Ok(change.await.unwrap_or(Ok(()))?)
    }
}
