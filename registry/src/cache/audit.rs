//! Finding out whether a cache of the whole cluster has lost an event, without building a second one.

use etcd_client::KeyValue;

use crate::error::Error;
use crate::etcd::list::ListOptions;
use crate::records::Digest;
use crate::registry::Registry;
use crate::schema::catalog::kind_of;
use crate::scope::Scope;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Audit {
    Passed,
    /// The cache differs from etcd, or etcd no longer has its revision.
    Failed,
    /// etcd did not answer. That says nothing against the cache, and if etcd is only busy, a new
    /// listing would make it busier.
    Unfinished,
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
        Ok(_) if found == expected => Audit::Passed,
        Ok(_) => {
            tracing::warn!("a watch on etcd has lost an event; reading everything again");
            Audit::Failed
        }
        Err(error) => {
            tracing::debug!("revision {revision} cannot be audited: {error}");
            if matches!(error, Error::Unreachable(_)) { Audit::Unfinished } else { Audit::Failed }
        }
    }
}
