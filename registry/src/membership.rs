//! A daemon's place in the cluster: one lease, which everything it claims hangs on.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use fleet_model::{Liveness, MachineId, Presence};
use tokio::sync::watch;

use crate::key::Key;
use crate::mirror::pause_before_retry;
use crate::records::Contents;
use crate::{ClusterId, Error, Records, Registration, Registry, SessionId, SessionState, codec};

const RENEWALS_PER_TTL: u32 = 6;

impl Registry {
    /// Keeps the machine registered, with the latest presence that `latest` holds.
    /// It returns only with an error that trying again cannot cure.
    pub async fn stay_registered(
        &self,
        latest: &watch::Receiver<Registration>,
        standing: &watch::Sender<SessionState>,
    ) -> Error {
        loop {
            let member = latest.borrow().clone();
            match self.register(&member).await {
                Ok(lease) => {
                    tracing::info!("registered as machine {}", member.id);
                    standing.send_replace(SessionState::Open {
                        id: lease,
                        renewed: None,
                        steady: None,
                    });
                    tokio::select! {
                        () = self.renew_until_lost(&member, lease, standing) => {}
                        never = self.keep_presence_current(latest.clone(), lease) => match never {},
                    }
                    tracing::warn!("the registration has lapsed; registering again");
                    standing.send_replace(SessionState::Opening);
                }
                Err(error @ Error::NewerFormat(_)) => return error,
                Err(error) => {
                    let outside = SessionState::Failed(error.clone().into());
                    if standing.send_replace(outside.clone()) != outside {
                        tracing::error!("{error}; trying again");
                    }
                    pause_before_retry().await;
                }
            }
        }
    }

    /// Withdraws the machine, its reports and its leadership at once.
    pub async fn leave(&self, machine: &MachineId, lease: SessionId) -> Result<(), Error> {
        let mut sign_off = self.conditional();
        sign_off.if_leased_to(&Key::Presence(machine.clone()), lease);
        sign_off.delete(&Key::Roster(machine.clone()));
        self.commit_one(sign_off).await?;
        let revoke =
            |mut client: etcd_client::Client| async move { client.lease_revoke(lease.0).await };
        self.etcd.call(revoke).await.map(drop)
    }

    async fn register(&self, member: &Registration) -> Result<SessionId, Error> {
        self.found_or_check_cluster().await?;
        let key = Key::Presence(member.id.clone());
        let (_, existing) = self.get(key.clone()).await?;
        let earlier = existing.as_ref().map(|kv| SessionId(kv.lease()));
        if let Some(Ok(other)) = existing.as_ref().map(|kv| codec::decode_presence(kv.value()))
            && other.instance != member.presence.instance
        {
            let (this, other) = (describe(&member.presence), describe(&other));
            return Err(Error::DuplicateMachine { id: member.id.clone(), this, other });
        }

        // A restarted daemon takes its lease back, so that nothing notices it was away.
        let lease = match earlier {
            Some(lease) if self.life_of(lease).await?.0 == member.ttl.as_secs() => lease,
            _ => self.grant(member.ttl).await?,
        };
        let record = codec::encode_presence(&member.presence);
        // Taking it back needs no write, so it works even while etcd is out of quota.
        if earlier != Some(lease) || existing.as_ref().is_none_or(|kv| kv.value() != record) {
            let roster = Key::Roster(member.id.clone());
            let was_awaited = existing.is_none() && self.get(roster.clone()).await?.1.is_some();
            let attendance = if was_awaited { Liveness::Returned } else { Liveness::Present };
            let mut claim = self.conditional();
            claim.if_written_at(&key, existing.map_or(0, |kv| kv.mod_revision()));
            claim
                .put(&roster, codec::encode_attendance(attendance))
                .put_leased(&key, record, lease);
            match self.commit_one(claim).await {
                // An outdated record is better than a lapsed lease, which would cost the machine
                // its units. The record is written once there is space again.
                Err(error) if error.is_out_of_space() && earlier == Some(lease) => {}
                outcome => _ = outcome?.ok_or(Error::Superseded)?,
            }
        }
        let leader = self.get(Key::Leader).await?.1.map(|kv| SessionId(kv.lease()));
        if let Some(earlier) = earlier.filter(|_| earlier == leader) {
            // The engine that held this has gone, and this daemon may not run one.
            let mut resign = self.conditional();
            resign.if_leased_to(&Key::Leader, earlier).delete(&Key::Leader);
            match self.commit_one(resign).await {
                Err(Error::Refused(why)) => {
                    tracing::warn!("cannot resign an earlier leadership: {why}")
                }
                outcome => drop(outcome?),
            }
        }
        Ok(lease)
    }

    /// Stores the presence again whenever it changes. The lease stays, so no unit is disturbed.
    async fn keep_presence_current(
        &self,
        mut latest: watch::Receiver<Registration>,
        lease: SessionId,
    ) -> Infallible {
        let mut failing = false;
        loop {
            let member = latest.borrow_and_update().clone();
            if let Err(error) = self.update_presence(&member, lease).await {
                if !std::mem::replace(&mut failing, true) {
                    tracing::warn!("the cluster may list this machine with old details: {error}");
                }
                tokio::time::sleep(member.ttl / RENEWALS_PER_TTL).await;
                continue;
            }
            failing = false;
            if latest.changed().await.is_err() {
                return std::future::pending().await;
            }
        }
    }

    async fn update_presence(&self, member: &Registration, lease: SessionId) -> Result<(), Error> {
        let key = Key::Presence(member.id.clone());
        let record = codec::encode_presence(&member.presence);
        let (_, stored) = self.get(key.clone()).await?;
        let stored = stored.filter(|kv| kv.lease() == lease.0).ok_or(Error::Superseded)?;
        if stored.value() == record {
            return Ok(());
        }
        let mut update = self.conditional();
        update.if_written_at(&key, stored.mod_revision()).put_leased(&key, record, lease);
        self.commit_one(update).await?.map(drop).ok_or(Error::Contended)
    }

    pub async fn has_cluster(&self) -> Result<bool, Error> {
        Ok(self.get(Key::Cluster).await?.1.is_some())
    }

    pub(crate) async fn found_or_check_cluster(&self) -> Result<(), Error> {
        let mut found = self.conditional();
        let id = ClusterId(format!("{:032x}", fastrand::u128(..)));
        found
            .if_written_at(&Key::Cluster, 0)
            .put(&Key::Cluster, codec::encode_cluster(&id, 0, Contents::Whole));
        let mut stored = self.get(Key::Cluster).await?.1;
        if stored.is_none() && self.commit_one(found).await?.is_none() {
            stored = self.get(Key::Cluster).await?.1;
        }
        let mut records = Records::default();
        records.absorb(Key::Cluster, stored.as_ref());
        records.check_format()
    }

    async fn grant(&self, ttl: Duration) -> Result<SessionId, Error> {
        let seconds = i64::try_from(ttl.as_secs()).unwrap_or(i64::MAX);
        let grant = |mut client: etcd_client::Client| async move {
            client.lease_grant(seconds, None).await
        };
        Ok(SessionId(self.etcd.call(grant).await?.id()))
    }

    /// The seconds that the lease was granted, and those that it has left.
    pub(crate) async fn life_of(&self, lease: SessionId) -> Result<(u64, u64), Error> {
        let ask = |mut client: etcd_client::Client| async move {
            client.lease_time_to_live(lease.0, None).await
        };
        let life = self.etcd.call(ask).await?;
        Ok((life.granted_ttl().try_into().unwrap_or(0), life.ttl().try_into().unwrap_or(0)))
    }

    async fn renew_until_lost(
        &self,
        member: &Registration,
        lease: SessionId,
        standing: &watch::Sender<SessionState>,
    ) {
        let (hurried, mut beats) = (self.hurried(member), 0);
        let mut steady = Instant::now()..Instant::now() + member.ttl / 2;
        let mut failing = false;
        loop {
            let sent = Instant::now();
            match hurried.renew(member, lease, beats == 0).await {
                Ok(false) => return,
                Ok(true) => {
                    beats = (beats + 1) % RENEWALS_PER_TTL;
                    if std::mem::take(&mut failing) {
                        tracing::info!("heartbeats are getting through again");
                    }
                    let from = if Instant::now() > steady.end {
                        Instant::now() + member.ttl / 2
                    } else {
                        steady.start
                    };
                    steady = from..sent + member.ttl / 2;
                    standing.send_replace(SessionState::Open {
                        id: lease,
                        renewed: Some(sent),
                        steady: Some(steady.clone()),
                    });
                    tokio::time::sleep_until((sent + member.ttl / RENEWALS_PER_TTL).into()).await;
                }
                Err(error) => {
                    if !std::mem::replace(&mut failing, true) {
                        tracing::warn!("a heartbeat failed: {error}; units keep running");
                    }
                    pause_before_retry().await;
                }
            }
        }
    }

    /// However long other requests may take, a dead member must not use up the lease.
    fn hurried(&self, member: &Registration) -> Self {
        let etcd = self.etcd.hurried((member.ttl / 12).max(Duration::from_secs(1)));
        Self { etcd, ..self.clone() }
    }

    /// Whether the machine is still registered, as far as was asked.
    async fn renew(
        &self,
        member: &Registration,
        lease: SessionId,
        check_key: bool,
    ) -> Result<bool, Error> {
        let renew = |mut client: etcd_client::Client| async move {
            // Opening the stream renews once, and waits for the answer.
            match client.lease_keep_alive(lease.0).await {
                Ok(_) => Ok(true),
                Err(etcd_client::Error::LeaseKeepAliveError(_)) => Ok(false),
                Err(error) => Err(error),
            }
        };
        Ok(self.etcd.call(renew).await? && (!check_key || self.holds_key(member, lease).await?))
    }

    /// Some etcd releases renew a lease that they have revoked, so the key has the last word.
    async fn holds_key(&self, member: &Registration, lease: SessionId) -> Result<bool, Error> {
        match self.get(Key::Presence(member.id.clone())).await {
            // The machine has been removed, though etcd may still let it renew.
            Err(error) if error.is_denial() => Ok(false),
            own => Ok(own?.1.is_some_and(|kv| kv.lease() == lease.0)),
        }
    }

    pub async fn is_registered(&self, machine: &MachineId) -> Result<bool, Error> {
        Ok(self.get(Key::Presence(machine.clone())).await?.1.is_some())
    }

    /// Whether the lease is certain to last a TTL from `sent`. A deposed etcd leader may have taken
    /// that heartbeat. Only the fence must know, and it costs etcd two more requests.
    pub async fn confirm_heartbeat(
        &self,
        member: &Registration,
        lease: SessionId,
        sent: Instant,
    ) -> Result<bool, Error> {
        let hurried = self.hurried(member);
        if !hurried.holds_key(member, lease).await? {
            return Ok(false);
        }
        // After that read the member knows the true leader, which counts in whole seconds.
        let left = Duration::from_secs(hurried.life_of(lease).await?.1 + 1);
        Ok(left + sent.elapsed() >= member.ttl)
    }
}

fn describe(Presence { hostname, public_ip, .. }: &Presence) -> String {
    public_ip.map_or_else(|| hostname.clone(), |ip| format!("{hostname} at {ip}"))
}
