//! A session's lease, and the heartbeats that renew it.

use std::time::{Duration, Instant};

use etcd_client::Client;
use fleet_link::{Heartbeat, HeartbeatKind, Registration, SessionId, heartbeat_timeout};
use fleet_model::MachineId;

use crate::error::Error;
use crate::kinds::presence::PresenceRecord;
use crate::registry::Registry;
use crate::schema::kind::Kind;

/// What etcd says of a lease. Both are zero for one that has ended.
pub(crate) struct LeaseLife {
    pub granted_seconds: u64,
    pub seconds_left: u64,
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

    /// Whether the session is certain to last a TTL from `sent`. A deposed leader of etcd may have
    /// taken that heartbeat. Only the fence must know, and it costs etcd two more requests.
    pub async fn confirm_heartbeat(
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

    fn impatient(&self, ttl: Duration) -> Self {
        Self { etcd: self.etcd.impatient(heartbeat_timeout(ttl)), ..self.clone() }
    }

    pub async fn renew_session(
        &self,
        registration: &Registration,
        session: SessionId,
        kind: HeartbeatKind,
    ) -> Result<Heartbeat, Error> {
        let impatient = self.impatient(registration.ttl);
        let renew = |mut client: Client| async move {
            // Opening the stream renews once, and waits for the answer.
            match client.lease_keep_alive(session.0).await {
                Ok(_) => Ok(Heartbeat::Renewed),
                Err(etcd_client::Error::LeaseKeepAliveError(_)) => Ok(Heartbeat::SessionEnded),
                Err(error) => Err(error),
            }
        };
        let heartbeat = impatient.etcd.call(renew).await?;
        let must_verify = kind == HeartbeatKind::RenewAndVerify && heartbeat == Heartbeat::Renewed;
        if must_verify && !impatient.has_presence(registration, session).await? {
            return Ok(Heartbeat::SessionEnded);
        }
        Ok(heartbeat)
    }

    /// The machine's registration, if that belongs to this session. A control host asks this before
    /// it acts for a worker, which might name the session of another machine.
    pub async fn registration_in(
        &self,
        machine: &MachineId,
        session: SessionId,
        ttl: Duration,
    ) -> Result<Option<Registration>, Error> {
        let stored = self.impatient(ttl).get_raw::<PresenceRecord>(machine).await?;
        let stored = stored.filter(|kv| kv.lease() == session.0);
        // A damaged record counts as none, so the worker registers again and replaces it.
        let presence = stored.and_then(|kv| PresenceRecord::decode(machine, kv.value()).ok());
        Ok(presence.map(|presence| Registration { id: machine.clone(), presence, ttl }))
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
