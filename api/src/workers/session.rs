//! Opens, renews and ends a worker's session.

use std::time::{Duration, Instant};

use fleet_link::{Heartbeat, Registration};
use fleet_model::{MachineId, Presence};
use fleet_pki::{CertifiedHost, Mark};
use fleet_proto::codec::decode_presence;
use fleet_proto::{records, workers as pb};
use fleet_registry::Renewer;

use super::identify::OwnSession;
use crate::error::ApiError;
use crate::service::Service;

impl Service {
    pub(super) async fn probe(&self, machine: &MachineId) -> Result<pb::ProbeResponse, ApiError> {
        let registered = self.registry.is_registered(machine).await?;
        let all_hosts_serve_workers = self.directory.borrow().all_hosts_serve_workers;
        Ok(pb::ProbeResponse { all_hosts_serve_workers, registered })
    }

    pub(super) async fn register_worker(
        &self,
        host: &CertifiedHost,
        request: pb::RegisterRequest,
    ) -> Result<pb::Session, ApiError> {
        // A machine that has just been removed asks at once, and the directory may not know yet.
        let enrolment = self.read_enrolment(host).await?;
        let registration = Registration {
            id: host.machine.clone(),
            presence: read_presence(request.presence)?,
            ttl: Duration::from_millis(request.ttl_millis),
        };
        let session = self.registry.open_session(&registration).await?;
        // The worker has shown that it can do without the account that it may have from fleetd 2.0.
        // One that is being promoted still has a worker's certificate, and needs its new account.
        // etcd is closed to workers only once none has an account.
        let is_etcd_closed = self.identity().is_some_and(|it| it.has_mark(Mark::EtcdClosed));
        if !enrolment.is_control
            && !is_etcd_closed
            && let Err(error) = self.registry.close_account(&host.machine).await
        {
            tracing::warn!("machine {} may keep its etcd account: {error}", host.machine.short());
        }
        Ok(pb::Session { id: session.0, ttl_millis: request.ttl_millis })
    }

    pub(super) async fn renew_worker(
        &self,
        renewer: &Renewer,
        machine: &MachineId,
        session: pb::Session,
    ) -> Result<pb::HeartbeatResponse, ApiError> {
        let Some(OwnSession { id, registration }) = self.recall_session(machine, session).await?
        else {
            return Ok(pb::HeartbeatResponse { renewed: false });
        };
        let heartbeat = renewer.renew(&registration, id).await?;
        Ok(pb::HeartbeatResponse { renewed: heartbeat == Heartbeat::Renewed })
    }

    /// `received` is when the request arrived. The time that it took to get here makes the heartbeat
    /// seem later than it was, so the session must last longer than needed to be confirmed.
    pub(super) async fn confirm_worker_heartbeat(
        &self,
        machine: &MachineId,
        request: pb::ConfirmHeartbeatRequest,
        received: Instant,
    ) -> Result<pb::ConfirmHeartbeatResponse, ApiError> {
        let OwnSession { id, registration } =
            self.require_session(machine, request.session).await?;
        let age = Duration::from_millis(request.age_millis);
        let sent = received.checked_sub(age).unwrap_or(received);
        let confirmed = self.registry.confirm_heartbeat(&registration, id, sent).await?;
        Ok(pb::ConfirmHeartbeatResponse { confirmed })
    }

    pub(super) async fn update_worker_presence(
        &self,
        machine: &MachineId,
        request: pb::UpdatePresenceRequest,
    ) -> Result<(), ApiError> {
        let OwnSession { id, registration } =
            self.require_session(machine, request.session).await?;
        let updated = Registration { presence: read_presence(request.presence)?, ..registration };
        Ok(self.registry.store_presence(&updated, id).await?)
    }

    pub(super) async fn let_worker_leave(
        &self,
        machine: &MachineId,
        session: pb::Session,
    ) -> Result<(), ApiError> {
        if let Some(own) = self.find_session(machine, session).await? {
            self.registry.close_session(machine, own.id).await?;
        }
        Ok(())
    }
}

fn read_presence(message: Option<records::Presence>) -> Result<Presence, ApiError> {
    decode_presence(message.unwrap_or_default())
        .map_err(|cause| ApiError::InvalidArgument(format!("the presence cannot be used: {cause}")))
}
