//! The list of all kinds of record, gathered at link time from the files that declare them.

use std::any::TypeId;
use std::sync::{Arc, LazyLock};

use fleet_model::MachineId;

use super::key::{Key, Selection, folder_of};
use super::kind::{AgentAccess, InBackups, Kind, Share, Topic};
use super::table::{AnyTable, Table};

/// A [`Kind`]'s declaration as a value, for code that goes through all kinds.
pub(crate) struct KindInfo {
    pub folder: &'static str,
    pub topics: &'static [Topic],
    pub agent: AgentAccess,
    pub backup: InBackups,
    pub is_cached: bool,
    pub is_small: bool,
    pub type_id: fn() -> TypeId,
    pub new_table: fn() -> Arc<dyn AnyTable>,
    has_path: fn(&str) -> bool,
}

inventory::collect!(KindInfo);

/// A kind that [`register`] has been called for.
pub(crate) trait Registered: Kind {
    /// What stands in for its table in records that have none.
    fn empty_table() -> &'static Table<Self>;
}

/// Adds a kind to the catalog. Each kind's file calls it once.
macro_rules! register {
    ($kind:ty) => {
        inventory::submit!($crate::schema::catalog::KindInfo::of::<$kind>());

        impl $crate::schema::catalog::Registered for $kind {
            fn empty_table() -> &'static $crate::schema::table::Table<Self> {
                use $crate::schema::table::Table;
                static EMPTY: std::sync::LazyLock<Table<$kind>> =
                    std::sync::LazyLock::new(Table::new);
                &EMPTY
            }
        }
    };
}
pub(crate) use register;

impl KindInfo {
    pub const fn of<K: Kind>() -> Self {
        Self {
            folder: K::FOLDER,
            topics: K::TOPICS,
            agent: K::AGENT,
            backup: K::BACKUP,
            is_cached: K::IS_CACHED,
            is_small: K::IS_SMALL,
            type_id: TypeId::of::<K>,
            new_table: || Arc::new(Table::<K>::new()),
            has_path: |path| K::id_in(path).is_some(),
        }
    }

    /// Selects the records of this kind that concern the machine.
    pub fn share_of(&self, share: Share, machine: &MachineId) -> Selection {
        match share {
            Share::OwnKey => Selection::One(Key::new(format!("{}{machine}", self.folder))),
            Share::OwnFolder => Selection::Under(format!("{}{machine}/", self.folder)),
            Share::All => Selection::folder(self.folder),
        }
    }
}

/// Every kind, in the order of their keys.
pub(crate) fn kinds() -> &'static [&'static KindInfo] {
    static SORTED: LazyLock<Vec<&KindInfo>> = LazyLock::new(|| {
        let mut kinds = Vec::from_iter(inventory::iter::<KindInfo>);
        kinds.sort_by_key(|kind| kind.folder);
        kinds
    });
    &SORTED
}

/// The kinds that keep their records in the path's folder. Few folders have more than one.
pub(crate) fn kinds_near(path: &str) -> impl Iterator<Item = &'static KindInfo> {
    let folder = folder_of(path);
    let first = kinds().partition_point(|kind| kind.folder < folder);
    kinds()[first..].iter().copied().take_while(move |kind| kind.folder == folder)
}

/// The kind of the record at a path. It is `None` for a record that only a newer release knows.
pub(crate) fn kind_of(path: &str) -> Option<&'static KindInfo> {
    kinds_near(path).find(|kind| (kind.has_path)(path))
}

/// Gathers the selection that `select` makes for each kind, if it makes one.
pub(crate) fn select(select: impl Fn(&KindInfo) -> Option<Selection>) -> Vec<Selection> {
    let mut selections: Vec<_> = kinds().iter().filter_map(|kind| select(kind)).collect();
    // Kinds that share a folder are next to each other, and etcd refuses some repeated ranges.
    selections.dedup();
    selections
}

/// The records that tell a machine what to run.
pub(crate) fn followed_by(machine: &MachineId) -> Vec<Selection> {
    select(|kind| match kind.agent {
        AgentAccess::Follows(share) => Some(kind.share_of(share, machine)),
        _ => None,
    })
}

/// The records in which a machine says how its units are.
pub(crate) fn reported_by(machine: &MachineId) -> Vec<Selection> {
    select(|kind| match kind.agent {
        AgentAccess::Reports(share) => Some(kind.share_of(share, machine)),
        _ => None,
    })
}
