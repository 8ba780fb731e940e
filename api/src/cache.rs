//! Every answer that only reads comes from the daemon's one shared cache: listings, gets and streams.
//!
//! Callers rely on two things. The records are those of the scope and no others, because a listing
//! shows all that it is given, unreadable records included. And they reflect every write that had
//! finished before the call, because a client looks at once for the effect of its command.
//!
//! Reads whose revision guards a write go to the registry instead, except in the first attempt at a
//! command on units. So do authentication, `doctor` and backups, which must show what etcd holds.

use fleet_registry::{Records, Scope, Subscription};
use futures_util::{Stream, stream};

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

    /// Sends what `describe` makes of the scope's records, and again whenever that changes. The
    /// caller checks first that the daemon has joined.
    pub(crate) fn each_change<T: Clone + PartialEq, F: Fn(&Records) -> T>(
        &self,
        scope: Scope,
        describe: F,
    ) -> impl Stream<Item = Result<T, ApiError>> + use<T, F> {
        let start = (self.subscribe(scope), describe, None);
        stream::try_unfold(start, |(mut subscription, describe, last_sent)| async move {
            loop {
                let latest = describe(subscription.next().await?);
                if last_sent.as_ref() != Some(&latest) {
                    return Ok(Some((latest.clone(), (subscription, describe, Some(latest)))));
                }
            }
        })
    }
}
