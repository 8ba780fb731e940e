//! A worker's part in a rotation, even in one that it has missed.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, Result};
use fleet_client::{ControlHosts, Pem};
use fleet_link::retry;
use fleet_model::{MachineId, Rotation, RotationPosition, RotationProgress, RotationStep};
use fleet_pki::Identity;
use fleet_proto::v1::EnrolRequest;
use fleet_proto::v1::enrol_request::Replacement;
use tokio::sync::watch;

use crate::ask::{enrol, present_authority};

/// About how often a worker that no control host lets in asks whether it has missed a rotation.
const CATCH_UP_INTERVAL: Duration = Duration::from_secs(4);

pub(crate) struct WorkerFollower<'a> {
    pub identity: &'a Identity,
    pub hosts: &'a ControlHosts,
    pub machine: &'a MachineId,
    /// Tells the API of each step that this host has taken.
    pub taken: &'a watch::Sender<Option<Rotation>>,
}

impl WorkerFollower<'_> {
    pub async fn run(&self) -> Infallible {
        tokio::select! {
            never = self.follow_news() => never,
            never = self.ask_while_shut_out() => never,
        }
    }

    async fn follow_news(&self) -> Infallible {
        let mut news = self.hosts.rotation();
        let mut has_warned = false;
        loop {
            let told = news.borrow_and_update().clone();
            if let Some(rotation) = told
                && let Err(error) = self.follow_and_report(&rotation).await
            {
                if !std::mem::replace(&mut has_warned, true) {
                    tracing::warn!(
                        "this host has yet to take {}: {error:#}",
                        rotation.position.step
                    );
                }
                retry::pause().await;
                continue;
            }
            has_warned = false;
            if news.changed().await.is_err() {
                return std::future::pending().await;
            }
        }
    }

    /// A worker that was away has a certificate that nobody trusts, and so cannot open its stream.
    async fn ask_while_shut_out(&self) -> Infallible {
        loop {
            tokio::time::sleep_until(retry::next_resync(CATCH_UP_INTERVAL)).await;
            if !self.hosts.is_connected()
                && let Err(error) = self.ask_for_news().await
            {
                // The heartbeat reports control hosts that cannot be reached.
                tracing::debug!("cannot ask whether the authority has been replaced: {error:#}");
            }
        }
    }

    async fn ask_for_news(&self) -> Result<()> {
        let answer = present_authority(&self.identity.controls()?, self.trusted()).await?;
        if let Some(rotation) = answer.rotation {
            self.hosts.learn_rotation(rotation.try_into()?);
        }
        Ok(())
    }

    async fn follow_and_report(&self, rotation: &Rotation) -> Result<()> {
        let outcome = self.follow(rotation).await;
        let progress = RotationProgress {
            reached: self.position(),
            obstacle: outcome.as_ref().err().map(|error| format!("{error:#}")),
        };
        let reported = self.hosts.report_rotation(&progress).await;
        outcome.and(reported.context("it cannot report that it has"))
    }

    async fn follow(&self, rotation: &Rotation) -> Result<()> {
        if self.position() >= Some(rotation.position) {
            return Ok(());
        }
        let identity = self.identity;
        let step = rotation.position.step;

        identity.trust_too(rotation)?;
        // The certificate does not tell whether the key is new, because a renewal may have brought
        // the old key one from the new authority. So this goes by the steps that have been taken.
        let reissue = RotationPosition { step: RotationStep::Reissue, ..rotation.position };
        let has_new_key = self.position().is_some_and(|taken| taken >= reissue);
        let is_key_due = rotation.position >= reissue && !has_new_key;

        // A host that has missed a whole rotation has a certificate that nobody trusts any more.
        let trusted_by_others = [rotation.signer(), &rotation.authority].concat();
        let is_shut_out = !identity.is_certified_by(&trusted_by_others)?;
        if is_key_due || is_shut_out {
            self.replace_key(rotation.signer()).await.context("it cannot get a new certificate")?;
            self.hosts.reconnect();
        }
        if step == RotationStep::Retire && identity.trusted()?.len() > 1 {
            identity.store_trusted(std::slice::from_ref(&rotation.authority))?;
            self.hosts.reconnect();
        }

        identity.store_rotation(rotation)?;
        self.taken.send_replace(Some(rotation.clone()));
        tracing::info!("this host has taken {step}");
        Ok(())
    }

    async fn replace_key(&self, authority: &str) -> Result<()> {
        let requests = self.identity.request_replacement()?;
        let request = EnrolRequest {
            machine: self.machine.to_string(),
            signing_request: requests.present,
            certificate: self.identity.certificate()?.unwrap_or_default(),
            replacement: Some(Replacement {
                signing_request: requests.replacement,
                authority: authority.into(),
            }),
            ..EnrolRequest::default()
        };
        let response =
            enrol(&self.identity.controls()?, self.trusted(), &request).await?.accepted()?;
        Ok(self.identity.replace_key(&response.certificate)?)
    }

    fn position(&self) -> Option<RotationPosition> {
        self.taken.borrow().as_ref().map(|taken| taken.position)
    }

    fn trusted(&self) -> Pem {
        Pem::File(self.identity.authority_file())
    }
}
