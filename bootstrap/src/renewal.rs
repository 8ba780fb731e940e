//! What a running daemon does for its host's part in the cluster: it renews its certificates, takes
//! part in rotations, and keeps its list of control hosts up to date.
//!
//! All of that is one task, so that no two of these change the host's files at once.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::Result;
use backon::Retryable;
use fleet_client::{ControlHosts, Pem};
use fleet_link::{Registration, SessionState};
use fleet_model::{Enrolment, MachineId, Rotation};
use fleet_pki::{Identity, Validity, etcd_url};
use fleet_proto::v1::EnrolRequest;
use fleet_registry::{Records, Registry, Scope, now};
use tokio::sync::watch;
use tokio::time::sleep;

use crate::ask::enrol;
use crate::controls::in_preferred_order;
use crate::member_restart::MemberRestarts;
use crate::off_etcd::close_etcd;
use crate::rotation::{ControlFollower, WorkerFollower, keep_advancing};

/// The clock may be set meanwhile, so no sleep is longer than this.
const LONGEST_SLEEP: Duration = Duration::from_secs(60 * 60);
/// Even a certificate that is due as soon as it is signed is renewed no more often than this.
const SHORTEST_SLEEP: Duration = Duration::from_secs(1);
const LONGEST_RETRY_PAUSE_SECONDS: u64 = 60;

/// The daemon's task that renews this host's certificates and follows the control hosts.
pub struct Renewal {
    /// The folder with this host's certificates and its list of control hosts.
    pub identity: Identity,
    /// The daemon's client of etcd, whose endpoints this task updates.
    pub registry: Registry,
    /// This host's machine ID.
    pub machine: MachineId,
    /// This host's registration, which has the present hostname.
    pub member: watch::Receiver<Registration>,
    /// How long the certificates last that a control host signs for itself.
    pub certificate_lifetime: Duration,
    pub session: watch::Receiver<SessionState>,
    /// The link's connection, if this is a worker that is off etcd.
    pub control_hosts: Option<ControlHosts>,
    /// The rotation whose step this host has last taken.
    pub rotation: watch::Sender<Option<Rotation>>,
}

impl Renewal {
    /// Runs for as long as the daemon does. Failures are logged, and tried again.
    pub async fn run(self) -> Infallible {
        tokio::select! {
            never = self.keep_certified() => never,
            never = self.follow_cluster() => never,
        }
    }

    async fn follow_cluster(&self) -> Infallible {
        let Self { identity, registry, machine, rotation: taken, .. } = self;
        // Such a worker hears of the control hosts together with its assignments.
        if let Some(hosts) = &self.control_hosts {
            return WorkerFollower { identity, hosts, machine, taken }.run().await;
        }
        if !identity.is_control() {
            return self.follow_controls().await;
        }

        let restarts = &MemberRestarts {
            identity: identity.clone(),
            registry: registry.clone(),
            session: self.session.clone(),
            turn: Default::default(),
        };
        let certificate_lifetime = self.certificate_lifetime;
        let follower =
            ControlFollower { identity, registry, machine, certificate_lifetime, restarts, taken };
        tokio::select! {
            never = self.follow_controls() => never,
            never = follower.run() => never,
            never = keep_advancing(identity, registry) => never,
            never = close_etcd(restarts) => never,
        }
    }

    async fn keep_certified(&self) -> Infallible {
        let warn = |error: &anyhow::Error| {
            tracing::warn!("cannot renew this host's certificate: {error:#}");
        };
        loop {
            let attempt = || self.renew_if_due();
            let renewal = attempt.retry(retry_pauses()).notify(|error, _pause| warn(error));
            if let Err(error) = renewal.await {
                warn(&error);
            }
            sleep(self.time_until_renewal().clamp(SHORTEST_SLEEP, LONGEST_SLEEP)).await;
        }
    }

    /// A certificate that cannot be read is due at once.
    fn time_until_renewal(&self) -> Duration {
        let due = Validity::of(&self.identity.certificate_file()).map_or(0, Validity::renewal);
        Duration::from_secs(due.saturating_sub(now()))
    }

    /// Each attempt reads the certificate again, because `fleetd join` may have replaced it.
    async fn renew_if_due(&self) -> Result<()> {
        if !self.time_until_renewal().is_zero() {
            return Ok(());
        }
        if self.identity.is_control() {
            self.renew_as_control().await?;
        } else {
            self.renew_as_worker().await?;
        }
        tracing::info!("renewed this host's certificate");
        Ok(())
    }

    /// A control host signs its own certificates, so it can renew them while etcd is down.
    async fn renew_as_control(&self) -> Result<()> {
        let expires = now() + self.certificate_lifetime.as_secs();
        let hostname = self.member.borrow().presence.hostname.clone();
        let address = self.identity.address()?;
        let enrolment =
            self.identity.certify_control(&self.machine, &hostname, address, expires)?;
        if let Err(error) = self.store_enrolment(&enrolment).await {
            tracing::warn!("the registry will show the old certificate's date: {error}");
        }
        Ok(())
    }

    async fn store_enrolment(&self, enrolment: &Enrolment) -> Result<()> {
        let records = self.registry.read(&Scope::Enrolment(self.machine.clone())).await?;
        self.registry.enrol(&records, &self.machine, enrolment, None).await?;
        Ok(())
    }

    /// A worker needs no token. Its request is signed with the key that it joined with.
    async fn renew_as_worker(&self) -> Result<()> {
        let request = EnrolRequest {
            machine: self.machine.to_string(),
            signing_request: self.identity.signing_request()?,
            certificate: self.identity.certificate()?.unwrap_or_default(),
            ..EnrolRequest::default()
        };
        let authority = Pem::File(self.identity.authority_file());
        let response = enrol(&self.identity.controls()?, authority, &request).await?.accepted()?;
        Ok(self.identity.store_certificate(&response.certificate)?)
    }

    async fn follow_controls(&self) -> Infallible {
        let mut watch = self.registry.watch_cache(Scope::Controls);
        loop {
            // The heartbeat reports an etcd that cannot be reached, so that is not logged here.
            if watch.advance().await.is_ok()
                && let Err(error) = self.update_controls(watch.records()).await
            {
                tracing::warn!("cannot keep up with the control hosts: {error:#}");
            }
        }
    }

    async fn update_controls(&self, records: &Records) -> Result<()> {
        let own_address =
            if self.identity.is_control() { Some(self.identity.address()?) } else { None };
        // A control host that is missing from the list adds itself, which brings us here again.
        let is_listed = records.controls().any(|(id, _)| *id == self.machine);
        if own_address.is_some() && !is_listed && self.has_voting_member().await? {
            self.registry.announce_control(&self.machine, own_address).await?;
            return Ok(());
        }

        let listed: BTreeSet<_> = records.controls().map(|(_, address)| address).collect();
        if listed.is_empty() {
            return Ok(());
        }
        let known: BTreeSet<IpAddr> = self.identity.controls()?.into_iter().collect();
        if listed != known {
            let controls = in_preferred_order(listed, own_address);
            self.registry.set_endpoints(controls.iter().copied().map(etcd_url).collect());
            self.identity.store_controls(&controls)?;
            tracing::info!("the control hosts are now {controls:?}");
        }
        Ok(())
    }

    async fn has_voting_member(&self) -> Result<bool> {
        let members = self.registry.etcd_members().await?;
        Ok(members.iter().any(|member| member.name == self.machine.as_str() && !member.is_learner))
    }
}

/// The pauses between failed renewals: 1 s, 2 s, 3 s and so on up to the longest, without end.
fn retry_pauses() -> impl backon::Backoff {
    let growing = 1..LONGEST_RETRY_PAUSE_SECONDS;
    growing.chain(std::iter::repeat(LONGEST_RETRY_PAUSE_SECONDS)).map(Duration::from_secs)
}
