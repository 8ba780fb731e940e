//! The agent's link for a machine that talks to etcd itself. Its session is an etcd lease.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Instant;

use fleet_client::SecretKeys;
use fleet_link::{
    ClusterLink, Delivery, EndpointListing, EndpointQuery, Heartbeat, HeartbeatKind, InputRequest,
    Inputs, LinkError, LockClaims, PinRequest, Progress, Registration, ReportChanges, ReportStore,
    Reports, SessionId, SessionState, SessionStore, StoredReports, keep_published,
};
use fleet_model::{ContentDigest, UnitName};
use tokio::sync::watch;

use super::endpoints::EndpointWatch;
use crate::cache::watch_cache::WatchSource;
use crate::error::Error;
use crate::registry::Registry;

/// It uses the daemon's own connection to etcd.
#[derive(Clone)]
pub struct RegistryLink {
    pub registry: Registry,
    pub registration: Registration,
    /// The state that [`fleet_link::stay_registered`] keeps.
    pub session: watch::Receiver<SessionState>,
    pub secret_keys: SecretKeys,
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

    async fn watch_endpoints(
        &self,
        query: &EndpointQuery,
        listings: &watch::Sender<Option<EndpointListing>>,
    ) -> Infallible {
        let source = WatchSource::own(self.registry.clone());
        EndpointWatch::new(&source, query.clone()).keep_sending(listings).await
    }

    async fn publish_reports(
        &self,
        session: SessionId,
        reports: watch::Receiver<Option<Reports>>,
    ) -> Infallible {
        keep_published(self, session, reports).await
    }

    async fn fetch_inputs(&self, request: &InputRequest) -> Result<Inputs, LinkError> {
        Ok(self.registry.fetch_inputs(request, &self.secret_keys).await?)
    }

    async fn pin_image(&self, request: &PinRequest) -> Result<Option<ContentDigest>, LinkError> {
        Ok(self.registry.pin_image(request).await?)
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
        revision: i64,
    ) -> Result<(), LinkError> {
        Ok(self.registry.release_locks(session, keep, revision).await?)
    }

    async fn await_lock_change(&self, claims: &LockClaims) -> Result<(), LinkError> {
        Ok(self.registry.await_lock_change(claims).await?)
    }
}

impl ReportStore for RegistryLink {
    async fn read_reports(&self, session: SessionId) -> Result<StoredReports, LinkError> {
        Ok(self.registry.reports_of(&self.registration.id, session).await?)
    }

    async fn write_reports(
        &self,
        session: SessionId,
        changes: &ReportChanges,
        revision: i64,
    ) -> Result<Option<i64>, LinkError> {
        Ok(self.registry.store_reports(&self.registration.id, session, changes, revision).await?)
    }

    fn next_resync(&self, _: u32) -> tokio::time::Instant {
        self.registry.next_resync()
    }
}

impl SessionStore for RegistryLink {
    async fn register(&self, registration: &Registration) -> Result<SessionId, LinkError> {
        Ok(self.registry.open_session(registration).await?)
    }

    async fn heartbeat(
        &self,
        registration: &Registration,
        session: SessionId,
        kind: HeartbeatKind,
    ) -> Result<Heartbeat, LinkError> {
        Ok(self.registry.renew_session(registration, session, kind).await?)
    }

    async fn update_presence(
        &self,
        registration: &Registration,
        session: SessionId,
    ) -> Result<(), LinkError> {
        Ok(self.registry.store_presence(registration, session).await?)
    }

    async fn leave(
        &self,
        registration: &Registration,
        session: SessionId,
    ) -> Result<(), LinkError> {
        Ok(self.registry.close_session(&registration.id, session).await?)
    }

    fn is_fatal(&self, error: &LinkError) -> bool {
        matches!(error.cause(), Some(Error::NewerFormat { .. }))
    }
}
