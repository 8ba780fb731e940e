//! Storing files. They go ahead of the records that refer to them, as they would not fit beside those.

use std::collections::BTreeSet;

use fleet_model::{ContentDigest, FileContents};

use crate::error::Error;
use crate::etcd::transaction::Transaction;
use crate::kinds::file::FileRecord;
use crate::kinds::input_writes::InputWritesRecord;
use crate::records::Records;
use crate::registry::Registry;
use crate::schema::ids::Singleton;
use crate::schema::key::Selection;
use crate::schema::kind::Kind;

impl Registry {
    /// Sees to it that each needed file is stored. What then refers to them must be written on the
    /// condition [`if_inputs_unchanged`], because the leader deletes files that nothing refers to.
    pub(crate) async fn store_files(
        &self,
        needed: &BTreeSet<ContentDigest>,
        given: &FileContents,
    ) -> Result<(), Error> {
        let keys: Vec<_> = needed.iter().map(FileRecord::key).map(Selection::One).collect();
        let stored = self.list_keys(&keys, None).await?;
        let mut puts = Vec::new();
        for digest in needed.iter().filter(|digest| !stored.contains_key(&FileRecord::key(digest)))
        {
            let mut txn = self.transaction();
            txn.put::<FileRecord>(digest, given.get(digest).ok_or(Error::MissingFile(*digest))?);
            puts.push(txn);
        }
        self.commit_each(puts).await.map(drop)
    }
}

/// Adds the condition that no secret has changed since `seen`, and no file has been deleted.
pub(crate) fn if_inputs_unchanged(txn: &mut Transaction, seen: &Records) {
    txn.if_not_written_after(&InputWritesRecord::key(&Singleton), seen.revision);
}
