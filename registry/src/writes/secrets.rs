//! Storing secrets and their values.

use etcd_client::KeyValue;
use fleet_model::stack::Secret;
use fleet_model::{SealedValue, SecretName, ValueId};

use super::files::if_inputs_unchanged;
use crate::audit::Audit;
use crate::error::{DamagedRecord, Error};
use crate::etcd::transaction::{Transaction, WriteOutcome};
use crate::kinds::input_writes::InputWritesRecord;
use crate::kinds::secret::SecretRecord;
use crate::kinds::secret_value::SecretValueRecord;
use crate::kinds::stack_writes::StackWritesRecord;
use crate::kinds::unit_writes::UnitWritesRecord;
use crate::records::Records;
use crate::registry::Registry;
use crate::schema::ids::Singleton;
use crate::schema::key::Selection;
use crate::schema::kind::Kind;

/// A value as etcd has it.
pub struct StoredValue {
    pub id: ValueId,
    pub sealed: SealedValue,
    written_at: i64,
}

impl Registry {
    /// Stores a secret's record, with its new value if it has one.
    pub async fn store_secret(
        &self,
        seen: &Records,
        name: &SecretName,
        secret: &Secret,
        value: Option<(&ValueId, &SealedValue)>,
        audit: &Audit,
    ) -> Result<WriteOutcome, Error> {
        self.ensure_cluster(seen).await?;
        let mut txn = self.transaction();
        if_users_unchanged(&mut txn, seen);
        add_secret_write(&mut txn, seen, name, Some(secret));
        if let Some((id, sealed)) = value {
            txn.put::<SecretValueRecord>(id, sealed);
        }
        txn.audit(audit);
        Ok(self.commit(txn).await?.outcome())
    }

    /// Deletes a secret with all its values.
    pub async fn delete_secret(
        &self,
        seen: &Records,
        name: &SecretName,
        audit: &Audit,
    ) -> Result<WriteOutcome, Error> {
        let mut txn = self.transaction();
        if_users_unchanged(&mut txn, seen);
        add_secret_write(&mut txn, seen, name, None);
        txn.delete_all(&Selection::Under(format!("{}{name}/", SecretValueRecord::FOLDER)));
        txn.audit(audit);
        Ok(self.commit(txn).await?.outcome())
    }

    /// Every value of every secret.
    pub async fn sealed_values(&self) -> Result<Vec<StoredValue>, Error> {
        let mut values = Vec::new();
        let keep = |path: &str, kv: &KeyValue| {
            let Some(id) = SecretValueRecord::id_in(path) else { return };
            values.push(match SecretValueRecord::decode(&id, kv.value()) {
                Ok(sealed) => Ok(StoredValue { id, sealed, written_at: kv.mod_revision() }),
                Err(cause) => Err(DamagedRecord::new(path.to_owned(), cause)),
            });
        };
        self.list(&[SecretValueRecord::all()], keep).await?;
        Ok(values.into_iter().collect::<Result<_, _>>()?)
    }

    /// Stores values that have been encrypted anew. One that has been deleted meanwhile stays so.
    pub async fn replace_sealed_values(&self, values: &[StoredValue]) -> Result<(), Error> {
        let mut puts = Vec::new();
        for StoredValue { id, sealed, written_at } in values {
            let mut txn = self.transaction();
            txn.if_written_at(&SecretValueRecord::key(id), *written_at);
            txn.put::<SecretValueRecord>(id, sealed);
            puts.push(txn);
        }
        self.commit_each(puts).await.map(drop)
    }
}

/// Adds the condition that no unit and no rollout has begun to use a secret or a file since `seen`.
pub(crate) fn if_users_unchanged(txn: &mut Transaction, seen: &Records) {
    txn.if_not_written_after(&UnitWritesRecord::key(&Singleton), seen.revision);
    txn.if_not_written_after(&StackWritesRecord::key(&Singleton), seen.revision);
    if_inputs_unchanged(txn, seen);
}

/// Adds the write of a secret's record, on the condition that it is as `seen`.
pub(crate) fn add_secret_write(
    txn: &mut Transaction,
    seen: &Records,
    name: &SecretName,
    secret: Option<&Secret>,
) {
    txn.if_written_at(&SecretRecord::key(name), seen.table::<SecretRecord>().written_at(name));
    txn.put_or_delete::<SecretRecord>(name, secret);
    txn.put::<InputWritesRecord>(&Singleton, &());
}
