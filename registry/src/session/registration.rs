//! Opening a machine's session, and keeping its presence current.

use etcd_client::{Client, KeyValue};
use fleet_link::{Registration, SessionId};
use fleet_model::{Liveness, MachineId, Presence};

use crate::error::Error;
use crate::kinds::leader::LeaderRecord;
use crate::kinds::presence::PresenceRecord;
use crate::kinds::roster::RosterRecord;
use crate::registry::Registry;
use crate::schema::ids::Singleton;
use crate::schema::kind::Kind;

impl Registry {
    /// Withdraws the machine, its reports and its leadership at once.
    pub async fn close_session(
        &self,
        machine: &MachineId,
        session: SessionId,
    ) -> Result<(), Error> {
        // With no roster entry, the leader does not wait for the machine to return.
        let mut txn = self.transaction();
        txn.if_in_session(&PresenceRecord::key(machine), session)
            .delete(&RosterRecord::key(machine));
        self.commit(txn).await?;
        let revoke = |mut client: Client| async move { client.lease_revoke(session.0).await };
        self.etcd.call(revoke).await.map(drop)
    }

    pub async fn is_registered(&self, machine: &MachineId) -> Result<bool, Error> {
        Ok(self.get_raw::<PresenceRecord>(machine).await?.is_some())
    }

    /// What the machine has registered with, if it is alive and that can be read.
    pub async fn presence_of(&self, machine: &MachineId) -> Result<Option<Presence>, Error> {
        let stored = self.get_raw::<PresenceRecord>(machine).await?;
        Ok(stored.and_then(|kv| PresenceRecord::decode(machine, kv.value()).ok()))
    }

    /// Registers the machine. A restarted daemon gets its earlier session back.
    pub async fn open_session(&self, registration: &Registration) -> Result<SessionId, Error> {
        let Registration { id, presence, ttl } = registration;
        self.create_or_check_cluster().await?;
        let stored = self.get_raw::<PresenceRecord>(id).await?;
        if let Some(Ok(other)) = stored.as_ref().map(|kv| PresenceRecord::decode(id, kv.value()))
            && other.instance != presence.instance
        {
            return Err(Error::DuplicateMachine {
                id: id.clone(),
                this: describe(presence),
                other: describe(&other),
            });
        }

        // A restarted daemon takes its session back, so that nothing notices that it was away.
        let earlier = stored.as_ref().map(|kv| SessionId(kv.lease()));
        let session = match earlier {
            Some(earlier) if self.lease_life(earlier).await?.granted_seconds == ttl.as_secs() => {
                earlier
            }
            _ => self.grant_lease(*ttl).await?,
        };
        let is_resumed = earlier == Some(session);
        let is_current =
            stored.as_ref().is_some_and(|kv| kv.value() == PresenceRecord::encode(presence));
        // Resuming needs no write, so it works even while etcd is out of quota.
        if !(is_resumed && is_current) {
            match self.claim_machine_id(registration, session, stored.as_ref()).await {
                // An outdated record is better than a lapsed session, which would cost the machine
                // its units. The record is written once there is space again.
                Err(error) if error.is_out_of_space() && is_resumed => {}
                outcome => outcome?,
            }
        }
        if let Some(earlier) = earlier {
            self.resign_leadership(earlier).await?;
        }
        Ok(session)
    }

    /// Stores the presence and the roster entry, unless the presence is no longer as `stored`.
    async fn claim_machine_id(
        &self,
        registration: &Registration,
        session: SessionId,
        stored: Option<&KeyValue>,
    ) -> Result<(), Error> {
        let Registration { id, presence, .. } = registration;
        let was_awaited = stored.is_none() && self.get_raw::<RosterRecord>(id).await?.is_some();
        let liveness = if was_awaited { Liveness::Returned } else { Liveness::Present };
        let mut txn = self.transaction();
        txn.if_written_at(&PresenceRecord::key(id), stored.map_or(0, KeyValue::mod_revision));
        txn.put::<RosterRecord>(id, &liveness);
        txn.put_in_session::<PresenceRecord>(id, presence, session);
        if self.commit(txn).await?.outcome().is_stored() { Ok(()) } else { Err(Error::Superseded) }
    }

    /// Gives up the leadership if an earlier daemon of this machine holds it. That daemon's engine
    /// has gone, and this daemon may not run one.
    async fn resign_leadership(&self, earlier: SessionId) -> Result<(), Error> {
        let leader = self.get_raw::<LeaderRecord>(&Singleton).await?;
        if leader.is_none_or(|leader| leader.lease() != earlier.0) {
            return Ok(());
        }
        let key = LeaderRecord::key(&Singleton);
        let mut txn = self.transaction();
        txn.if_in_session(&key, earlier).delete(&key);
        match self.commit(txn).await {
            Err(Error::Refused(why)) => {
                tracing::warn!("cannot resign an earlier leadership: {why}");
                Ok(())
            }
            outcome => outcome.map(drop),
        }
    }

    /// Stores the presence again if it has changed.
    pub async fn store_presence(
        &self,
        registration: &Registration,
        session: SessionId,
    ) -> Result<(), Error> {
        let Registration { id, presence, .. } = registration;
        let stored = self.get_raw::<PresenceRecord>(id).await?;
        let stored = stored.filter(|kv| kv.lease() == session.0).ok_or(Error::Superseded)?;
        if stored.value() == PresenceRecord::encode(presence) {
            return Ok(());
        }
        let mut txn = self.transaction();
        txn.if_written_at(&PresenceRecord::key(id), stored.mod_revision());
        txn.put_in_session::<PresenceRecord>(id, presence, session);
        self.commit(txn).await?.outcome().or_contended()
    }
}

fn describe(Presence { hostname, public_ip, .. }: &Presence) -> String {
    public_ip.map_or_else(|| hostname.clone(), |ip| format!("{hostname} at {ip}"))
}
