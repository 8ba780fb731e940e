//! The agent's link for a machine that talks to etcd itself. Its session is an etcd lease.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Instant;

use fleet_link::{
    ClusterLink, Delivery, LinkError, LockClaims, Progress, Registration, Reports, SessionId,
    SessionState,
};
use fleet_model::UnitName;
use tokio::sync::watch;

use crate::registry::Registry;

/// It uses the daemon's own connection to etcd.
#[derive(Clone)]
pub struct RegistryLink {
    pub registry: Registry,
    pub registration: Registration,
    /// The state that [`Registry::stay_registered`] keeps.
    pub session: watch::Receiver<SessionState>,
}

impl ClusterLink for RegistryLink {
    fn session(&self) -> watch::Receiver<SessionState> {
        self.session.clone()
    }

    async fn watch_assignments(
        &self,
        adopted: BTreeSet<UnitName>,
        progress: watch::Receiver<Progress>,
        deliveries: &watch::Sender<Option<Delivery>>,
    ) -> Infallible {
        let machine = &self.registration.id;
        self.registry.watch_assignments(machine, adopted, progress, deliveries).await
    }

    async fn publish_reports(
        &self,
        session: SessionId,
        reports: watch::Receiver<Option<Reports>>,
    ) -> Infallible {
        self.registry.publish_reports(&self.registration.id, session, reports).await
    }

    async fn confirm_heartbeat(
        &self,
        session: SessionId,
        sent: Instant,
    ) -> Result<bool, LinkError> {
        Ok(self.registry.confirm_heartbeat(&self.registration, session, sent).await?)
    }

    async fn claim_locks(
        &self,
        session: SessionId,
        units: &BTreeSet<UnitName>,
        doubtful: &BTreeSet<UnitName>,
    ) -> Result<LockClaims, LinkError> {
        Ok(self.registry.claim_locks(&self.registration, session, units, doubtful).await?)
    }

    async fn release_locks(
        &self,
        session: SessionId,
        keep: &BTreeSet<UnitName>,
    ) -> Result<(), LinkError> {
        Ok(self.registry.release_locks(session, keep).await?)
    }

    async fn await_lock_change(&self, claims: &LockClaims) -> Result<(), LinkError> {
        Ok(self.registry.await_lock_change(claims).await?)
    }
}
