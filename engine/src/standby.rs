//! What a daemon keeps ready while another one leads, so that it can take over at once.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use fleet_registry::{ClusterUpdate, ClusterWatch, SharedCache};
use tokio::task::block_in_place;

use crate::controllers::placement::PlacementController;

/// A standby waits for the leader to be done, so that it does not work out the same placements.
const QUIET_PERIOD: Duration = Duration::from_secs(5);
/// In a cluster that is never quiet, it plans this often.
const LONGEST_DELAY: Duration = Duration::from_secs(60);

/// The records and the scheduler's input, which a new leader would need seconds to build.
pub(crate) struct Standby {
    pub cache: ClusterWatch,
    pub placement: PlacementController,
}

impl Standby {
    /// It holds nothing until it is kept ready, or handed to a leader.
    pub fn new(cache: &SharedCache) -> Self {
        Self { cache: cache.watch_cluster(), placement: PlacementController::default() }
    }

    /// Follows the cluster until it is dropped, and writes nothing.
    pub async fn stay_ready(&mut self) -> Infallible {
        let mut outdated_since = None;
        loop {
            // The heartbeat reports an etcd that cannot be reached, and the cache pauses itself.
            let Ok(update) = self.cache.advance().await else { continue };
            self.placement.observe(&update, self.cache.records());
            if update == ClusterUpdate::Woken {
                block_in_place(|| self.placement.rehearse(self.cache.records()));
                outdated_since = None;
            } else if self.placement.is_outdated() {
                let now = Instant::now();
                let latest = *outdated_since.get_or_insert(now) + LONGEST_DELAY;
                self.cache.set_alarm(Some(latest.min(now + QUIET_PERIOD)));
            }
        }
    }
}
