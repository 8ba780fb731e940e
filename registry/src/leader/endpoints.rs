//! Storing the endpoints that the leader has decided on.

use fleet_model::{Endpoint, EndpointId};

use crate::error::{Error, RefusalKind, allowing};
use crate::kinds::endpoint::EndpointRecord;
use crate::leader::election::Leadership;

impl Leadership {
    /// Writes each endpoint, or with `None` deletes it. Only the leader writes these, one batch after
    /// another, so no write needs a condition of its own.
    pub async fn store_endpoints(
        &self,
        changes: &[(EndpointId, Option<Endpoint>)],
    ) -> Result<(), Error> {
        let mut writes = Vec::new();
        for (id, endpoint) in changes {
            let mut txn = self.registry.transaction();
            txn.put_or_delete::<EndpointRecord>(id, endpoint.as_ref());
            writes.push(txn);
        }
        // A full etcd must not keep the leader from its deletions.
        allowing(
            RefusalKind::OutOfSpace,
            self.registry.commit_guarded(&self.while_leading(), writes).await,
        )
    }
}
