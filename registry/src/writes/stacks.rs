//! Storing stacks. Operators begin and steer rollouts, and the leader advances them.

use std::collections::BTreeMap;
use std::sync::Arc;

use fleet_model::stack::{Edit, Stack, StackName, StackWrite};
use fleet_model::{Global, Write};

use super::files::if_inputs_unchanged;
use super::units::{add_unit_write, if_unit_unchanged};
use crate::audit::Audit;
use crate::error::Error;
use crate::etcd::transaction::{Transaction, WriteOutcome};
use crate::kinds::global::StoredGlobal;
use crate::kinds::revision::{RevisionRecord, StackRevisionId};
use crate::kinds::stack::StackRecord;
use crate::kinds::stack_writes::StackWritesRecord;
use crate::kinds::staged::StagedRecord;
use crate::kinds::text::TextRecord;
use crate::kinds::unit_writes::UnitWritesRecord;
use crate::records::Records;
use crate::registry::Registry;
use crate::schema::ids::{Singleton, UnitOnMachine};
use crate::schema::kind::Kind;

/// How many templates and lone units keep the history of their rollouts.
const UNDECLARED_KEPT: usize = 100;

impl Registry {
    pub async fn store_stack(
        &self,
        seen: &Records,
        write: &StackWrite,
        audit: &Audit,
    ) -> Result<WriteOutcome, Error> {
        self.ensure_cluster(seen).await?;
        self.store_files_of(write).await?;
        let mut txn = self.transaction();
        add_stack_write(&mut txn, seen, write);
        txn.audit(audit);
        Ok(self.commit(txn).await?.outcome())
    }

    /// Stores the files of the write's new revision, if it has one.
    pub(crate) async fn store_files_of(&self, write: &StackWrite) -> Result<(), Error> {
        let Some((_, revision)) = &write.revision else { return Ok(()) };
        self.store_files(&revision.digests(), &write.files).await
    }

    pub(crate) fn deletions_of_old_rollouts(&self, seen: &Records) -> Vec<Transaction<'_>> {
        let ended = seen
            .stacks()
            .filter(|(name, stack)| !name.is_declared() && !stack.rollout.state.is_open());
        let mut ended: Vec<_> = ended.map(|(name, _)| name).collect();
        ended.sort_by_key(|name| seen.table::<StackRecord>().written_at(name));
        let mut deletions = Vec::new();
        for name in ended.into_iter().rev().skip(UNDECLARED_KEPT) {
            let mut txn = self.transaction();
            add_stack_record(&mut txn, seen, name, None);
            deletions.push(txn);
        }
        deletions
    }
}

/// Adds a stack's write, on the condition that the stack and the units that it edits are as `seen`.
pub(crate) fn add_stack_write(txn: &mut Transaction, seen: &Records, write: &StackWrite) {
    let StackWrite { name, stack, revision, edits, staged, files: _ } = write;
    add_stack_record(txn, seen, name, stack.as_ref());
    let changes_ownership = revision.is_some() || stack.is_none();
    if changes_ownership {
        txn.if_not_written_after(&StackWritesRecord::key(&Singleton), seen.revision);
        txn.put::<StackWritesRecord>(&Singleton, &());
    }
    if let Some((id, revision)) = revision {
        if_inputs_unchanged(txn, seen);
        txn.put::<RevisionRecord>(
            &StackRevisionId::new(name, *id),
            &Arc::new(Clone::clone(revision)),
        );
    }

    let mut texts = BTreeMap::new();
    for Edit { name, write, ownership } in edits {
        add_unit_write(txn, seen, name, write, ownership);
        if let Write::Put(unit, _) = write {
            texts.insert(unit.intent.text, &unit.spec.file);
        }
    }
    for (machine, Global { unit, rank }) in staged {
        let name = &unit.spec.name;
        if_unit_unchanged(txn, seen, name);
        let global = StoredGlobal { intent: unit.intent, rank: *rank };
        txn.put::<StagedRecord>(&UnitOnMachine::new(name, machine), &global);
        texts.insert(unit.intent.text, &unit.spec.file);
    }
    if !edits.is_empty() || !staged.is_empty() {
        txn.put::<UnitWritesRecord>(&Singleton, &());
    }
    for (id, file) in texts {
        if seen.table::<TextRecord>().get(&id).is_some() {
            txn.if_exists(&TextRecord::key(&id));
        } else {
            txn.put::<TextRecord>(&id, file);
        }
    }
}

/// Adds the stack's own record, and the deletion of the revisions that it no longer needs.
fn add_stack_record(
    txn: &mut Transaction,
    seen: &Records,
    name: &StackName,
    stack: Option<&Stack>,
) {
    txn.if_written_at(&StackRecord::key(name), seen.table::<StackRecord>().written_at(name));
    txn.put_or_delete::<StackRecord>(name, stack);
    let kept = stack.map(Stack::kept).unwrap_or_default();
    for id in seen.revisions_of(name).difference(&kept) {
        txn.delete(&RevisionRecord::key(&StackRevisionId::new(name, *id)));
    }
}
