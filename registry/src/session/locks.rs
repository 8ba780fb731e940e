//! The locks that keep a fenced unit on one machine. Each ends with its holder's session.

use std::collections::BTreeSet;

use etcd_client::KeyValue;
use fleet_link::{LockClaims, Registration, SessionId};
use fleet_model::{MachineId, UnitName};

use crate::error::Error;
use crate::kinds::assignment::AssignmentRecord;
use crate::kinds::fence::{FenceRecord, LockHolder};
use crate::registry::Registry;
use crate::schema::ids::UnitOnMachine;
use crate::schema::key::Selection;
use crate::schema::kind::Kind;

fn locks_of<'a>(units: impl IntoIterator<Item = &'a UnitName>) -> Vec<Selection> {
    units.into_iter().map(|unit| Selection::One(FenceRecord::key(unit))).collect()
}

impl Registry {
    /// Takes each lock that is free, or that this host holds under an earlier session.
    ///
    /// A lock counts as held only once it has been read back, so this writes and reads in turn until
    /// every lock is either held or denied.
    pub async fn claim_locks(
        &self,
        registration: &Registration,
        session: SessionId,
        units: &BTreeSet<UnitName>,
        doubtful: &BTreeSet<UnitName>,
    ) -> Result<LockClaims, Error> {
        let us = LockHolder {
            machine: registration.id.clone(),
            instance: registration.presence.instance.clone(),
        };
        if units.is_empty() {
            return Ok(LockClaims {
                revision: self.current_revision().await?,
                ..Default::default()
            });
        }
        // A doubtful lock counts once it has been written after the first reading.
        let mut first_read_at = None;
        loop {
            let mut claims = LockClaims::default();
            let judge = |path: &str, kv: &KeyValue| {
                let Some(unit) = FenceRecord::id_in(path) else { return };
                if kv.lease() == session.0 {
                    let is_rewritten = first_read_at.is_some_and(|first| kv.mod_revision() > first);
                    if is_rewritten || !doubtful.contains(&unit) {
                        claims.held.insert(unit);
                    }
                    return;
                }
                let holder = FenceRecord::decode(&unit, kv.value()).ok();
                let is_ours = holder.as_ref().is_some_and(|holder| holder.instance == us.instance);
                if !is_ours {
                    claims.denied.insert(unit, holder.map(|holder| holder.machine));
                }
            };
            claims.revision = self.list(&locks_of(units), judge).await?;
            first_read_at.get_or_insert(claims.revision);

            let mut writes = Vec::new();
            for unit in
                units.difference(&claims.held).filter(|unit| !claims.denied.contains_key(unit))
            {
                let mut txn = self.transaction();
                txn.if_not_written_after(&FenceRecord::key(unit), claims.revision);
                txn.put_in_session::<FenceRecord>(unit, &us, session);
                writes.push(txn);
            }
            if writes.is_empty() {
                return Ok(claims);
            }
            match self.commit_each(writes).await {
                Ok(_) => {}
                // While etcd is out of quota, the locks that are held still count.
                Err(Error::Refused(why)) => {
                    tracing::warn!("cannot lock a fenced unit: {why}");
                    return Ok(claims);
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Those of the units whose locks are the machine's business: it is assigned the unit, or it
    /// holds the lock already, as it does until a unit that it has lost has stopped.
    pub async fn lockable_by(
        &self,
        machine: &MachineId,
        units: &BTreeSet<UnitName>,
    ) -> Result<BTreeSet<UnitName>, Error> {
        let assignment = |unit| AssignmentRecord::key(&UnitOnMachine::new(unit, machine));
        let mut keys = locks_of(units);
        keys.extend(units.iter().map(assignment).map(Selection::One));

        let mut lockable = BTreeSet::new();
        let note = |path: &str, kv: &KeyValue| {
            if let Some(id) = AssignmentRecord::id_in(path) {
                lockable.insert(id.unit);
            } else if let Some(unit) = FenceRecord::id_in(path)
                && FenceRecord::decode(&unit, kv.value()).is_ok_and(|it| it.machine == *machine)
            {
                lockable.insert(unit);
            }
        };
        self.list(&keys, note).await?;
        Ok(lockable)
    }

    /// Waits until one of the locks that were denied changes, or a resync is due.
    pub async fn await_lock_change(&self, claims: &LockClaims) -> Result<(), Error> {
        if claims.denied.is_empty() {
            tokio::time::sleep(self.resync_interval).await;
            return Ok(());
        }
        let mut watch = self.watch(&locks_of(claims.denied.keys()), claims.revision).await?;
        watch.await_event(self.resync_interval).await
    }

    /// Releases every lock of the session, except those in `keep` and those written after `revision`.
    pub async fn release_locks(
        &self,
        session: SessionId,
        keep: &BTreeSet<UnitName>,
        revision: i64,
    ) -> Result<(), Error> {
        let mut deletions = Vec::new();
        let release_if_ours = |path: &str, kv: &KeyValue| {
            let Some(unit) = FenceRecord::id_in(path) else { return };
            if kv.lease() == session.0 && kv.mod_revision() <= revision && !keep.contains(&unit) {
                let key = FenceRecord::key(&unit);
                let mut txn = self.transaction();
                txn.if_written_at(&key, kv.mod_revision()).delete(&key);
                deletions.push(txn);
            }
        };
        self.list(&[FenceRecord::all()], release_if_ours).await?;
        self.commit_each(deletions).await.map(drop)
    }
}
