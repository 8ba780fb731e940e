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
    /// Those of the live machines that have missed heartbeats. Once `enough` are known not to have, no
    /// more are asked about, and the rest count as having missed them.
    pub async fn among(
        &mut self,
        machines: &[&MachineId],
        enough: usize,
        registry: &Registry,
        seen: &Records,
    ) -> Result<BTreeSet<MachineId>, Error> {
        let started = Instant::now();
        let alive = &seen.table::<PresenceRecord>().entries;
        let session_of = |machine: &MachineId| Some(alive.get(machine)?.session);
        self.fresh
            .retain(|id, fresh| session_of(id) == Some(fresh.session) && started <= fresh.until);
        let mut doubtful = machines.to_vec();
        doubtful.retain(|machine| !self.fresh.contains_key(machine));
        let mut fresh_count = machines.len() - doubtful.len();
        let doubtful: Vec<_> =
            doubtful.into_iter().filter_map(|id| Some((id, session_of(id)?))).collect();

        for batch in doubtful.chunks(ASKED_AT_ONCE) {
            if fresh_count >= enough {
                break;
            }
            let questions: Vec<_> =
                batch.iter().map(|(_, session)| registry.lease_life(*session)).collect();
            for (&(machine, session), life) in batch.iter().zip(try_join_all(questions).await?) {
                let half = life.granted_seconds.max(1).div_ceil(2);
                if let Some(spare_seconds) = life.seconds_left.checked_sub(half) {
                    let until = started + Duration::from_secs(spare_seconds);
                    self.fresh.insert(machine.clone(), Fresh { session, until });
                    fresh_count += 1;
                }
            }
        }
        let missed = doubtful.into_iter().filter(|(id, _)| !self.fresh.contains_key(id));
        Ok(missed.map(|(id, _)| id.clone()).collect())
    }
}
