//! Every answer that only reads comes from the daemon's one shared cache: listings, gets and streams.
//!
//! Callers rely on two things. The records are those of the scope and no others, because a listing
//! shows all that it is given, unreadable records included. And they reflect every write that had
//! finished before the call, because a client looks at once for the effect of its command.
//!
//! Reads whose revision guards a write go to the registry instead. So do authentication, `doctor`
//! and backups, which must show what etcd itself holds.

use fleet_registry::{Records, Scope, Subscription};

use crate::error::ApiError;
use crate::service::Service;

impl Service {
    /// Returns the records of `scope` as they are now.
    pub(crate) async fn view(&self, scope: &Scope) -> Result<Records, ApiError> {
        let registry = self.joined_registry().await?;
        // A client that goes straight to etcd ends too soon to gain from a cache.
        if self.daemon.is_none() {
            return Ok(registry.read(scope).await?);
        }
        Ok(self.cache.view(scope).await?)
    }

    /// Follows the records of `scope` until the subscription is dropped.
    ///
    /// It does not check that the daemon has joined. The caller does so before it opens its stream,
    /// so that the refusal is the status of the call itself.
    pub(crate) fn subscribe(&self, scope: Scope) -> Subscription {
        self.cache.subscribe(scope)
    }
}
