//! The decoded records of one kind.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;

use etcd_client::KeyValue;
use fleet_link::SessionId;
use fleet_model::{MachineId, RecordChange, Transition, UnitName};
use imbl::OrdMap;

use super::ids::UnitOnMachine;
use super::key::Selection;
use super::kind::Kind;
use crate::error::{DamagedRecord, Error};

/// A record as etcd or a backup has it.
#[derive(Clone, Copy, Default)]
pub(crate) struct RawRecord<'a> {
    pub bytes: &'a [u8],
    pub created: i64,
    pub modified: i64,
    pub lease: i64,
}

impl<'a> From<&'a KeyValue> for RawRecord<'a> {
    fn from(kv: &'a KeyValue) -> Self {
        Self {
            bytes: kv.value(),
            created: kv.create_revision(),
            modified: kv.mod_revision(),
            lease: kv.lease(),
        }
    }
}

/// A record's value, with what etcd says about its key.
#[derive(Clone)]
pub(crate) struct Entry<T> {
    pub value: T,
    /// The revision that created the key.
    pub created: i64,
    /// The revision that last wrote it.
    pub modified: i64,
    /// The session that it ends with. The ID is zero for a record that lasts.
    pub session: SessionId,
}

impl<T> Entry<T> {
    fn new(value: T, raw: RawRecord) -> Self {
        Self { value, created: raw.created, modified: raw.modified, session: SessionId(raw.lease) }
    }
}

pub(crate) struct Table<K: Kind> {
    /// A copy shares the map's nodes until one of the two changes them, so it costs almost nothing.
    pub entries: OrdMap<K::Id, Arc<Entry<K::Value>>>,
    /// A record that cannot be read is kept apart, because it must not pass for a deleted one.
    pub damaged: BTreeMap<K::Id, Entry<DamagedRecord>>,
}

impl<K: Kind> Table<K> {
    pub fn new() -> Self {
        Self { entries: OrdMap::new(), damaged: BTreeMap::new() }
    }

    /// The record's value, if it exists and can be read.
    pub fn get(&self, id: &K::Id) -> Option<&K::Value> {
        self.entries.get(id).map(|entry| &entry.value)
    }

    /// The record's value if it exists, or an error if it cannot be read.
    pub fn try_get(&self, id: &K::Id) -> Result<Option<&K::Value>, Error> {
        match self.damaged.get(id) {
            Some(damage) => Err(damage.value.clone().into()),
            None => Ok(self.get(id)),
        }
    }

    /// Whether the record exists, even if it cannot be read.
    pub fn exists(&self, id: &K::Id) -> bool {
        self.entries.contains_key(id) || self.damaged.contains_key(id)
    }

    /// The revision that last wrote the record, or 0 if there is none, as etcd compares it.
    pub fn written_at(&self, id: &K::Id) -> i64 {
        let readable = self.entries.get(id).map(|entry| entry.modified);
        readable.or_else(|| Some(self.damaged.get(id)?.modified)).unwrap_or_default()
    }

    /// The records that can be read, by ID.
    pub fn iter(&self) -> impl Iterator<Item = (&K::Id, &K::Value)> {
        self.entries.iter().map(|(id, entry)| (id, &entry.value))
    }

    /// The IDs of the records that can be read.
    pub fn ids(&self) -> impl Iterator<Item = &K::Id> {
        self.entries.keys()
    }

    /// The IDs of all records, those that cannot be read coming last.
    pub fn all_ids(&self) -> impl Iterator<Item = &K::Id> {
        self.entries.keys().chain(self.damaged.keys())
    }

    /// Copies a record from another table, if that has it.
    pub fn copy_record(&mut self, other: &Self, id: &K::Id) {
        if let Some(entry) = other.entries.get(id) {
            self.entries.insert(id.clone(), Arc::clone(entry));
        }
        if let Some(damage) = other.damaged.get(id) {
            self.damaged.insert(id.clone(), damage.clone());
        }
    }

    /// Decodes a record. One that cannot be read is noted as damaged.
    fn decode(&mut self, id: &K::Id, raw: RawRecord) -> Option<Arc<Entry<K::Value>>> {
        match K::decode(id, raw.bytes) {
            Ok(value) => Some(Arc::new(Entry::new(value, raw))),
            Err(cause) => {
                let damage = DamagedRecord::new(K::key(id).to_string(), cause);
                tracing::warn!("{damage}");
                self.damaged.insert(id.clone(), Entry::new(damage, raw));
                None
            }
        }
    }
}

impl<K: Kind<Id = UnitOnMachine>> Table<K> {
    /// One unit's records, by machine.
    pub fn of_unit(
        &self,
        unit: &UnitName,
    ) -> impl Iterator<Item = (&MachineId, &Arc<Entry<K::Value>>)> {
        let onwards = self.entries.range(UnitOnMachine::from_first_of(unit));
        onwards.take_while(move |(id, _)| id.unit == *unit).map(|(id, entry)| (&id.machine, entry))
    }
}

/// A table of any kind, for code that handles records by their paths.
pub(crate) trait AnyTable: Any + Send + Sync {
    /// Stores a record's new bytes, or with `None`, deletes it. If `changes` is given, the meaning
    /// of that is added to it. The answer is `None` if the path is not of this kind.
    fn apply(
        &mut self,
        path: &str,
        raw: Option<RawRecord>,
        changes: Option<&mut Vec<RecordChange>>,
    ) -> Option<Applied>;

    /// How many records can be read.
    fn len(&self) -> usize;

    fn damage(&self) -> Vec<&DamagedRecord>;

    /// Copies the selected records from another table of the same kind.
    fn copy_selected(&mut self, other: &dyn AnyTable, selection: &Selection);

    fn duplicate(&self) -> Arc<dyn AnyTable>;
}

/// A table has taken in a change.
pub(crate) struct Applied {
    /// The revision that had written the record before, if it existed.
    pub replaced: Option<i64>,
}

impl<K: Kind> AnyTable for Table<K> {
    fn apply(
        &mut self,
        path: &str,
        raw: Option<RawRecord>,
        changes: Option<&mut Vec<RecordChange>>,
    ) -> Option<Applied> {
        let id = K::id_in(path)?;
        let damage_before = self.damaged.remove(&id);
        let after = raw.filter(|_| K::IS_CACHED).and_then(|raw| self.decode(&id, raw));
        let before = match after.clone() {
            Some(entry) => self.entries.insert(id.clone(), entry),
            None => self.entries.remove(&id),
        };
        if let Some(changes) = changes {
            let [before, after] = [&before, &after].map(|it| it.as_ref().map(|it| &it.value));
            changes.push(K::change(&id, Transition { before, after }));
        }
        let replaced = before.map(|entry| entry.modified);
        Some(Applied { replaced: replaced.or(damage_before.map(|entry| entry.modified)) })
    }

    fn len(&self) -> usize {
        self.entries.len()
    }

    fn damage(&self) -> Vec<&DamagedRecord> {
        self.damaged.values().map(|entry| &entry.value).collect()
    }

    fn copy_selected(&mut self, other: &dyn AnyTable, selection: &Selection) {
        let Some(other) = (other as &dyn Any).downcast_ref::<Self>() else { return };
        if let Selection::One(key) = selection {
            if let Some(id) = K::id_in(key.path()) {
                self.copy_record(other, &id);
            }
            return;
        }
        for id in other.all_ids().filter(|id| selection.contains(K::key(id).path())) {
            self.copy_record(other, id);
        }
    }

    fn duplicate(&self) -> Arc<dyn AnyTable> {
        Arc::new(Self { entries: self.entries.clone(), damaged: self.damaged.clone() })
    }
}
