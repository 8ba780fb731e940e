//! What a running daemon does for its host's part in the cluster: it renews its certificates, and
//! follows the comings and goings of control hosts.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Result, anyhow};
use fleet_client::Pem;
use fleet_link::Registration;
use fleet_model::{Enrolment, MachineId};
use fleet_pki::{Identity, Validity, etcd_url};
use fleet_proto::v1::EnrolRequest;
use fleet_registry::{Records, Registry, Scope, now};
use tokio::sync::watch;
use tokio::time::sleep;

use crate::enrol::enrol;

/// The clock may be set meanwhile, so no sleep is longer.
const LOOK_EVERY: u64 = 60 * 60;
const LONGEST_RETRY_PAUSE: u64 = 60;

/// A control host uses its own member. Workers are spread over them all.
pub(crate) fn in_order(controls: impl IntoIterator<Item = IpAddr>, own: IpAddr) -> Vec<IpAddr> {
    let mut controls = Vec::from_iter(BTreeSet::from_iter(controls));
    fastrand::shuffle(&mut controls);
    controls.sort_by_key(|address| *address != own);
    controls
}

pub struct Upkeep {
    pub identity: Identity,
    pub registry: Registry,
    pub machine: MachineId,
    /// Has the present hostname.
    pub member: watch::Receiver<Registration>,
    pub certificate_lifetime: Duration,
}

impl Upkeep {
    pub async fn run(self) -> Infallible {
        tokio::select! {
            never = self.keep_certified() => never,
            never = self.follow_controls() => never,
        }
    }

    async fn keep_certified(&self) -> Infallible {
        let mut failures = 0;
        loop {
            let due = Validity::of(&self.identity.certificate_file()).map_or(0, Validity::renewal);
            if let Some(left @ 1..) = due.checked_sub(now()) {
                sleep(Duration::from_secs(left.min(LOOK_EVERY))).await;
                continue;
            }
            match self.renew().await {
                Ok(()) => {
                    tracing::info!("renewed this host's certificate");
                    failures = 0;
                }
                Err(error) => {
                    tracing::warn!("cannot renew this host's certificate: {error:#}");
                    failures += 1;
                }
            }
            sleep(Duration::from_secs(failures.clamp(1, LONGEST_RETRY_PAUSE))).await;
        }
    }

    async fn renew(&self) -> Result<()> {
        let Self { identity, machine, .. } = self;
        if identity.is_control() {
            let expires = now() + self.certificate_lifetime.as_secs();
            let hostname = self.member.borrow().presence.hostname.clone();
            let enrolment =
                identity.certify_control(machine, &hostname, identity.address()?, expires)?;
            if let Err(error) = self.note(&enrolment).await {
                tracing::warn!("the registry will show the old certificate's date: {error}");
            }
            return Ok(());
        }
        let request = EnrolRequest {
            machine: machine.to_string(),
            signing_request: identity.signing_request()?,
            ..EnrolRequest::default()
        };
        let answer =
            enrol(&identity.controls()?, Pem::File(identity.authority_file()), &request).await?;
        Ok(identity.store_certificate(&answer.map_err(|why| anyhow!(why))?.certificate)?)
    }

    async fn note(&self, enrolment: &Enrolment) -> Result<()> {
        let records = self.registry.read(&Scope::Enrolment(self.machine.clone())).await?;
        Ok(self.registry.enrol(&records, &self.machine, enrolment).await?)
    }

    async fn follow_controls(&self) -> Infallible {
        let mut mirror = self.registry.watch_cache(Scope::Controls);
        loop {
            // The heartbeat reports an etcd that cannot be reached.
            if mirror.advance().await.is_ok()
                && let Err(error) = self.take_in(mirror.records()).await
            {
                tracing::warn!("cannot keep up with the control hosts: {error:#}");
            }
        }
    }

    async fn take_in(&self, records: &Records) -> Result<()> {
        let own = self.identity.is_control().then(|| self.identity.address()).transpose()?;
        if own.is_some() && records.controls().all(|(id, _)| *id != self.machine) {
            let members = self.registry.etcd_members().await?;
            if members
                .iter()
                .any(|member| member.name == self.machine.as_str() && !member.is_learner)
            {
                return Ok(self.registry.announce_control(&self.machine, own).await?);
            }
        }
        let controls: BTreeSet<_> = records.controls().map(|(_, address)| address).collect();
        if !controls.is_empty() && controls != BTreeSet::from_iter(self.identity.controls()?) {
            let controls = in_order(controls, own.unwrap_or([0; 4].into()));
            self.registry.set_endpoints(controls.iter().copied().map(etcd_url).collect());
            self.identity.store_controls(&controls)?;
            tracing::info!("the control hosts are now {controls:?}");
        }
        Ok(())
    }
}
