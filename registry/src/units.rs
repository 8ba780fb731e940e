//! Storing what commands have decided.

use std::collections::BTreeMap;

use etcd_client::{Compare, CompareOp};
use fleet_model::{Unit, UnitName, Write};

use crate::key::{self, Key, Selection};
use crate::{Error, Records, Registry, codec};

impl Registry {
    /// Stores each write unless its unit has changed since `seen`, and says which were stored.
    pub async fn store_units(
        &self,
        seen: &Records,
        writes: &[(&UnitName, &Write)],
    ) -> Result<Vec<bool>, Error> {
        self.store_texts(seen, writes).await?;
        let globals = self.keys.range(&Selection::Under(key::GLOBALS.into()));
        let conditionals = writes.iter().map(|&(name, write)| {
            let (unit_key, global_key) = (Key::Unit(name.clone()), Key::Global(name.clone()));
            let mut txn = self.conditional();
            txn.if_written_at(&unit_key, seen.unit_revision(name));
            match write {
                Write::Nothing => &mut txn,
                Write::Delete => txn.delete(&unit_key).delete(&global_key),
                Write::Put(Unit { intent, .. }, rank) => {
                    txn.if_exists(&Key::Text(intent.text))
                        .put(&unit_key, codec::encode_unit(intent));
                    match *rank {
                        // A turn is the latest only while no other global has taken one.
                        Some(rank) => txn
                            .when(&global_key, |_| {
                                let start = globals.start.clone();
                                Compare::mod_revision(start, CompareOp::Less, seen.revision + 1)
                                    .with_range(globals.end.clone())
                            })
                            .put(&global_key, codec::encode_global(intent, rank)),
                        None => txn.delete(&global_key),
                    }
                }
            };
            txn
        });
        let mut each = self.conditional();
        each.put(&Key::UnitWrites, Vec::new());
        Ok(self.commit(&each, conditionals.collect()).await?.applied)
    }

    /// Text goes first and apart, so that a command's units fit one transaction however long
    /// their files are.
    async fn store_texts(
        &self,
        seen: &Records,
        writes: &[(&UnitName, &Write)],
    ) -> Result<(), Error> {
        let files = writes.iter().filter_map(|(_, write)| match write {
            Write::Put(unit, _) => Some((unit.intent.text, &unit.spec.file)),
            _ => None,
        });
        let new: BTreeMap<_, _> = files.filter(|(id, _)| !seen.texts.contains_key(id)).collect();
        let puts = new.into_iter().map(|(id, file)| {
            let mut txn = self.conditional();
            txn.put(&Key::Text(id), codec::encode_text(file));
            txn
        });
        self.commit(&self.conditional(), puts.collect()).await.map(drop)
    }
}
