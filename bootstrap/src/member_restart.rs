//! Restarts this host's etcd member while the daemon runs, and never together with another.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use backon::Retryable;
use fleet_link::{SessionState, retry};
use fleet_pki::{Identity, Mark, etcd_url};
use fleet_registry::Registry;
use tokio::sync::{Mutex, watch};

use crate::systemctl::systemctl;

const POLL_INTERVAL: Duration = Duration::from_millis(250);
const MAX_POLLS: usize = 120;
/// With fewer than three members, a restart costs etcd its quorum for a moment. So heartbeats get this
/// long to renew the fences' permits before the next one.
const SETTLING_TIME: Duration = Duration::from_secs(2);

pub(crate) struct MemberRestarts {
    pub identity: Identity,
    pub registry: Registry,
    pub session: watch::Receiver<SessionState>,
    /// The lock in etcd is the session's, so it does not keep this daemon's own duties apart.
    pub turn: Mutex<()>,
}

impl MemberRestarts {
    /// Returns once the member runs with the latest files. After an error, call it again.
    pub async fn restart_if_due(&self) -> Result<()> {
        let _turn = self.turn.lock().await;
        if !self.identity.has_mark(Mark::EtcdRestartDue) {
            return Ok(());
        }
        let session = self.session.borrow().id().context("this host is not registered")?;
        ensure!(
            self.registry.claim_member_restart(session).await?,
            "it waits for its turn to restart etcd"
        );
        let outcome = self.restart().await;
        self.registry.release_member_restart(session).await?;
        // The mark outlasts the lock, so that a daemon which is killed here comes back to release it.
        ensure!(outcome? == self.identity.trusted()?, "the authorities have changed meanwhile");
        Ok(self.identity.clear_mark(Mark::EtcdRestartDue)?)
    }

    /// Returns the authorities that the member has started with.
    async fn restart(&self) -> Result<Vec<String>> {
        let own = etcd_url(self.identity.address()?);
        if let Some(other) = self.members_down().await.into_iter().find(|url| *url != own) {
            bail!("it does not restart etcd while the member at {other} is down");
        }

        tracing::info!("restarting this host's etcd member, so that it reads its settings again");
        let trusted = self.identity.trusted()?;
        tokio::task::spawn_blocking(|| systemctl("restart fleet-etcd.service")).await??;
        let is_back = || async {
            let is_down = self.members_down().await.contains(&own);
            ensure!(
                !is_down,
                "its etcd member has not come back; see `journalctl --unit fleet-etcd`"
            );
            Ok(())
        };
        is_back.retry(retry::every(POLL_INTERVAL).with_max_times(MAX_POLLS)).await?;
        tokio::time::sleep(SETTLING_TIME).await;

        Ok(trusted)
    }

    async fn members_down(&self) -> Vec<String> {
        let members = self.registry.etcd_health().await.into_iter();
        let down = members.filter(|(_, health)| !health.as_ref().is_ok_and(|it| it.has_leader));
        down.map(|(url, _)| url).collect()
    }
}
