//! Becoming the leader, and the writes that only the leader may make.

use std::collections::BTreeSet;

use fleet_model::{Liveness, MachineId, OperationId, OperationUpdate, UnitUpdate};

use crate::commit::{Conditional, FAN_OUT};
use crate::key::{Key, Selection};
use crate::metrics::METRICS;
use crate::mirror::pause_before_retry;
use crate::records::Assigned;
use crate::{ENGINE, Error, Records, Registry, SessionId, chronicle, codec, operations};

/// The most updates that one write can carry. A larger group is stored in parts.
const MAX_GROUP: usize = 256;

pub struct Leadership {
    pub(crate) registry: Registry,
    /// When the leader key was created. Every write compares it, so a deposed leader's fail.
    pub(crate) term: i64,
}

/// A plan's writes that a mirror has yet to show.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stored(pub(crate) Option<i64>);

impl Stored {
    pub fn is_reflected_in(self, records: &Records) -> bool {
        self.0.is_none_or(|revision| records.revision >= revision)
    }
}

impl Registry {
    /// Waits until this daemon leads. Meanwhile it watches one key.
    pub async fn campaign(&self, machine: &MachineId, lease: SessionId) -> Leadership {
        loop {
            match self.stand_once(machine, lease).await {
                Ok(Some(term)) => {
                    return Leadership { registry: self.clone(), term };
                }
                Ok(None) => {}
                Err(error) => {
                    tracing::debug!("the election is held up: {error}");
                    pause_before_retry().await;
                }
            }
        }
    }

    pub async fn leader(&self) -> Result<Option<MachineId>, Error> {
        let stored = self.get(Key::Leader).await?.1.map(|kv| codec::decode_leader(kv.value()));
        stored.transpose().map_err(|damage| {
            Error::Unreadable(format!("the record leader cannot be read: {}", damage.0))
        })
    }

    async fn stand_once(
        &self,
        machine: &MachineId,
        lease: SessionId,
    ) -> Result<Option<i64>, Error> {
        match self.get(Key::Leader).await? {
            (_, None) => {
                let mut claim = self.conditional();
                claim.if_written_at(&Key::Leader, 0);
                claim.put_leased(&Key::Leader, codec::encode_leader(machine), lease);
                self.commit_one(claim).await
            }
            (_, Some(leader)) if leader.lease() == lease.0 => Ok(Some(leader.create_revision())),
            (revision, Some(_)) => {
                let mut watch = self.watch(&[Selection::One(Key::Leader)], revision).await?;
                watch.await_event(self.resync_interval).await.map(|()| None)
            }
        }
    }
}

impl Leadership {
    pub(crate) fn while_leading(&self) -> Conditional<'_> {
        let mut guard = self.registry.conditional();
        guard.if_written_at(&Key::Leader, self.term);
        guard
    }

    /// Stores each group whole, unless what it was planned from has changed since `seen`.
    /// Such a change reaches the mirror, and brings another plan.
    pub async fn store(
        &self,
        seen: &Records,
        groups: &[Vec<UnitUpdate>],
        advances: &[(OperationId, OperationUpdate, Vec<UnitUpdate>)],
    ) -> Result<Stored, Error> {
        let mut parts: Vec<_> =
            groups.iter().flat_map(|g| g.chunks(MAX_GROUP)).map(|part| (part, None)).collect();
        // Withdrawals lead, to make room. Then a machine's units share a revision, and wake it once.
        parts.sort_by_key(|(updates, _)| {
            updates.iter().find_map(|update| Some(&update.assign.first()?.0))
        });
        for (id, advance, updates) in advances {
            let (first, rest) = updates.split_at(updates.len().min(MAX_GROUP));
            parts.push((first, Some((*id, advance))));
            parts.extend(rest.chunks(MAX_GROUP).map(|part| (part, None)));
        }
        let writes = (0..parts.len()).map(|index| {
            let (updates, advance) = parts[index];
            let mut txn = self.group_write(seen, updates);
            advance.inspect(|(id, advance)| operations::advance(&mut txn, seen, *id, advance));
            txn
        });
        let committed = match self.registry.commit(&self.while_leading(), writes).await {
            // etcd may have filled up just after it took a `destroy`. That unit must still stop.
            Err(error) if error.is_out_of_space() && !seen.orphaned_orders().is_empty() => {
                self.registry.delete_leftovers().await?;
                return Err(error);
            }
            outcome => outcome?,
        };
        let mut events = Vec::new();
        for ((updates, advance), applied) in parts.iter().zip(committed.applied) {
            updates.iter().for_each(|update| {
                METRICS.count_tasks(update.assign.len(), update.withdraw.len(), applied)
            });
            if applied {
                events.extend(advance.map(|(id, advance)| chronicle::advance(id, advance)));
                events.extend(updates.iter().filter_map(|update| chronicle::update(seen, update)));
            }
        }
        self.registry.record(ENGINE, events).await;
        Ok(Stored(committed.revision))
    }

    fn group_write(&self, seen: &Records, updates: &[UnitUpdate]) -> Conditional<'_> {
        let mut txn = self.registry.conditional();
        let assigned = updates.iter().flat_map(|update| &update.assign);
        let machines: BTreeSet<_> = assigned.map(|(machine, _)| machine).collect();
        // This covers a lost machine whose old copy is being superseded. If it has just returned,
        // it may be starting that copy, and so the move must not be stored.
        for &machine in &machines {
            let registered = seen.presences.get(machine).map_or(0, |entry| entry.modified);
            txn.if_written_at(&Key::Presence(machine.clone()), registered);
            txn.if_not_written_after(&Key::Settings(machine.clone()), seen.revision);
        }
        if !machines.is_empty() {
            txn.if_globals_not_written_after(seen.revision);
        }
        // Two comparisons for each unit, or past the limit on those, one for all units.
        let compare_each = 2 * (updates.len() + machines.len()) + 3 <= FAN_OUT;
        if !compare_each {
            txn.if_not_written_after(&Key::UnitWrites, seen.revision);
        }
        for (index, update @ UnitUpdate { name, placement, assign, withdraw }) in
            updates.iter().enumerate()
        {
            let placement_key = Key::Placement(name.clone());
            if compare_each || index == 0 {
                txn.if_written_at(&Key::Unit(name.clone()), seen.unit_revision(name));
                txn.if_not_written_after(&placement_key, seen.revision);
            }
            match placement {
                Some(placement) => txn.put(&placement_key, codec::encode_placement(placement)),
                None => txn.delete(&placement_key),
            };
            for (machine, unit) in assign {
                let key = Key::Assignment(machine.clone(), name.clone());
                let assigned = Assigned { intent: unit.intent, history: update.history() };
                txn.put(&key, codec::encode_assignment(assigned));
            }
            for machine in withdraw {
                txn.delete(&Key::Assignment(machine.clone(), name.clone()));
            }
        }
        txn
    }

    /// Sets roster entries, or with `None` gives the machines up, unless they have just returned.
    pub async fn amend_roster(
        &self,
        seen: &Records,
        changes: &[(MachineId, Option<Liveness>)],
    ) -> Result<Stored, Error> {
        let writes = changes.iter().map(|(machine, attendance)| {
            let (key, mut txn) = (Key::Roster(machine.clone()), self.registry.conditional());
            txn.if_written_at(&key, seen.roster.get(machine).map_or(0, |entry| entry.modified));
            match *attendance {
                Some(attendance) => txn.put(&key, codec::encode_attendance(attendance)),
                None => txn.delete(&key),
            };
            txn
        });
        Ok(Stored(
            self.registry.commit(&self.while_leading(), writes.collect::<Vec<_>>()).await?.revision,
        ))
    }
}
