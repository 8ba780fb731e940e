//! Reading files, secret values and images' pins, each when a machine needs it.

use std::collections::{BTreeMap, BTreeSet};

use etcd_client::KeyValue;
use fleet_client::SecretKeys;
use fleet_link::{InputRequest, Inputs, PinRequest};
use fleet_model::{ContentDigest, FileContents, Generation, SecretName, SecretValue, ValueId};

use crate::error::{DamagedRecord, Error};
use crate::etcd::list::ListOptions;
use crate::kinds::file::FileRecord;
use crate::kinds::pin::PinRecord;
use crate::kinds::secret::SecretRecord;
use crate::kinds::secret_value::SecretValueRecord;
use crate::registry::Registry;
use crate::schema::key::{Key, Selection};
use crate::schema::kind::Kind;

impl Registry {
    /// Fetches and decrypts all that the request names. The caller has checked that it may.
    pub async fn fetch_inputs(
        &self,
        request: &InputRequest,
        keys: &SecretKeys,
    ) -> Result<Inputs, Error> {
        let mut secrets = BTreeMap::new();
        for (name, generation) in &request.secrets {
            secrets.insert(name.clone(), self.secret_value(name, *generation, keys).await?);
        }
        let files = self.read_files(&request.files).await?;
        match request.files.iter().find(|digest| files.get(digest).is_none()) {
            Some(digest) => Err(Error::MissingFile(*digest)),
            None => Ok(Inputs { files, secrets }),
        }
    }

    /// The digest that an image is pinned to. Of the machines that propose one, the first wins.
    pub async fn pin_image(&self, request: &PinRequest) -> Result<Option<ContentDigest>, Error> {
        if let Some(proposal) = &request.proposal {
            let mut txn = self.transaction();
            txn.if_absent(&PinRecord::key(&request.id)).put::<PinRecord>(&request.id, proposal);
            // Whether or not this has won, the record now has the answer.
            self.commit(txn).await?;
        }
        self.get::<PinRecord>(&request.id).await
    }

    /// That value of a secret, or with no generation, the value in force.
    pub async fn secret_value(
        &self,
        name: &SecretName,
        generation: Option<Generation>,
        keys: &SecretKeys,
    ) -> Result<SecretValue, Error> {
        let missing = || Error::MissingValue(name.clone());
        let generation = match generation {
            Some(generation) => generation,
            None => self.get::<SecretRecord>(name).await?.ok_or_else(missing)?.in_force,
        };
        let id = ValueId { name: name.clone(), generation };
        let sealed = self.get::<SecretValueRecord>(&id).await?.ok_or_else(missing)?;
        keys.open(&id, &sealed).await.map_err(|error| Error::SecretKey(error.into()))
    }

    /// The contents of those of the files that are stored.
    pub async fn read_files(
        &self,
        digests: &BTreeSet<ContentDigest>,
    ) -> Result<FileContents, Error> {
        let keys: Vec<_> = digests.iter().map(FileRecord::key).map(Selection::One).collect();
        let mut found = Vec::new();
        let keep = |path: &str, kv: &KeyValue| {
            if let Some(digest) = FileRecord::id_in(path) {
                let damaged = |cause| DamagedRecord::new(path.to_owned(), cause);
                found.push(FileRecord::decode(&digest, kv.value()).map_err(damaged));
            }
        };
        self.list(&keys, keep).await?;
        Ok(found.into_iter().collect::<Result<_, _>>()?)
    }

    /// The selected keys that exist, each with the revision that wrote it. No value is read.
    pub(crate) async fn list_keys(
        &self,
        selections: &[Selection],
        revision: Option<i64>,
    ) -> Result<BTreeMap<Key, i64>, Error> {
        let mut keys = BTreeMap::new();
        let keep = |path: &str, kv: &KeyValue| {
            keys.insert(Key::new(path), kv.mod_revision());
        };
        self.list_with(ListOptions { revision, keys_only: true }, selections, keep).await?;
        Ok(keys)
    }

    /// The keys of all files and all secret values.
    pub(crate) async fn list_input_keys(
        &self,
        revision: Option<i64>,
    ) -> Result<BTreeMap<Key, i64>, Error> {
        self.list_keys(&[FileRecord::all(), SecretValueRecord::all()], revision).await
    }
}
