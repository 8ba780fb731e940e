//! Telling that etcd has gone back in time, as when it is restored from its own snapshot.
//!
//! Its revision is then lower than one that has been seen, but soon catches up. So its history is
//! also asked for the last write that was seen.

use etcd_client::GetOptions;

use crate::key::Key;
use crate::{Error, Position, Registry};

impl Registry {
    /// Whether etcd, which is at `now`, is known never to have been at `earlier`.
    pub async fn has_lost(&self, earlier: &Position, now: &Position) -> Result<bool, Error> {
        if now.is_vouched_for_since(earlier) {
            return Ok(false);
        }
        if now.epoch < earlier.epoch || now.revision < earlier.revision {
            return Ok(true);
        }
        let overtaken =
            earlier.latest_write.as_ref().filter(|_| earlier.latest_write != now.latest_write);
        let Some((Some(key), written)) =
            overtaken.map(|(key, written)| (Key::parse(key), *written))
        else {
            return Ok(false);
        };
        match self
            .etcd
            .get(&self.keys.of(&key), Some(GetOptions::new().with_revision(written)))
            .await
        {
            // An older record is still proof. A missing one may have been deleted.
            Err(error) if error.is_refusal_for("has been compacted") => {
                Ok(self.get(key).await?.1.is_some_and(|kv| kv.mod_revision() < written))
            }
            then => Ok(then?.kvs().iter().all(|kv| kv.mod_revision() != written)),
        }
    }
}
