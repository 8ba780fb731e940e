//! The ways in which the guard's commands end badly.

use std::io;

use crate::storage::disk::DiskError;

/// Why the guard has failed. Any failure of the guard stops the fenced units.
#[derive(Debug, thiserror::Error)]
pub enum GuardError {
    #[error("this machine's lease is not certain to last, so fenced units may not run")]
    PermitEnded,
    #[error(transparent)]
    Disk(#[from] DiskError),
    #[error("cannot talk to systemd: {0}")]
    Systemd(#[from] io::Error),
}
