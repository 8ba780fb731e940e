//! Finding out which worker is calling, and whether it is still part of the cluster.

use std::time::Duration;

use fleet_link::{Registration, SessionId};
use fleet_model::{Enrolment, MachineId, Presence};
use fleet_pki::CertifiedHost;
use fleet_proto::workers as pb;

use crate::access::Caller;
use crate::conflict::retry_on_conflict;
use crate::error::ApiError;
use crate::service::Service;

/// A session that has been found to be the caller's own.
pub(super) struct OwnSession {
    pub id: SessionId,
    pub registration: Registration,
}

/// The host whose certificate the request has come with, whether it is enrolled or not.
pub(super) fn calling_host() -> Result<CertifiedHost, ApiError> {
    Caller::current()
        .host
        .ok_or_else(|| ApiError::PermissionDenied("only a host that has joined may do this".into()))
}

impl Service {
    /// The host whose certificate the request has come with, if that is still enrolled.
    pub(super) async fn calling_worker(&self) -> Result<CertifiedHost, ApiError> {
        let host = calling_host()?;
        self.check_enrolled(&host).await?;
        Ok(host)
    }

    /// A certificate outlasts its machine's removal, so the enrolment has the last word.
    pub(super) async fn check_enrolled(&self, host: &CertifiedHost) -> Result<(), ApiError> {
        if self.directory.borrow().keys.get(&host.machine) == Some(&host.public_key) {
            return Ok(());
        }
        // The machine may have joined, or replaced its key, a moment ago.
        self.read_enrolment(host).await.map(drop)
    }

    /// Whoever has an authority's key can sign any certificate, as a control host that was removed
    /// can. So only the key that etcd has on record for a control host will do.
    pub(super) async fn check_is_control_host(&self, host: &CertifiedHost) -> Result<(), ApiError> {
        let enrolment = self.registry.enrolment_of(&host.machine).await?;
        if enrolment.is_some_and(|it| it.is_control && it.public_key == host.public_key) {
            return Ok(());
        }
        Err(ApiError::PermissionDenied("only a control host may do this".into()))
    }

    /// The host's enrolment as etcd has it now. It fails unless that has the host's key. If the key
    /// has replaced the enrolled one, it is enrolled first, which shuts the old one out.
    pub(super) async fn read_enrolment(&self, host: &CertifiedHost) -> Result<Enrolment, ApiError> {
        retry_on_conflict(|| self.try_read_enrolment(host)).await
    }

    async fn try_read_enrolment(&self, host: &CertifiedHost) -> Result<Enrolment, ApiError> {
        if let Some(stored) = self.registry.enrolment_of(&host.machine).await?
            && let Some(claimed) = host.claim(&stored)
        {
            if claimed != stored
                && !self
                    .registry
                    .replace_enrolment(&host.machine, &stored, &claimed)
                    .await?
                    .is_stored()
            {
                return Err(ApiError::WriteConflict(
                    "the machine's enrolment keeps changing".into(),
                ));
            }
            return Ok(claimed);
        }
        Err(ApiError::PermissionDenied(format!(
            "permission denied: the cluster does not know machine {} with this key. If it was removed, stop fleet here, or run `fleetd join` with a new token. If etcd was emptied, restore it",
            host.machine.short()
        )))
    }

    /// Globals are chosen by the metadata that operators can see, and not by a private claim.
    pub(super) async fn registered_presence(
        &self,
        machine: &MachineId,
    ) -> Result<Presence, ApiError> {
        let presence = self.registry.presence_of(machine).await?;
        presence.ok_or_else(|| ApiError::FailedPrecondition("the machine is not registered".into()))
    }

    /// The session, if it is the machine's own and has not ended. Sessions' numbers can be guessed,
    /// and with another's a worker could keep a dead machine alive, or release its locks.
    pub(super) async fn find_session(
        &self,
        machine: &MachineId,
        session: pb::Session,
    ) -> Result<Option<OwnSession>, ApiError> {
        let (id, ttl) = id_and_ttl(session);
        let registration = self.registry.registration_in(machine, id, ttl).await?;
        Ok(registration.map(|registration| OwnSession { id, registration }))
    }

    /// Like [`Self::find_session`], but it believes the cache if that has the session. This spares
    /// etcd a read for each heartbeat, and a session that has just ended cannot be renewed anyway.
    pub(super) async fn recall_session(
        &self,
        machine: &MachineId,
        session: pb::Session,
    ) -> Result<Option<OwnSession>, ApiError> {
        let (id, ttl) = id_and_ttl(session);
        match self.cache.known_registration(machine, id, ttl) {
            Some(registration) => Ok(Some(OwnSession { id, registration })),
            None => self.find_session(machine, session).await,
        }
    }

    /// Like [`Self::find_session`], for a call that makes no sense without one.
    pub(super) async fn require_session(
        &self,
        machine: &MachineId,
        session: Option<pb::Session>,
    ) -> Result<OwnSession, ApiError> {
        let found = self.find_session(machine, session.unwrap_or_default()).await?;
        found.ok_or_else(|| ApiError::FailedPrecondition("the machine's session has ended".into()))
    }
}

fn id_and_ttl(session: pb::Session) -> (SessionId, Duration) {
    (SessionId(session.id), Duration::from_millis(session.ttl_millis))
}
