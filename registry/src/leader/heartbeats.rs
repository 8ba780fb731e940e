//! Finding the machines that have missed heartbeats: those that have used up half their lease.
//!
//! Machines that fail together show here before their leases end one by one. That is how the leader
//! tells a mass loss from the loss of one machine.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use fleet_link::SessionId;
use fleet_model::MachineId;
use futures_util::future::try_join_all;

use crate::error::Error;
use crate::kinds::presence::PresenceRecord;
use crate::records::Records;
use crate::registry::Registry;

const ASKED_AT_ONCE: usize = 64;

/// It remembers etcd's answers for as long as they hold, because each costs a request.
#[derive(Default)]
pub struct MissedHeartbeats {
    fresh: BTreeMap<MachineId, Fresh>,
}

/// A session that is sure to be less than half used until some time.
struct Fresh {
    session: SessionId,
    until: Instant,
}

impl MissedHeartbeats {
    /// The live machines that have missed heartbeats. Once `enough` are known not to have, no more
    /// are asked about, and the rest count as having missed them.
    pub async fn find(
        &mut self,
        registry: &Registry,
        seen: &Records,
        enough: usize,
    ) -> Result<BTreeSet<MachineId>, Error> {
        let started = Instant::now();
        let alive = &seen.table::<PresenceRecord>().entries;
        self.fresh.retain(|machine, fresh| {
            let is_same_session =
                alive.get(machine).is_some_and(|entry| entry.session == fresh.session);
            is_same_session && started <= fresh.until
        });
        let doubtful = alive.iter().filter(|(machine, _)| !self.fresh.contains_key(machine));
        let doubtful: Vec<_> = doubtful.map(|(machine, entry)| (machine, entry.session)).collect();

        for batch in doubtful.chunks(ASKED_AT_ONCE) {
            if self.fresh.len() >= enough {
                break;
            }
            let questions: Vec<_> =
                batch.iter().map(|(_, session)| registry.lease_life(*session)).collect();
            for (&(machine, session), life) in batch.iter().zip(try_join_all(questions).await?) {
                let half = life.granted_seconds.max(1).div_ceil(2);
                if let Some(spare_seconds) = life.seconds_left.checked_sub(half) {
                    let until = started + Duration::from_secs(spare_seconds);
                    self.fresh.insert(machine.clone(), Fresh { session, until });
                }
            }
        }
        Ok(alive.keys().filter(|machine| !self.fresh.contains_key(machine)).cloned().collect())
    }
}
