//! Decoded records of any kinds, as they were at one revision.
//!
//! This file knows no particular kind. The methods that look records up are with their kinds.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use fleet_model::{PlacementOptions, RecordChange, UnitName, UnitSpec};

use crate::schema::catalog::{KindInfo, Registered, kinds_near};
use crate::schema::ids::unit_in;
use crate::schema::key::{Selection, folder_of};
use crate::schema::kind::Kind;
use crate::schema::table::{AnyTable, RawRecord, Table};

/// The records of one [`Scope`](crate::Scope) at one revision. A lookup outside that scope finds
/// nothing.
#[derive(Default)]
pub struct Records {
    pub(crate) revision: i64,
    pub(crate) digest: Digest,
    /// There are few kinds, so a search of this list is quicker than hashing.
    tables: Vec<KindTable>,
    /// Each unit's options as they were last parsed. An entry is used only while its text is the
    /// unit's, so a stale one does no harm.
    pub(crate) specs: HashMap<UnitName, Arc<UnitSpec>>,
    /// Those of the unit that was parsed last, for the next one to share.
    pub(crate) last_options: Arc<PlacementOptions>,
}

#[derive(Clone)]
struct KindTable {
    kind: &'static KindInfo,
    type_id: TypeId,
    /// A view of a cache shares the cache's table, and keeps it as it was if the cache changes.
    table: Arc<dyn AnyTable>,
}

/// A checksum of a set of records, each with the revision that wrote it. Their order does not count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Digest(u64);

impl Digest {
    /// Adds a record, or takes it out again.
    pub fn toggle(&mut self, path: &str, written_at: i64) {
        let mut hasher = DefaultHasher::new();
        (path, written_at).hash(&mut hasher);
        self.0 ^= hasher.finish();
    }
}

impl Records {
    pub(crate) fn table<K: Registered>(&self) -> &Table<K> {
        let found = self.tables.iter().find(|table| table.type_id == TypeId::of::<K>());
        let typed = found.and_then(|found| (&*found.table as &dyn Any).downcast_ref());
        typed.unwrap_or_else(|| K::empty_table())
    }

    /// Takes in a record that has been listed.
    pub(crate) fn insert(&mut self, path: &str, raw: RawRecord) {
        self.apply(path, Some(raw), None);
    }

    /// Takes in a record's new bytes, or with `None`, its deletion. If `changes` is given, the
    /// meaning of that is added to it. A record of an unknown kind is passed over.
    pub(crate) fn apply(
        &mut self,
        path: &str,
        raw: Option<RawRecord>,
        mut changes: Option<&mut Vec<RecordChange>>,
    ) {
        for kind in kinds_near(path) {
            let Some(table) = self.table_mut(kind) else { continue };
            let Some(applied) = table.apply(path, raw, changes.as_deref_mut()) else { continue };
            if kind.is_cached {
                for written_at in applied.replaced.into_iter().chain(raw.map(|raw| raw.modified)) {
                    self.digest.toggle(path, written_at);
                }
            }
            break;
        }
        // Otherwise the parsed options of destroyed units would pile up.
        if raw.is_none()
            && let Some(unit) = unit_in(path)
        {
            self.specs.remove(&unit);
        }
    }

    /// The kind's table, made if it is missing and copied if it is shared. So the answer is never
    /// `None`, though the compiler cannot know that.
    fn table_mut(&mut self, kind: &'static KindInfo) -> Option<&mut dyn AnyTable> {
        let index = self.index_of(kind);
        let table = &mut self.tables[index].table;
        if Arc::strong_count(table) > 1 {
            *table = table.duplicate();
        }
        Arc::get_mut(table)
    }

    fn index_of(&mut self, kind: &'static KindInfo) -> usize {
        let found = self.tables.iter().position(|table| std::ptr::eq(table.kind, kind));
        found.unwrap_or_else(|| {
            let table = (kind.new_table)();
            self.tables.push(KindTable { kind, type_id: (kind.type_id)(), table });
            self.tables.len() - 1
        })
    }

    /// Copies the selected records from `source`. A whole table is shared, which costs nothing.
    pub(crate) fn copy_selected(&mut self, source: &Self, selection: &Selection) {
        let folder = match selection {
            Selection::One(key) => folder_of(key.path()),
            Selection::Under(path) => folder_of(path),
            Selection::Before(_) => "",
        };
        for theirs in &source.tables {
            if selection.contains(theirs.kind.folder) {
                let index = self.index_of(theirs.kind);
                self.tables[index] = theirs.clone();
            } else if theirs.kind.folder == folder
                && let Some(ours) = self.table_mut(theirs.kind)
            {
                ours.copy_selected(&*theirs.table, selection);
            }
        }
    }

    /// Lets `edit` change one kind's table. The digest does not follow, so this is for copies only.
    pub(crate) fn edit<K: Kind>(&mut self, edit: impl FnOnce(&mut Table<K>)) {
        let kind = kinds_near(K::FOLDER).find(|kind| (kind.type_id)() == TypeId::of::<K>());
        let table = kind.and_then(|kind| self.table_mut(kind));
        if let Some(table) = table.and_then(|table| (table as &mut dyn Any).downcast_mut()) {
            edit(table);
        }
    }

    /// Takes over all the records of `source`, and keeps the parsed options.
    pub(crate) fn replace_with(&mut self, source: &Self) {
        self.tables.clone_from(&source.tables);
        self.revision = source.revision;
    }

    /// About how many records the selection has. One that is less than a whole kind counts as one.
    pub(crate) fn count_selected(&self, selection: &Selection) -> usize {
        if let Selection::One(_) = selection {
            return 1;
        }
        let whole = self.tables.iter().filter(|table| selection.contains(table.kind.folder));
        whole.map(|it| it.table.len()).sum::<usize>().max(1)
    }

    /// Drops every table, and keeps the parsed options.
    pub(crate) fn clear_tables(&mut self) {
        self.tables.clear();
    }

    /// Whether any record cannot be read.
    pub fn has_damage(&self) -> bool {
        self.tables.iter().any(|kind| !kind.table.damage().is_empty())
    }

    /// A line for each record that cannot be read, by key.
    pub fn damage(&self) -> Vec<String> {
        let mut damage: Vec<_> = self.tables.iter().flat_map(|kind| kind.table.damage()).collect();
        damage.sort_by_key(|damage| &damage.key);
        damage.into_iter().map(ToString::to_string).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kinds::lost::LostRecord;

    fn put(records: &mut Records, path: &str, since: u64) {
        let bytes = LostRecord::encode(&since);
        records.insert(path, RawRecord { bytes: &bytes, modified: 1, ..RawRecord::default() });
    }

    fn losses(records: &Records) -> Vec<String> {
        records.table::<LostRecord>().iter().map(|(id, since)| format!("{id}={since}")).collect()
    }

    #[test]
    fn a_copy_has_only_what_was_selected_and_does_not_follow_its_source() {
        let mut cache = Records::default();
        put(&mut cache, "lost/m1", 1);
        put(&mut cache, "lost/m2", 2);
        cache.insert("lost/m3", RawRecord { bytes: b"garbage", ..RawRecord::default() });

        let mut whole = Records::default();
        whole.copy_selected(&cache, &LostRecord::all());
        let mut one = Records::default();
        one.copy_selected(&cache, &Selection::folder("lost/m2"));
        put(&mut cache, "lost/m2", 9);
        cache.apply("lost/m1", None, None);

        assert_eq!(losses(&cache), ["m2=9"]);
        assert_eq!(losses(&whole), ["m1=1", "m2=2"]);
        assert_eq!(losses(&one), ["m2=2"]);
        assert!(whole.has_damage() && !one.has_damage());
    }

    #[test]
    fn a_deletion_takes_a_record_out_of_the_digest_again() {
        let mut records = Records::default();
        put(&mut records, "lost/m1", 1);
        assert_ne!(records.digest, Digest::default());
        records.apply("lost/m1", None, None);
        assert_eq!(records.digest, Digest::default());
    }
}
