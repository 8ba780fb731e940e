//! Which machines have used up half their lease, and so have missed heartbeats. Machines that fail
//! together show here before their leases end one by one.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use fleet_model::MachineId;
use futures_util::future::try_join_all;

use crate::{Error, Records, Registry, SessionId};

const ASKED_AT_ONCE: usize = 64;

#[derive(Default)]
pub struct Silence {
    /// Until when each lease is sure to be less than half used.
    fresh_until: BTreeMap<MachineId, (SessionId, Instant)>,
}

impl Silence {
    /// The registered machines that are silent. Once `enough` are known not to be, no more are
    /// asked, and the rest count as silent.
    pub async fn find(
        &mut self,
        registry: &Registry,
        seen: &Records,
        enough: usize,
    ) -> Result<BTreeSet<MachineId>, Error> {
        let (now, lease_of) =
            (Instant::now(), |id: &_| seen.presences.get(id).map(|entry| entry.value.1));
        self.fresh_until.retain(|id, (lease, until)| lease_of(id) == Some(*lease) && now <= *until);
        let doubtful = seen.presences.iter().filter(|(id, _)| !self.fresh_until.contains_key(id));
        let doubtful: Vec<_> = doubtful.map(|(id, entry)| (id.clone(), entry.value.1)).collect();
        for batch in doubtful.chunks(ASKED_AT_ONCE) {
            if self.fresh_until.len() >= enough {
                break;
            }
            let asked: Vec<_> = batch.iter().map(|(_, lease)| registry.life_of(*lease)).collect();
            for ((id, lease), (granted, left)) in batch.iter().zip(try_join_all(asked).await?) {
                let to_spare = left.checked_sub(granted.max(1).div_ceil(2));
                self.fresh_until.extend(
                    to_spare
                        .map(|seconds| (id.clone(), (*lease, now + Duration::from_secs(seconds)))),
                );
            }
        }
        Ok(doubtful
            .into_iter()
            .map(|(id, _)| id)
            .filter(|id| !self.fresh_until.contains_key(id))
            .collect())
    }
}
