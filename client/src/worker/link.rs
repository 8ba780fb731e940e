//! The link's traits, each method as one call to a control host.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use fleet_link::{
    ClusterLink, Delivery, EndpointListing, EndpointQuery, Heartbeat, HeartbeatKind, InputRequest,
    Inputs, LinkError, LockClaims, PinRequest, Progress, Registration, ReportChanges, ReportStore,
    Reports, SessionId, SessionState, SessionStore, StoredReports, keep_published, retry,
};
use fleet_model::{ContentDigest, UnitName};
use fleet_proto::codec::encode_presence;
use fleet_proto::{format_set, parse_optional, parse_set, reports, workers as pb};
use tokio::sync::watch;

use super::assignments::Follower;
use super::endpoints::watch_endpoints;
use super::error::WorkerError;
use super::hosts::{ControlHosts, DEFAULT_PATIENCE, Stub};

const MOST_INTERVALS_PER_RESYNC: u32 = 10;

/// The agent's link on a worker.
#[derive(Clone)]
pub struct WorkerLink {
    pub hosts: ControlHosts,
    /// How long the machine's session outlasts a heartbeat.
    pub ttl: Duration,
    pub resync_interval: Duration,
    /// The state that [`fleet_link::stay_registered`] keeps.
    pub session: watch::Receiver<SessionState>,
}

fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

impl WorkerLink {
    fn message_of(&self, session: SessionId) -> pb::Session {
        pb::Session { id: session.0, ttl_millis: millis(self.ttl) }
    }

    fn urgent_patience(&self) -> Duration {
        self.hosts.patience_for_session(self.ttl)
    }
}

impl SessionStore for WorkerLink {
    async fn register(&self, registration: &Registration) -> Result<SessionId, LinkError> {
        let request = &pb::RegisterRequest {
            presence: Some(encode_presence(&registration.presence)),
            ttl_millis: millis(self.ttl),
        };
        let call = |mut stub: Stub| async move { stub.register(request.clone()).await };
        // After an outage, thousands of workers wait for their turn to register. None has a session
        // to save by asking the other hosts too, which would only make the queues longer.
        if self.hosts.has_session_ended() {
            match self.hosts.call_current(call).await {
                Ok(session) => return Ok(SessionId(session.id)),
                Err(error) => tracing::debug!("every control host will be asked, as {error}"),
            }
        }
        Ok(SessionId(self.hosts.call_any(self.urgent_patience(), call).await?.id))
    }

    /// The control host verifies every heartbeat, whatever its kind.
    async fn heartbeat(
        &self,
        _: &Registration,
        session: SessionId,
        _: HeartbeatKind,
    ) -> Result<Heartbeat, LinkError> {
        match self.hosts.heartbeat(self.message_of(session)).await {
            Err(error) if error.is_denial() => Ok(Heartbeat::SessionEnded),
            outcome => Ok(outcome?),
        }
    }

    async fn update_presence(
        &self,
        registration: &Registration,
        session: SessionId,
    ) -> Result<(), LinkError> {
        let request = pb::UpdatePresenceRequest {
            session: Some(self.message_of(session)),
            presence: Some(encode_presence(&registration.presence)),
        };
        let call = |mut stub: Stub| async move { stub.update_presence(request).await };
        self.hosts.call_current(call).await?;
        Ok(())
    }

    async fn leave(&self, _: &Registration, session: SessionId) -> Result<(), LinkError> {
        let request = self.message_of(session);
        let call = |mut stub: Stub| async move { stub.leave(request).await };
        self.hosts.call_any(DEFAULT_PATIENCE, call).await?;
        Ok(())
    }

    /// Only control hosts read the registry, so its format is no concern of a worker's.
    fn is_fatal(&self, _: &LinkError) -> bool {
        false
    }
}

impl ReportStore for WorkerLink {
    async fn read_reports(&self, session: SessionId) -> Result<StoredReports, LinkError> {
        let request = self.message_of(session);
        let call = |mut stub: Stub| async move { stub.read_reports(request).await };
        let response = self.hosts.call_current(call).await?;
        let mut stored = StoredReports { revision: response.revision, ..StoredReports::default() };
        for report in response.reports {
            // A later release has left whatever this one cannot read. A value is written again.
            if let Ok(subject) = reports::decode_subject(&report) {
                stored.reports.insert(subject, reports::decode_value(report).ok().flatten());
            }
        }
        Ok(stored)
    }

    async fn write_reports(
        &self,
        session: SessionId,
        changes: &ReportChanges,
        revision: i64,
    ) -> Result<Option<i64>, LinkError> {
        let reports = changes.iter().map(|(subject, it)| reports::encode(subject, it.as_ref()));
        let request = pb::WriteReportsRequest {
            session: Some(self.message_of(session)),
            reports: reports.collect(),
            revision,
        };
        let call = |mut stub: Stub| async move { stub.write_reports(request).await };
        Ok(self.hosts.call_current(call).await?.revision)
    }

    /// It is a failed write, landing late, that changes reports unnoticed. While there is none, the
    /// resyncs of thousands of workers would be most of what etcd has to do.
    fn next_resync(&self, quiet_resyncs: u32) -> tokio::time::Instant {
        let intervals = quiet_resyncs.saturating_mul(4).clamp(1, MOST_INTERVALS_PER_RESYNC);
        retry::next_resync(self.resync_interval * intervals)
    }
}

impl ClusterLink for WorkerLink {
    fn session(&self) -> watch::Receiver<SessionState> {
        self.session.clone()
    }

    async fn watch_assignments(
        &self,
        adopted: BTreeSet<UnitName>,
        progress: watch::Receiver<Progress>,
        deliveries: &watch::Sender<Option<Delivery>>,
    ) -> Infallible {
        let follower = Follower {
            hosts: &self.hosts,
            session: self.session.clone(),
            adopted,
            progress,
            deliveries,
            receiver: Default::default(),
            has_warned: false,
            source: None,
        };
        follower.run().await
    }

    async fn watch_endpoints(
        &self,
        query: &EndpointQuery,
        listings: &watch::Sender<Option<EndpointListing>>,
    ) -> Infallible {
        watch_endpoints(&self.hosts, query, listings).await
    }

    async fn publish_reports(
        &self,
        session: SessionId,
        reports: watch::Receiver<Option<Reports>>,
    ) -> Infallible {
        keep_published(self, session, reports).await
    }

    async fn fetch_inputs(&self, request: &InputRequest) -> Result<Inputs, LinkError> {
        let request = pb::FetchInputsRequest::from(request);
        let call = |mut stub: Stub| async move { stub.fetch_inputs(request).await };
        Ok(self.hosts.call_current(call).await?.try_into().map_err(WorkerError::from)?)
    }

    async fn pin_image(&self, request: &PinRequest) -> Result<Option<ContentDigest>, LinkError> {
        let request = pb::PinImageRequest::from(request);
        let call = |mut stub: Stub| async move { stub.pin_image(request).await };
        let response = self.hosts.call_current(call).await?;
        Ok(parse_optional(&response.digest).map_err(WorkerError::from)?)
    }

    async fn confirm_heartbeat(
        &self,
        session: SessionId,
        sent: Instant,
    ) -> Result<bool, LinkError> {
        let session = Some(self.message_of(session));
        let call = |mut stub: Stub| async move {
            let age_millis = millis(sent.elapsed());
            stub.confirm_heartbeat(pb::ConfirmHeartbeatRequest { session, age_millis }).await
        };
        Ok(self.hosts.call_any(self.urgent_patience(), call).await?.confirmed)
    }

    async fn claim_locks(
        &self,
        session: SessionId,
        units: &BTreeSet<UnitName>,
        doubtful: &BTreeSet<UnitName>,
    ) -> Result<LockClaims, LinkError> {
        self.hosts.note_locks(units);
        let request = pb::ClaimLocksRequest {
            session: Some(self.message_of(session)),
            units: format_set(units),
            doubtful: format_set(doubtful),
        };
        let call = |mut stub: Stub| async move { stub.claim_locks(request).await };
        let response = self.hosts.call_current(call).await?;
        let denied = units.iter().filter_map(|unit| {
            let holder = response.denied.get(unit.as_str())?;
            Some((unit.clone(), holder.parse().ok()))
        });
        Ok(LockClaims {
            held: parse_set(&response.held).map_err(WorkerError::from)?,
            denied: denied.collect(),
            revision: response.revision,
        })
    }

    async fn release_locks(
        &self,
        session: SessionId,
        keep: &BTreeSet<UnitName>,
        revision: i64,
    ) -> Result<(), LinkError> {
        let session = Some(self.message_of(session));
        let request = pb::ReleaseLocksRequest { session, keep: format_set(keep), revision };
        let call = |mut stub: Stub| async move { stub.release_locks(request).await };
        self.hosts.call_current(call).await?;
        Ok(())
    }

    async fn await_lock_change(&self, claims: &LockClaims) -> Result<(), LinkError> {
        if claims.denied.is_empty() {
            tokio::time::sleep(self.resync_interval).await;
            return Ok(());
        }
        let request = pb::AwaitLockChangeRequest {
            units: claims.denied.keys().map(UnitName::to_string).collect(),
            revision: claims.revision,
        };
        let call = |mut stub: Stub| async move { stub.await_lock_change(request).await };
        self.hosts.call_current(call).await?;
        Ok(())
    }
}
