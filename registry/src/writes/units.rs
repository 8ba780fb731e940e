//! Storing units.

use std::collections::BTreeMap;

use fleet_model::stack::Ownership;
use fleet_model::{FileContents, Unit, UnitName, UnitSpec, Write};

use super::files::if_inputs_unchanged;
use crate::audit::{Audit, Subject};
use crate::error::Error;
use crate::etcd::transaction::{Transaction, WriteOutcome};
use crate::kinds::global::{GlobalRecord, StoredGlobal};
use crate::kinds::text::TextRecord;
use crate::kinds::unit::{StoredUnit, UnitRecord};
use crate::kinds::unit_writes::UnitWritesRecord;
use crate::records::Records;
use crate::registry::Registry;
use crate::schema::ids::Singleton;
use crate::schema::kind::Kind;

impl Registry {
    /// Stores each write unless its unit has changed since `seen`, and says how each has ended.
    pub async fn store_units(
        &self,
        seen: &Records,
        writes: &[(&UnitName, &Write)],
        files: &FileContents,
        audit: &Audit,
    ) -> Result<Vec<WriteOutcome>, Error> {
        let specs = writes.iter().filter_map(|(_, write)| with_new_inputs(seen, write));
        let needed = specs.flat_map(|spec| spec.file.manifest().digests()).collect();
        self.store_files(&needed, files).await?;
        // One unit takes its text along, which saves the time of a write.
        if let [(name, write @ Write::Put(Unit { spec, intent }, _))] = writes
            && seen.table::<TextRecord>().get(&intent.text).is_none()
        {
            self.ensure_cluster(seen).await?;
            let mut txn = self.transaction();
            txn.put::<TextRecord>(&intent.text, &spec.file);
            add_unit_command(&mut txn, seen, name, write);
            return self.commit_units(vec![(Subject::Unit(name), txn)], audit).await;
        }
        self.store_texts(seen, writes.iter().map(|(_, write)| *write).collect()).await?;
        let writes = writes
            .iter()
            .map(|(name, write)| (Subject::Unit(name), self.unit_transaction(seen, name, write)));
        self.commit_units(writes.collect(), audit).await
    }

    /// Stores which stack each unit belongs to. It is a conflict if any has changed since `seen`.
    pub async fn store_ownership(
        &self,
        seen: &Records,
        ownerships: &BTreeMap<UnitName, Ownership>,
        audit: &Audit,
    ) -> Result<WriteOutcome, Error> {
        let mut writes = Vec::new();
        for (name, ownership) in ownerships {
            let Some(&intent) = seen.intent(name) else { continue };
            if seen.ownership(name) != *ownership {
                let mut txn = self.transaction();
                if_unit_unchanged(&mut txn, seen, name);
                txn.put::<UnitRecord>(name, &StoredUnit { intent, ownership: ownership.clone() });
                writes.push((Subject::Unit(name), txn));
            }
        }
        let outcomes = self.commit_units(writes, audit).await?;
        Ok(WriteOutcome::stored_if(!outcomes.contains(&WriteOutcome::Conflict)))
    }

    pub(super) fn unit_transaction(
        &self,
        seen: &Records,
        name: &UnitName,
        write: &Write,
    ) -> Transaction<'_> {
        let mut txn = self.transaction();
        if let Write::Put(Unit { intent, .. }, _) = write {
            // The leader deletes texts that nothing refers to.
            txn.if_exists(&TextRecord::key(&intent.text));
        }
        add_unit_command(&mut txn, seen, name, write);
        txn
    }

    pub(super) async fn commit_units(
        &self,
        writes: Vec<(Subject<'_>, Transaction<'_>)>,
        audit: &Audit,
    ) -> Result<Vec<WriteOutcome>, Error> {
        let mut mark = self.transaction();
        mark.put::<UnitWritesRecord>(&Singleton, &());
        self.commit_audited(&mark, writes, audit).await
    }

    /// Texts go first and apart, so that a command's units fit one transaction however long their
    /// files are.
    pub(super) async fn store_texts(
        &self,
        seen: &Records,
        writes: Vec<&Write>,
    ) -> Result<(), Error> {
        self.ensure_cluster(seen).await?;
        let mut new_texts = BTreeMap::new();
        for write in writes {
            if let Write::Put(Unit { spec, intent }, _) = write
                && seen.table::<TextRecord>().get(&intent.text).is_none()
            {
                new_texts.insert(intent.text, &spec.file);
            }
        }
        let mut puts = Vec::new();
        for (id, file) in new_texts {
            let mut txn = self.transaction();
            txn.put::<TextRecord>(&id, file);
            puts.push(txn);
        }
        self.commit_each(puts).await.map(drop)
    }
}

/// Adds a command's write, with every condition but that its text is stored.
fn add_unit_command(txn: &mut Transaction, seen: &Records, name: &UnitName, write: &Write) {
    // A turn is the latest only while no other global has taken one.
    if let Write::Put(_, Some(_rank)) = write {
        txn.if_none_written_after(&GlobalRecord::all(), seen.revision);
    }
    if with_new_inputs(seen, write).is_some() {
        if_inputs_unchanged(txn, seen);
    }
    add_unit_write(txn, seen, name, write, &seen.ownership(name));
}

/// The unit that the write stores, if that has inputs and is not the one that is stored.
fn with_new_inputs<'a>(seen: &Records, write: &'a Write) -> Option<&'a UnitSpec> {
    let Write::Put(Unit { spec, intent }, _) = write else { return None };
    let is_new = seen.intent(&spec.name).is_none_or(|stored| stored.text != intent.text);
    (is_new && spec.has_inputs()).then_some(spec)
}

/// Adds the condition that the unit's record is as `seen`, or absent if it was.
pub(crate) fn if_unit_unchanged(txn: &mut Transaction, seen: &Records, name: &UnitName) {
    txn.if_written_at(&UnitRecord::key(name), seen.table::<UnitRecord>().written_at(name));
}

/// Adds the write, on the condition that the unit is as `seen`.
pub(super) fn add_unit_write(
    txn: &mut Transaction,
    seen: &Records,
    name: &UnitName,
    write: &Write,
    ownership: &Ownership,
) {
    if_unit_unchanged(txn, seen, name);
    match write {
        Write::Nothing => {}
        Write::Delete => {
            txn.delete(&UnitRecord::key(name)).delete(&GlobalRecord::key(name));
        }
        Write::Put(unit, rank) => {
            let intent = unit.intent;
            txn.put::<UnitRecord>(name, &StoredUnit { intent, ownership: ownership.clone() });
            // Only an active global has a rank, and agents follow its own record.
            let global = rank.map(|rank| StoredGlobal { intent, rank });
            txn.put_or_delete::<GlobalRecord>(name, global.as_ref());
        }
    }
}
