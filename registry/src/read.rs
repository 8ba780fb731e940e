//! Reading a scope straight from etcd.

use etcd_client::KeyValue;

use crate::error::{DamagedRecord, Error};
use crate::kinds::cluster::ClusterRecord;
use crate::records::Records;
use crate::registry::Registry;
use crate::schema::ids::Singleton;
use crate::schema::key::{Key, Selection};
use crate::schema::kind::Kind;
use crate::scope::{Pass, Scope};

/// The answer to a read of one key.
pub(crate) struct Lookup {
    /// etcd's revision at the time.
    pub revision: i64,
    pub found: Option<KeyValue>,
}

impl Registry {
    /// The scope's records as etcd has them now. A write that depends on them should be made from
    /// these. An answer that changes nothing can come from a [`SharedCache`](crate::SharedCache).
    pub async fn read(&self, scope: &Scope) -> Result<Records, Error> {
        self.read_again(scope, &Records::default()).await
    }

    /// A text never changes, so those that `earlier` has are neither fetched nor parsed again.
    pub(crate) async fn read_again(
        &self,
        scope: &Scope,
        earlier: &Records,
    ) -> Result<Records, Error> {
        let mut records = self.read_unchecked(scope).await?;
        records.check_usable()?;
        if !scope.lists_texts() {
            records.inherit_texts(earlier);
        }
        records.inherit_specs(earlier);
        self.fetch_references(scope, &mut records, Pass::First).await?;
        Ok(records)
    }

    /// The selected records alone, even if they may not be acted on.
    pub(crate) async fn read_unchecked(&self, scope: &Scope) -> Result<Records, Error> {
        let mut records = Records::default();
        let keep = |path: &str, kv: &KeyValue| {
            if scope.keeps(path) {
                records.insert(path, kv.into());
            }
        };
        records.revision = self.list(&scope.selections(), keep).await?;
        Ok(records)
    }

    pub(crate) async fn fetch_references(
        &self,
        scope: &Scope,
        records: &mut Records,
        pass: Pass,
    ) -> Result<(), Error> {
        let missing = scope.missing_references(records, pass);
        let missing: Vec<_> = missing.into_iter().map(Selection::One).collect();
        self.list(&missing, |path, kv| records.insert(path, kv.into())).await?;
        Ok(())
    }

    pub(crate) async fn look_up(&self, key: Key) -> Result<Lookup, Error> {
        let mut found = None;
        let revision = self.list(&[Selection::One(key)], |_, kv| found = Some(kv.clone())).await?;
        Ok(Lookup { revision, found })
    }

    /// One record as etcd has it, if it exists.
    pub(crate) async fn get_raw<K: Kind>(&self, id: &K::Id) -> Result<Option<KeyValue>, Error> {
        Ok(self.look_up(K::key(id)).await?.found)
    }

    /// One record's value, if it exists.
    pub(crate) async fn get<K: Kind>(&self, id: &K::Id) -> Result<Option<K::Value>, Error> {
        let Some(stored) = self.get_raw::<K>(id).await? else { return Ok(None) };
        let damaged = |cause| DamagedRecord::new(K::key(id).to_string(), cause);
        Ok(Some(K::decode(id, stored.value()).map_err(damaged)?))
    }

    /// etcd's revision now. Every write that has been acknowledged is at or before it.
    pub(crate) async fn current_revision(&self) -> Result<i64, Error> {
        // Every account may read this key.
        Ok(self.look_up(ClusterRecord::key(&Singleton)).await?.revision)
    }

    /// Whether any daemon or client has set a cluster up in this etcd.
    pub async fn has_cluster(&self) -> Result<bool, Error> {
        Ok(self.get_raw::<ClusterRecord>(&Singleton).await?.is_some())
    }
}
