//! Deleting records while etcd is at its quota.
//!
//! A full etcd refuses every write that stores a value, so no leader can be elected and no plan
//! can be stored. Releases such as 3.4.23 refuse every transaction, even one that only deletes.
//! Plain deletions still work, so whoever destroys a unit also deletes what the leader would have.
//!
//! A plain deletion cannot carry a condition. That is safe here, because no command can store a
//! unit or a stack until an operator clears etcd's alarm.

use std::collections::BTreeSet;

use fleet_model::UnitName;
use fleet_model::stack::{Catalog, StackName};

use crate::error::Error;
use crate::etcd::transaction::Transaction;
use crate::kinds::global::GlobalRecord;
use crate::kinds::stack_writes::StackWritesRecord;
use crate::kinds::text::TextRecord;
use crate::kinds::unit::UnitRecord;
use crate::kinds::unit_writes::UnitWritesRecord;
use crate::records::Records;
use crate::registry::Registry;
use crate::schema::ids::Singleton;
use crate::schema::key::Key;
use crate::schema::kind::Kind;
use crate::scope::Scope;

impl Registry {
    /// Destroys units after etcd has refused that for lack of space. Their machines stop them.
    pub async fn purge_units(&self, names: &[UnitName]) -> Result<(), Error> {
        self.delete_units(names).await?;
        self.delete_leftovers().await
    }

    /// Deletes a stack with its descendants, after etcd has refused to store the rollout that
    /// would do so. Returns the units that it has destroyed.
    pub async fn purge_stack(
        &self,
        seen: &Records,
        name: &StackName,
    ) -> Result<Vec<UnitName>, Error> {
        let catalog = seen.catalog();
        let descendants = Catalog::descendants(&catalog.stacks, name).map(|(child, _)| child);
        let stacks: BTreeSet<_> = descendants.chain([name]).collect();
        let owned = stacks.iter().flat_map(|stack| catalog.owned_by(stack));
        let units: Vec<_> = owned.map(|(unit, _)| unit.clone()).collect();
        self.purge_units(&units).await?;

        // Children go before their parents, so a command that is cut short can be run again.
        let mut stacks = Vec::from_iter(stacks);
        stacks.sort_by_key(|stack| Catalog::descendants(&catalog.stacks, stack).count());
        for key in stacks.into_iter().flat_map(|stack| seen.keys_of_stack(stack)) {
            self.delete_unconditionally(&[key]).await?;
        }
        Ok(units)
    }

    /// Agents run a global from its own record, so that must never outlive the unit's.
    async fn delete_units(&self, names: &[UnitName]) -> Result<(), Error> {
        let globals: Vec<_> = names.iter().map(GlobalRecord::key).collect();
        self.delete_unconditionally(&globals).await?;
        let units: Vec<_> = names.iter().map(UnitRecord::key).collect();
        self.delete_unconditionally(&units).await
    }

    /// Deletes the assignments, rollout history and texts of destroyed units, whether or not etcd is
    /// full. It fails as `Superseded` if a command changes a unit or a stack meanwhile.
    pub async fn delete_leftovers(&self) -> Result<(), Error> {
        let mut seen = self.read(&Scope::Everything).await?;
        let mut unchanged = self.transaction();
        unchanged.if_not_written_after(&UnitWritesRecord::key(&Singleton), seen.revision);
        unchanged.if_not_written_after(&StackWritesRecord::key(&Singleton), seen.revision);

        let assignments = seen.orphaned_assignments();
        self.delete_even_if_full(&unchanged, &assignments).await?;
        // The texts that only those records used are now free to go.
        for key in &assignments {
            seen.apply(key.path(), None, None);
        }
        let mut rest = seen.orphaned_rollouts();
        rest.extend(seen.unused_texts().keys().map(TextRecord::key));
        self.delete_even_if_full(&unchanged, &rest).await
    }

    /// Deletes the keys if `guard` holds, or regardless of it if etcd is full.
    async fn delete_even_if_full(
        &self,
        guard: &Transaction<'_>,
        keys: &[Key],
    ) -> Result<(), Error> {
        let mut deletions = Vec::new();
        for key in keys {
            let mut txn = self.transaction();
            txn.delete(key);
            deletions.push(txn);
        }
        match self.commit_guarded(guard, deletions).await {
            Err(error) if error.is_out_of_space() => self.delete_unconditionally(keys).await,
            outcome => outcome.map(drop),
        }
    }
}
