//! Recovery: backups and restores, accepting a rewound etcd, and getting space back in a full one.

mod backup;
mod compare;
mod restore;
mod rewind;
mod space;

pub(crate) use restore::MAX_BACKUP_BYTES;
