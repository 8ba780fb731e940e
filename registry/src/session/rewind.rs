//! Detecting that etcd has gone back in time, as it does when it is restored from its own snapshot.
//!
//! Its revision is then lower than one that the agent has seen, but it soon catches up. So etcd's
//! history is also asked for the last write that the agent saw.

use etcd_client::GetOptions;
use fleet_link::Position;

use crate::error::{Error, RefusalKind};
use crate::registry::Registry;
use crate::schema::key::Key;

impl Registry {
    /// Whether etcd, which is at `now`, is known never to have been at `earlier`.
    pub(super) async fn has_lost(&self, earlier: &Position, now: &Position) -> Result<bool, Error> {
        if now.is_vouched_for_since(earlier) {
            return Ok(false);
        }
        if now.epoch < earlier.epoch || now.revision < earlier.revision {
            return Ok(true);
        }
        match &earlier.latest_write {
            Some((path, written_at)) if earlier.latest_write != now.latest_write => {
                self.has_lost_write(Key::new(path), *written_at).await
            }
            _ => Ok(false),
        }
    }

    /// Whether etcd is known never to have had that write.
    pub(crate) async fn has_lost_write(&self, key: Key, written_at: i64) -> Result<bool, Error> {
        let at_that_time = GetOptions::new().with_revision(written_at);
        match self.etcd.get(&self.keys.of(&key), at_that_time).await {
            Ok(then) => Ok(then.kvs().iter().all(|kv| kv.mod_revision() != written_at)),
            // Without the history, an older record is still proof. A missing one is not, because it
            // may have been deleted since.
            Err(error) if error.is_refusal(RefusalKind::Compacted) => {
                let stored = self.look_up(key).await?.found;
                Ok(stored.is_some_and(|kv| kv.mod_revision() < written_at))
            }
            Err(error) => Err(error),
        }
    }
}
