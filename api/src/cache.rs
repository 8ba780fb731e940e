//! The source of records for every answer that only reads: listings, gets and streams.
//!
//! Callers rely on two things. The records are those of the scope and no others, because a listing
//! shows all that it is given, unreadable records included. And they reflect every write that had
//! finished before the call, because a client looks at once for the effect of its command.
//!
//! Reads whose revision guards a write go to the registry instead. So do authentication, `doctor`
//! and backups, which must show what etcd itself holds.

use fleet_registry::{Records, Scope, WatchCache};

use crate::error::ApiError;
use crate::service::Service;

impl Service {
    /// Returns the records of `scope` as they are now.
    pub(crate) async fn view(&self, scope: &Scope) -> Result<Records, ApiError> {
        let registry = self.joined_registry().await?;
        Ok(registry.read(scope).await?)
    }

    /// Follows the records of `scope` until the subscription is dropped.
    ///
    /// It does not check that the daemon has joined. The caller does so before it opens its stream,
    /// so that the refusal is the status of the call itself.
    pub(crate) fn subscribe(&self, scope: Scope) -> Subscription {
        Subscription { cache: self.registry.watch_cache(scope) }
    }
}

/// The records of one scope, as they change.
pub(crate) struct Subscription {
    cache: WatchCache,
}

impl Subscription {
    /// Returns the current records at the first call. Each later call waits for a change.
    ///
    /// Changes that come close together are merged, and a call may return with nothing changed.
    pub async fn next(&mut self) -> Result<&Records, ApiError> {
        loop {
            match self.cache.advance().await {
                Ok(_) => return Ok(self.cache.records()),
                // The next advance lists again, so the subscriber misses nothing.
                Err(fleet_registry::Error::WatchEnded(_)) => {}
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// The records that [`next`](Self::next) last returned, for a caller that has moved the
    /// subscription to a blocking thread. They are mutable because `Records::cluster` memoizes.
    pub fn current(&mut self) -> &mut Records {
        self.cache.records()
    }
}
