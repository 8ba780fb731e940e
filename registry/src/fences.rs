//! The locks that keep a fenced unit on one machine. Each hangs on its holder's lease.

use std::collections::BTreeSet;

use fleet_link::LockClaims;
use fleet_model::UnitName;

use crate::key::{FENCES, Key, Selection};
use crate::{Error, Registration, Registry, SessionId, codec};

fn selections<'a>(names: impl IntoIterator<Item = &'a UnitName>) -> Vec<Selection> {
    names.into_iter().map(|name| Selection::One(Key::Fence(name.clone()))).collect()
}

impl Registry {
    /// Takes each lock that is free, or that this host holds under an earlier lease.
    ///
    /// A lock in `doubtful` is written afresh even if it is held, so that a release of it which
    /// timed out can no longer land.
    pub async fn claim_fences(
        &self,
        member: &Registration,
        lease: SessionId,
        names: &BTreeSet<UnitName>,
        doubtful: &BTreeSet<UnitName>,
    ) -> Result<LockClaims, Error> {
        let mut doubts_until = None;
        loop {
            let mut claims = LockClaims::default();
            claims.revision = self
                .list(selections(names), |key, kv| {
                    let Key::Fence(name) = key else { return };
                    match codec::decode_fence(kv.value()) {
                        _ if kv.lease() == lease.0 => {
                            let fresh =
                                doubts_until.is_some_and(|revision| kv.mod_revision() > revision);
                            claims
                                .held
                                .extend((fresh || !doubtful.contains(&name)).then_some(name));
                        }
                        Ok((_, instance)) if instance == member.presence.instance => {}
                        holder => drop(claims.denied.insert(name, holder.ok().map(|(id, _)| id))),
                    }
                })
                .await?;
            doubts_until.get_or_insert(claims.revision);
            let mut writes = Vec::new();
            for name in names.difference(&claims.held).filter(|n| !claims.denied.contains_key(n)) {
                let (key, mut txn) = (Key::Fence(name.clone()), self.conditional());
                let holder = codec::encode_fence(&member.id, &member.presence.instance);
                txn.if_not_written_after(&key, claims.revision).put_leased(&key, holder, lease);
                writes.push(txn);
            }
            if writes.is_empty() {
                return Ok(claims);
            }
            match self.commit(&self.conditional(), writes).await {
                // Out of quota, the locks that are held still count.
                Err(Error::Refused(why)) => {
                    tracing::warn!("cannot lock a fenced unit: {why}");
                    return Ok(claims);
                }
                outcome => drop(outcome?),
            }
        }
    }

    /// Waits until one of the locks that were denied changes, or a resync is due.
    pub async fn await_fences(&self, claims: &LockClaims) -> Result<(), Error> {
        if claims.denied.is_empty() {
            tokio::time::sleep(self.resync_interval).await;
            return Ok(());
        }
        let mut watch = self.watch(&selections(claims.denied.keys()), claims.revision).await?;
        watch.await_event(self.resync_interval).await
    }

    /// Gives up every lock on the lease but these.
    pub async fn release_fences(
        &self,
        lease: SessionId,
        keep: &BTreeSet<UnitName>,
    ) -> Result<(), Error> {
        let mut writes = Vec::new();
        self.list(vec![Selection::Under(FENCES.into())], |key, kv| {
            if kv.lease() == lease.0 && matches!(&key, Key::Fence(name) if !keep.contains(name)) {
                let mut txn = self.conditional();
                txn.if_written_at(&key, kv.mod_revision()).delete(&key);
                writes.push(txn);
            }
        })
        .await?;
        self.commit(&self.conditional(), writes).await.map(drop)
    }
}
