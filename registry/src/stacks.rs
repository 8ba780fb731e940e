//! Storing stacks: operators begin and steer rollouts, and the leader advances them.

use std::collections::BTreeMap;

use fleet_model::stack::{Edit, Stack, StackName, StackWrite};
use fleet_model::{Global, MachineId, UnitName, Write};

use crate::commit::Conditional;
use crate::key::Key;
use crate::units::write_unit;
use crate::{ENGINE, Error, Leadership, Records, Registry, Stored, chronicle, codec};

/// How many templates and units of no stack keep their rollouts' history.
const UNDECLARED_KEPT: usize = 100;

impl Registry {
    /// Says whether all that the write was made from is as `seen`.
    pub async fn store_stack(&self, seen: &Records, write: &StackWrite) -> Result<bool, Error> {
        self.prepare(seen, Vec::new()).await?;
        let mut txn = self.conditional();
        write_stack(&mut txn, seen, write);
        Ok(self.commit_one(txn).await?.is_some())
    }

    pub(crate) fn deletions_of_old_rollouts(&self, seen: &Records) -> Vec<Conditional<'_>> {
        let is_over = |(name, stack): &(&StackName, &Stack)| {
            !name.is_declared() && !stack.rollout.state.is_open()
        };
        let mut over: Vec<_> = seen.stacks().filter(is_over).map(|(name, _)| name).collect();
        over.sort_by_key(|name| seen.stack_revision(name));
        let deletions = over.into_iter().rev().skip(UNDECLARED_KEPT).map(|name| {
            let mut txn = self.conditional();
            write_head(&mut txn, seen, name, None);
            txn
        });
        deletions.collect()
    }
}

impl Leadership {
    /// Stores each write unless what it was made from has changed, which brings another pass.
    pub async fn store_rollouts(
        &self,
        seen: &Records,
        writes: &[StackWrite],
        stale: &[(MachineId, UnitName)],
    ) -> Result<Stored, Error> {
        let deletions = stale.iter().map(|(machine, name)| {
            let mut txn = self.registry.conditional();
            txn.delete(&Key::Staged(machine.clone(), name.clone()));
            txn
        });
        let mut stored = Stored(
            self.registry
                .commit(&self.while_leading(), deletions.collect::<Vec<_>>())
                .await?
                .revision,
        );
        // Each goes alone: two may carry the same text, and etcd refuses a key that is put twice.
        for write in writes {
            let mut txn = self.while_leading();
            write_stack(&mut txn, seen, write);
            if let Some(revision) = self.registry.commit_one(txn).await? {
                stored = Stored(Some(revision));
                self.registry.record(ENGINE, chronicle::rollout(seen, write)).await;
            }
        }
        Ok(stored)
    }
}

fn write_stack(txn: &mut Conditional, seen: &Records, write: &StackWrite) {
    let StackWrite { name, stack, revision, edits, staged } = write;
    write_head(txn, seen, name, stack.as_ref());
    if revision.is_some() || stack.is_none() {
        txn.if_not_written_after(&Key::StackWrites, seen.revision)
            .put(&Key::StackWrites, Vec::new());
    }
    if let Some((id, revision)) = revision {
        txn.put(&Key::Revision(name.clone(), *id), codec::encode_revision(revision));
    }
    let mut files = BTreeMap::new();
    for Edit { name, write, tags } in edits {
        write_unit(txn, seen, name, write, tags);
        if let Write::Put(unit, _) = write {
            files.insert(unit.intent.text, &unit.spec.file);
        }
    }
    for (machine, Global { unit, rank }) in staged {
        let name = &unit.spec.name;
        txn.if_written_at(&Key::Unit(name.clone()), seen.unit_revision(name));
        txn.put(
            &Key::Staged(machine.clone(), name.clone()),
            codec::encode_global(&unit.intent, *rank),
        );
        files.insert(unit.intent.text, &unit.spec.file);
    }
    if !edits.is_empty() || !staged.is_empty() {
        txn.put(&Key::UnitWrites, Vec::new());
    }
    for (id, file) in files {
        match seen.texts.contains_key(&id) {
            true => txn.if_exists(&Key::Text(id)),
            false => txn.put(&Key::Text(id), codec::encode_text(file)),
        };
    }
}

/// The stack's own record, and the deletion of the revisions that it no longer needs.
fn write_head(txn: &mut Conditional, seen: &Records, name: &StackName, stack: Option<&Stack>) {
    let key = Key::Stack(name.clone());
    txn.if_written_at(&key, seen.stack_revision(name));
    match stack {
        Some(stack) => txn.put(&key, codec::encode_stack(stack)),
        None => txn.delete(&key),
    };
    for id in seen.revisions_of(name).difference(&stack.map(Stack::kept).unwrap_or_default()) {
        txn.delete(&Key::Revision(name.clone(), *id));
    }
}
