//! Finding out whether a cache of the whole cluster has lost an event, without building a second one.

use etcd_client::KeyValue;

use crate::etcd::list::ListOptions;
use crate::records::Digest;
use crate::registry::Registry;
use crate::schema::catalog::kind_of;
use crate::scope::Scope;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Audit {
    Passed,
    /// The cache differs from etcd, or etcd could not be asked.
    Failed,
}

/// Compares the digest of a cache with that of the keys which etcd held at the cache's revision.
pub(super) async fn audit(registry: Registry, revision: i64, expected: Digest) -> Audit {
    let mut found = Digest::default();
    let add = |path: &str, kv: &KeyValue| {
        if kind_of(path).is_some_and(|kind| kind.is_cached) {
            found.toggle(path, kv.mod_revision());
        }
    };
    let options = ListOptions { revision: Some(revision), keys_only: true };
    match registry.list_with(options, &Scope::Everything.selections(), add).await {
        Ok(_) if found == expected => return Audit::Passed,
        Ok(_) => tracing::warn!("a watch on etcd has lost an event; reading everything again"),
        Err(error) => tracing::debug!("revision {revision} cannot be audited: {error}"),
    }
    Audit::Failed
}
