//! Why an artifact could not be had.

use std::io;

use fleet_model::ContentDigest;
use serde::{Deserialize, Serialize};

/// It holds its causes as text, because it is passed from one process to another.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum FetchError {
    #[error("the download failed: {0}")]
    Download(String),
    #[error("it has the wrong digest: the server sends sha256={0}")]
    WrongDigest(ContentDigest),
    #[error("it cannot be unpacked: {0}")]
    BadArchive(String),
    #[error("it is larger than {0} bytes; if that is right, add max_size= to its Artifact=")]
    TooLarge(u64),
    #[error("the disk is full, or would be left with too little room")]
    DiskFull,
    #[error("it cannot be written: {0}")]
    Disk(String),
    #[error("the process that fetches it has failed: {0}")]
    Process(String),
}

impl FetchError {
    pub(crate) fn of_disk(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::DiskFull,
            _ => Self::Disk(error.to_string()),
        }
    }

    pub(crate) fn of_archive(error: impl ToString) -> Self {
        Self::BadArchive(error.to_string())
    }

    /// Whether the artifact itself is at fault, so that another try would fetch all of it in vain.
    pub fn is_final(&self) -> bool {
        matches!(self, Self::WrongDigest(_) | Self::BadArchive(_) | Self::TooLarge(_))
    }

    /// Whether this machine is at fault, so that another might do better.
    pub fn is_of_disk(&self) -> bool {
        matches!(self, Self::DiskFull | Self::Disk(_))
    }
}
