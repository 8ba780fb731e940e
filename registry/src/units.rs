//! Storing what commands have decided.

use std::collections::{BTreeMap, BTreeSet};

use fleet_model::stack::Ownership;
use fleet_model::{
    Liveness, Location, MachineId, MachineSettings, Placement, Unit, UnitName, Write,
};

use crate::commit::Conditional;
use crate::key::Key;
use crate::records::Assigned;
use crate::{Error, Records, Registry, codec};

/// A unit to take over from fleet, and the machine that has it.
pub struct Imported {
    pub name: UnitName,
    pub write: Write,
    pub machine: Option<MachineId>,
}

impl Registry {
    /// Stores each write unless its unit has changed since `seen`, and says which were stored.
    pub async fn store_units(
        &self,
        seen: &Records,
        writes: &[(&UnitName, &Write)],
    ) -> Result<Vec<bool>, Error> {
        self.prepare(seen, writes.iter().map(|(_, write)| *write).collect()).await?;
        let writes = writes.iter().map(|(name, write)| self.unit_write(seen, name, write));
        self.commit_units(writes.collect()).await
    }

    /// Stores each unit with its placement, and has the engine await machines that are not here.
    pub async fn import_units(
        &self,
        seen: &Records,
        units: &[Imported],
    ) -> Result<Vec<bool>, Error> {
        self.prepare(seen, units.iter().map(|unit| &unit.write).collect()).await?;
        self.await_machines(units.iter().filter_map(|unit| unit.machine.as_ref()).collect())
            .await?;

        let writes = units.iter().map(|Imported { name, write, machine }| {
            let mut txn = self.unit_write(seen, name, write);
            txn.put(&Key::Imported(name.clone()), Vec::new());
            if let (Write::Put(Unit { intent, .. }, _), Some(machine)) = (write, machine) {
                let (site, reason) =
                    (Location::On(machine.clone()), "fleet had put it there".into());
                let placement = Placement {
                    request: intent.request,
                    site,
                    reason,
                    tied_to: None,
                    refused_by: [].into(),
                    history: Default::default(),
                };
                txn.put(&Key::Placement(name.clone()), codec::encode_placement(&placement));
                txn.put(
                    &Key::Assignment(machine.clone(), name.clone()),
                    codec::encode_assignment(Assigned {
                        intent: *intent,
                        history: placement.history,
                    }),
                );
            }
            txn
        });
        self.commit_units(writes.collect()).await
    }

    /// Has the engine hold the units of those that are not alive, as after a mass loss.
    pub(crate) async fn await_machines(&self, machines: BTreeSet<&MachineId>) -> Result<(), Error> {
        let mut holds = Vec::new();
        for machine in machines {
            let mut txn = self.conditional();
            txn.if_written_at(&Key::Presence(machine.clone()), 0);
            txn.put(&Key::Roster(machine.clone()), codec::encode_attendance(Liveness::Held));
            holds.push(txn);
        }
        self.commit(&self.conditional(), holds).await.map(drop)
    }

    /// Stores each machine's settings unless they have changed since `seen`. Says whether all were.
    pub async fn store_settings(
        &self,
        seen: &Records,
        settings: &BTreeMap<MachineId, MachineSettings>,
    ) -> Result<bool, Error> {
        self.prepare(seen, Vec::new()).await?;
        let changed = settings.iter().filter(|&(id, new)| seen.settings(id) != Some(new));
        let writes: Vec<_> = changed
            .map(|(id, settings)| {
                let (key, mut txn) = (Key::Settings(id.clone()), self.conditional());
                txn.if_not_written_after(&key, seen.revision)
                    .put(&key, codec::encode_settings(settings));
                txn
            })
            .collect();
        Ok(!self.commit(&self.conditional(), writes).await?.applied.contains(&false))
    }

    /// Stores each unit's tags unless it has changed since `seen`. Says whether all were.
    pub async fn store_tags(
        &self,
        seen: &Records,
        tags: &BTreeMap<UnitName, Ownership>,
    ) -> Result<bool, Error> {
        let writes = tags.iter().filter(|&(name, tags)| seen.tags(name) != *tags).filter_map(
            |(name, tags)| {
                let (key, mut txn) = (Key::Unit(name.clone()), self.conditional());
                txn.if_written_at(&key, seen.unit_revision(name))
                    .put(&key, codec::encode_unit(seen.intent(name)?, tags));
                Some(txn)
            },
        );
        Ok(!self.commit_units(writes.collect()).await?.contains(&false))
    }

    fn unit_write(&self, seen: &Records, name: &UnitName, write: &Write) -> Conditional<'_> {
        let mut txn = self.conditional();
        if let Write::Put(Unit { intent, .. }, rank) = write {
            txn.if_exists(&Key::Text(intent.text));
            // A turn is the latest only while no other global has taken one.
            if rank.is_some() {
                txn.if_globals_not_written_after(seen.revision);
            }
        }
        write_unit(&mut txn, seen, name, write, &seen.tags(name));
        txn
    }

    async fn commit_units(&self, writes: Vec<Conditional<'_>>) -> Result<Vec<bool>, Error> {
        let mut each = self.conditional();
        each.put(&Key::UnitWrites, Vec::new());
        Ok(self.commit(&each, writes).await?.applied)
    }

    /// Text goes first and apart, so that a command's units fit one transaction however long
    /// their files are. So does the format, if a client gets to etcd before any daemon.
    pub(crate) async fn prepare(&self, seen: &Records, writes: Vec<&Write>) -> Result<(), Error> {
        if seen.header().is_none() {
            self.found_or_check_cluster().await?;
        }
        let mut puts = BTreeMap::new();
        for write in writes {
            if let Write::Put(Unit { spec, intent }, _) = write
                && !seen.texts.contains_key(&intent.text)
            {
                puts.entry(intent.text).or_insert_with(|| {
                    let mut txn = self.conditional();
                    txn.put(&Key::Text(intent.text), codec::encode_text(&spec.file));
                    txn
                });
            }
        }
        self.commit(&self.conditional(), puts.into_values().collect::<Vec<_>>()).await.map(drop)
    }
}

/// Adds the write, on the condition that the unit is as `seen`.
pub(crate) fn write_unit(
    txn: &mut Conditional,
    seen: &Records,
    name: &UnitName,
    write: &Write,
    tags: &Ownership,
) {
    let (unit_key, global_key) = (Key::Unit(name.clone()), Key::Global(name.clone()));
    txn.if_written_at(&unit_key, seen.unit_revision(name));
    match write {
        Write::Nothing => {}
        Write::Delete => _ = txn.delete(&unit_key).delete(&global_key),
        Write::Put(Unit { intent, .. }, rank) => {
            txn.put(&unit_key, codec::encode_unit(intent, tags));
            match rank {
                Some(rank) => txn.put(&global_key, codec::encode_global(intent, *rank)),
                None => txn.delete(&global_key),
            };
        }
    }
}
