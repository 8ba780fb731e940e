//! The one trait between an agent and its cluster.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Instant;

use fleet_model::{ContentDigest, UnitName};
use tokio::sync::watch;

use crate::{
    Delivery, EndpointListing, EndpointQuery, InputRequest, Inputs, LinkError, LockClaims,
    PinRequest, Progress, Reports, SessionId, SessionState,
};

/// One machine's connection to the cluster.
///
/// Methods that never return retry by themselves, and log the first failure of each outage. The
/// agent drops them when its session ends. The others make one attempt, with a deadline.
pub trait ClusterLink: Clone + Send + Sync + 'static {
    /// Follows whether the machine is registered.
    fn session(&self) -> watch::Receiver<SessionState>;

    /// Sends the machine's assignments whenever they change, and `None` while the cluster answers
    /// with records that cannot be used.
    ///
    /// `adopted` are the units that the agent found running, for which it asks whether the cluster
    /// knows them. `progress` is how far the agent has come, so that a rewind can be detected.
    fn watch_assignments(
        &self,
        adopted: BTreeSet<UnitName>,
        progress: watch::Receiver<Progress>,
        deliveries: &watch::Sender<Option<Delivery>>,
    ) -> impl Future<Output = Infallible> + Send;

    /// Sends the endpoints whenever they change. It sends nothing while they cannot be read.
    fn watch_endpoints(
        &self,
        query: &EndpointQuery,
        listings: &watch::Sender<Option<EndpointListing>>,
    ) -> impl Future<Output = Infallible> + Send;

    /// Keeps the stored reports equal to the latest ones. While those are `None`, the agent has
    /// nothing to say yet, and what is stored stands.
    fn publish_reports(
        &self,
        session: SessionId,
        reports: watch::Receiver<Option<Reports>>,
    ) -> impl Future<Output = Infallible> + Send;

    /// Fetches files and secrets of a unit that is assigned to the machine.
    fn fetch_inputs(
        &self,
        request: &InputRequest,
    ) -> impl Future<Output = Result<Inputs, LinkError>> + Send;

    /// The digest that the image of one of the machine's units is pinned to, if it is pinned.
    fn pin_image(
        &self,
        request: &PinRequest,
    ) -> impl Future<Output = Result<Option<ContentDigest>, LinkError>> + Send;

    /// Whether the session is certain to last one TTL from the heartbeat that was sent at `sent`.
    fn confirm_heartbeat(
        &self,
        session: SessionId,
        sent: Instant,
    ) -> impl Future<Output = Result<bool, LinkError>> + Send;

    /// Takes the lock of each of these fenced units, unless another machine holds it.
    ///
    /// A lock in `doubtful` is written again even if it is held, so that an earlier release of it
    /// that timed out can no longer take effect.
    fn claim_locks(
        &self,
        session: SessionId,
        units: &BTreeSet<UnitName>,
        doubtful: &BTreeSet<UnitName>,
    ) -> impl Future<Output = Result<LockClaims, LinkError>> + Send;

    /// Releases every lock of the session, except those in `keep`.
    ///
    /// A lock that has been written after `revision` is kept too. So a release that is held up on its
    /// way cannot take a lock that has been claimed since.
    fn release_locks(
        &self,
        session: SessionId,
        keep: &BTreeSet<UnitName>,
        revision: i64,
    ) -> impl Future<Output = Result<(), LinkError>> + Send;

    /// Waits until a lock that was denied changes, or until it is time to check them all again.
    fn await_lock_change(
        &self,
        claims: &LockClaims,
    ) -> impl Future<Output = Result<(), LinkError>> + Send;
}
