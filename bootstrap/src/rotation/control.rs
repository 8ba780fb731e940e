//! A control host's part in a rotation.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fleet_client::Tls;
use fleet_model::{Enrolment, MachineId, Rotation, RotationProgress, RotationStep};
use fleet_pki::Identity;
use fleet_proto::workers::FetchAuthorityKeyRequest;
use fleet_proto::workers::workers_client::WorkersClient;
use fleet_registry::{Registry, Scope, now};
use tokio::sync::watch;

use crate::ask::ask_any;
use crate::member_restart::MemberRestarts;

const RETRY_PAUSE: Duration = Duration::from_millis(500);

pub(crate) struct ControlFollower<'a> {
    pub identity: &'a Identity,
    pub registry: &'a Registry,
    pub machine: &'a MachineId,
    pub certificate_lifetime: Duration,
    pub restarts: &'a MemberRestarts,
    /// Tells the API, and through it the workers, of each step that this host has taken.
    pub taken: &'a watch::Sender<Option<Rotation>>,
}

impl ControlFollower<'_> {
    pub async fn run(&self) -> Infallible {
        let mut cache = self.registry.watch_cache(Scope::Rotation);
        let mut last_obstacle = None;
        loop {
            // The heartbeat reports an etcd that cannot be reached, and the cache pauses itself.
            if cache.advance().await.is_err() {
                continue;
            }
            let Some(rotation) = cache.records().rotation().cloned() else { continue };
            let obstacle = self.follow(&rotation).await.err().map(|error| format!("{error:#}"));
            if let Some(why) = obstacle.as_ref().filter(|_| obstacle != last_obstacle) {
                tracing::info!("this host has yet to take {}: {why}", rotation.position.step);
            }
            last_obstacle.clone_from(&obstacle);

            let reached = self.taken.borrow().as_ref().map(|taken| taken.position);
            let progress = RotationProgress { reached, obstacle };
            let reported = self.registry.store_rotation_progress(self.machine, &progress).await;
            let is_done = reported.is_ok() && progress.obstacle.is_none();
            cache.set_alarm((!is_done).then(|| Instant::now() + RETRY_PAUSE));
        }
    }

    async fn follow(&self, rotation: &Rotation) -> Result<()> {
        if self.taken.borrow().as_ref().is_some_and(|taken| taken.position >= rotation.position) {
            return Ok(());
        }
        let identity = self.identity;
        let step = rotation.position.step;

        // The key comes first, so that no record makes this host trust an authority that no control
        // host has.
        if identity.key_of(&rotation.authority)?.is_none() {
            self.enrol_present_key().await?;
            identity.store_candidate(&rotation.authority, &self.fetch_key(rotation).await?)?;
        }
        identity.trust_too(rotation)?;
        identity.store_links(&rotation.links)?;
        if step >= RotationStep::Reissue {
            self.replace_keys(rotation)?;
            self.enrol_present_key().await?;
        }
        if step == RotationStep::Retire {
            identity.store_trusted(std::slice::from_ref(&rotation.authority))?;
        }
        self.restarts.restart_if_due().await?;

        identity.store_rotation(rotation)?;
        self.taken.send_replace(Some(rotation.clone()));
        tracing::info!("this host has taken {step}");
        Ok(())
    }

    async fn fetch_key(&self, rotation: &Rotation) -> Result<String> {
        let call = |channel| async move {
            let request = FetchAuthorityKeyRequest { authority: rotation.authority.clone() };
            WorkersClient::new(channel).fetch_authority_key(request).await
        };
        let answer = ask_any(&self.identity.controls()?, Tls::from(self.identity), call).await;
        Ok(answer
            .and_then(|it| it.accepted())
            .context("it cannot fetch the new authority's key")?
            .key)
    }

    /// The renewal of certificates runs in the same task. This awaits nothing, so that no renewal can
    /// certify the old key halfway through.
    fn replace_keys(&self, rotation: &Rotation) -> Result<()> {
        self.identity.sign_with(&rotation.authority)?;
        if !self.identity.is_certified_by(&rotation.authority)? {
            self.identity.replace_control_keys(self.machine, &self.enrolment("")?)?;
        }
        Ok(())
    }

    /// The other control hosts go by the enrolled key, which a rewind of etcd may have put back.
    async fn enrol_present_key(&self) -> Result<()> {
        let records = self.registry.read(&Scope::Enrolment(self.machine.clone())).await?;
        let stored = records.enrolment(self.machine)?.context("this host is not enrolled")?;
        let present = self.enrolment(&stored.hostname)?;
        if present.public_key != stored.public_key {
            self.registry.enrol(&records, self.machine, &present, None).await?;
        }
        Ok(())
    }

    /// The hostname is for the registry, and is in no certificate.
    fn enrolment(&self, hostname: &str) -> Result<Enrolment> {
        let expires = now() + self.certificate_lifetime.as_secs();
        Ok(self.identity.control_enrolment(hostname, self.identity.address()?, expires)?)
    }
}
