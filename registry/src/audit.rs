//! Finding out whether a mirror has lost an event, without building a second one.

use std::hash::{DefaultHasher, Hash, Hasher};

use crate::key::Key;
use crate::read::Reading;
use crate::{Records, Registry, Scope};

/// Stands for a set of records, each with the revision that wrote it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Digest(u64);

impl Digest {
    /// Adds a record, or takes it out again.
    pub fn toggle(&mut self, key: &Key, written: i64) {
        if key.is_mirrored() {
            let mut hasher = DefaultHasher::new();
            (key, written).hash(&mut hasher);
            self.0 ^= hasher.finish();
        }
    }
}

impl Registry {
    /// Whether etcd is found to have held just these records of the whole cluster, at their revision.
    pub(crate) fn audit(&self, records: &Records) -> impl Future<Output = bool> + use<> {
        let (registry, revision, expected) = (self.clone(), records.revision, records.digest);
        async move {
            let mut found = Digest::default();
            let toggle = |key, kv: &etcd_client::KeyValue| found.toggle(&key, kv.mod_revision());
            let reading = Reading::keys_at(revision);
            match registry.list_as(reading, Scope::Everything.selections(), toggle).await {
                Ok(_) if found == expected => return true,
                Ok(_) => {
                    tracing::warn!("a watch on etcd has lost an event; reading everything again")
                }
                Err(error) => tracing::debug!("revision {revision} cannot be audited: {error}"),
            }
            false
        }
    }
}
