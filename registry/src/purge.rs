//! Deleting records while etcd is at its quota.
//!
//! A full etcd refuses every write that stores a value, so no leader can be elected and no plan
//! can be stored. Releases such as 3.4.23 refuse every transaction, even one that only deletes.
//! Plain deletions still work, so whoever destroys a unit also deletes what the leader would have.
//!
//! A plain deletion cannot carry a condition. That is safe here, because no command can store a
//! unit or a stack until an operator clears etcd's alarm.

use std::collections::BTreeSet;

use etcd_client::Client;
use fleet_model::UnitName;
use fleet_model::stack::{Catalog, StackName};
use futures_util::future::try_join_all;

use crate::commit::Conditional;
use crate::housekeeping::unused_texts;
use crate::key::Key;
use crate::{Error, Records, Registry, Scope};

/// etcd syncs concurrent requests to its disk together.
const DELETIONS_AT_ONCE: usize = 32;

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
            self.delete_plainly(&[key]).await?;
        }
        Ok(units)
    }

    /// Agents run a global from its own record, so that must never outlive the unit's.
    async fn delete_units(&self, names: &[UnitName]) -> Result<(), Error> {
        for key in [Key::Global, Key::Unit] {
            let keys: Vec<_> = names.iter().cloned().map(key).collect();
            self.delete_plainly(&keys).await?;
        }
        Ok(())
    }

    /// Deletes the orders, rollout history and texts of destroyed units, whether or not etcd is
    /// full. It fails as `Superseded` if a command changes a unit or a stack meanwhile.
    pub async fn delete_leftovers(&self) -> Result<(), Error> {
        let mut seen = self.read(&Scope::Everything).await?;
        let mut unchanged = self.conditional();
        unchanged.if_not_written_after(&Key::UnitWrites, seen.revision);
        unchanged.if_not_written_after(&Key::StackWrites, seen.revision);

        let orders = seen.orphaned_orders();
        self.delete_even_if_full(&unchanged, &orders).await?;
        // The texts that only these orders used are now free to go.
        orders.into_iter().for_each(|key| seen.absorb(key, None));
        let mut rest = seen.orphaned_rollouts();
        rest.extend(unused_texts(&seen).into_iter().map(|(id, _)| Key::Text(id)));
        self.delete_even_if_full(&unchanged, &rest).await
    }

    /// Deletes the keys if `guard` holds, or regardless of it if etcd is full.
    pub(crate) async fn delete_even_if_full(
        &self,
        guard: &Conditional<'_>,
        keys: &[Key],
    ) -> Result<(), Error> {
        let mut deletions = Vec::new();
        for key in keys {
            let mut deletion = self.conditional();
            deletion.delete(key);
            deletions.push(deletion);
        }
        match self.commit(guard, deletions).await {
            Err(error) if error.is_out_of_space() => self.delete_plainly(keys).await,
            outcome => outcome.map(drop),
        }
    }

    /// Deletes the keys outside any transaction.
    pub(crate) async fn delete_plainly(&self, keys: &[Key]) -> Result<(), Error> {
        for batch in keys.chunks(DELETIONS_AT_ONCE) {
            let mut requests = Vec::new();
            for key in batch {
                let key = self.keys.of(key);
                requests.push(self.etcd.call(move |mut client: Client| {
                    let key = key.clone();
                    async move { client.delete(key, None).await }
                }));
            }
            try_join_all(requests).await?;
        }
        Ok(())
    }
}
