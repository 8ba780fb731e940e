//! The machine's copies of stored files. With them it can start its units while the cluster is down.

use std::fs;

use fleet_model::{ContentDigest, FileContents};

use super::layout::Layout;
use crate::storage::disk::{DiskError, write_durably};

/// Those of the files that are cached. A copy that is unreadable or damaged counts as missing, so
/// that it is fetched again.
pub(super) fn read(layout: &Layout, digests: impl Iterator<Item = ContentDigest>) -> FileContents {
    digests.filter_map(|digest| fs::read(layout.file(&digest)).ok()).collect()
}

pub(super) fn store(layout: &Layout, files: &FileContents) -> Result<(), DiskError> {
    files.iter().try_for_each(|(digest, contents)| write_durably(&layout.file(digest), contents))
}
