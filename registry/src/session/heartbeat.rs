//! A session's lease, and the heartbeats that renew it.

use std::time::{Duration, Instant};

use etcd_client::Client;
use fleet_link::{Registration, SessionId, SessionState, retry};
use tokio::sync::watch;

use crate::error::Error;
use crate::kinds::presence::PresenceRecord;
use crate::registry::Registry;

const HEARTBEATS_PER_TTL: u32 = 6;

pub(super) fn heartbeat_interval(ttl: Duration) -> Duration {
    ttl / HEARTBEATS_PER_TTL
}

/// What etcd says of a lease. Both are zero for one that has ended.
pub(crate) struct LeaseLife {
    pub granted_seconds: u64,
    pub seconds_left: u64,
}

enum Heartbeat {
    Renewed { sent: Instant },
    SessionEnded,
}

impl Registry {
    pub(super) async fn grant_lease(&self, ttl: Duration) -> Result<SessionId, Error> {
        let seconds = i64::try_from(ttl.as_secs()).unwrap_or(i64::MAX);
        let grant = |mut client: Client| async move { client.lease_grant(seconds, None).await };
        Ok(SessionId(self.etcd.call(grant).await?.id()))
    }

    pub(crate) async fn lease_life(&self, session: SessionId) -> Result<LeaseLife, Error> {
        let ask =
            |mut client: Client| async move { client.lease_time_to_live(session.0, None).await };
        let life = self.etcd.call(ask).await?;
        Ok(LeaseLife {
            granted_seconds: life.granted_ttl().try_into().unwrap_or(0),
            seconds_left: life.ttl().try_into().unwrap_or(0),
        })
    }

    /// Renews the session until etcd says that it has ended. Losing touch with etcd does not end it.
    pub(super) async fn send_heartbeats(
        &self,
        registration: &Registration,
        session: SessionId,
        state: &watch::Sender<SessionState>,
    ) {
        let impatient = self.impatient(registration.ttl);
        let half_ttl = registration.ttl / 2;
        let mut steady = Instant::now()..Instant::now() + half_ttl;
        for count in (0..HEARTBEATS_PER_TTL).cycle() {
            let mut has_failed = false;
            let warn = |error: &Error| {
                has_failed = true;
                tracing::warn!("a heartbeat failed: {error}; units keep running");
            };
            let beat = || impatient.heartbeat(registration, session, count);
            let Heartbeat::Renewed { sent } = retry::until_ok(retry::WITH_JITTER, beat, warn).await
            else {
                return;
            };
            if has_failed {
                tracing::info!("heartbeats are getting through again");
            }

            // After a break of half a TTL, other machines need as long again to get back in touch.
            if Instant::now() > steady.end {
                steady.start = Instant::now() + half_ttl;
            }
            steady.end = sent + half_ttl;
            state.send_replace(SessionState::Open {
                id: session,
                renewed: Some(sent),
                steady: Some(steady.clone()),
            });
            tokio::time::sleep_until((sent + heartbeat_interval(registration.ttl)).into()).await;
        }
    }

    /// Whether the session is certain to last a TTL from `sent`. A deposed leader of etcd may have
    /// taken that heartbeat. Only the fence must know, and it costs etcd two more requests.
    pub(super) async fn confirm_heartbeat(
        &self,
        registration: &Registration,
        session: SessionId,
        sent: Instant,
    ) -> Result<bool, Error> {
        let impatient = self.impatient(registration.ttl);
        if !impatient.has_presence(registration, session).await? {
            return Ok(false);
        }
        // After that read, the member knows etcd's true leader, which rounds down to whole seconds.
        let left = Duration::from_secs(impatient.lease_life(session).await?.seconds_left + 1);
        Ok(left + sent.elapsed() >= registration.ttl)
    }

    /// However long other requests may take, a dead member must not use up the lease.
    fn impatient(&self, ttl: Duration) -> Self {
        let limit = (heartbeat_interval(ttl) / 2).max(Duration::from_secs(1));
        Self { etcd: self.etcd.impatient(limit), ..self.clone() }
    }

    /// `count` is the heartbeat's number within its TTL.
    async fn heartbeat(
        &self,
        registration: &Registration,
        session: SessionId,
        count: u32,
    ) -> Result<Heartbeat, Error> {
        let sent = Instant::now();
        let renew = |mut client: Client| async move {
            // Opening the stream renews once, and waits for the answer.
            match client.lease_keep_alive(session.0).await {
                Ok(_) => Ok(Heartbeat::Renewed { sent }),
                Err(etcd_client::Error::LeaseKeepAliveError(_)) => Ok(Heartbeat::SessionEnded),
                Err(error) => Err(error),
            }
        };
        let heartbeat = self.etcd.call(renew).await?;
        // Some releases of etcd renew a lease that they have revoked, so once in each TTL the
        // machine's record has the last word.
        let is_check_due = count == 0 && matches!(heartbeat, Heartbeat::Renewed { .. });
        if is_check_due && !self.has_presence(registration, session).await? {
            return Ok(Heartbeat::SessionEnded);
        }
        Ok(heartbeat)
    }

    /// Whether the machine's presence exists, and belongs to this session.
    async fn has_presence(
        &self,
        registration: &Registration,
        session: SessionId,
    ) -> Result<bool, Error> {
        match self.get_raw::<PresenceRecord>(&registration.id).await {
            // The machine has been removed, though etcd may still let it renew.
            Err(error) if error.is_denial() => Ok(false),
            stored => Ok(stored?.is_some_and(|kv| kv.lease() == session.0)),
        }
    }
}
