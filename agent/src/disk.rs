//! Reading and writing small files, on a file system that may be full.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use nix::sys::statvfs::{FsFlags, statvfs};

/// A file of up to this size has one block, however short it is now.
const BLOCK_BYTES: usize = 4096;

#[derive(Debug, thiserror::Error)]
#[error("cannot {action} {}: {cause}", path.display())]
pub struct DiskError {
    action: &'static str,
    path: PathBuf,
    cause: io::Error,
}

pub(crate) trait OnDisk<T> {
    /// Says in the error what was being done, and to which file.
    fn to(self, action: &'static str, path: &Path) -> Result<T, DiskError>;
}

impl<T> OnDisk<T> for io::Result<T> {
    fn to(self, action: &'static str, path: &Path) -> Result<T, DiskError> {
        self.map_err(|cause| DiskError { action, path: path.to_owned(), cause })
    }
}

/// For a write whose failure must not hold up the work that it belongs to.
pub(crate) fn log_failure(outcome: Result<(), DiskError>) {
    if let Err(error) = outcome {
        tracing::error!("{error}");
    }
}

/// Readers see the old contents or the new, never a part. The folder is made if it is missing.
pub(crate) fn write_whole(path: &Path, contents: &[u8]) -> Result<(), DiskError> {
    let draft = path.with_file_name(".draft");
    let replace = || fs::write(&draft, contents).and_then(|()| fs::rename(&draft, path));
    let outcome = match replace() {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            fs::create_dir_all(path.with_file_name("")).and_then(|()| replace())
        }
        Err(error) if error.kind() == ErrorKind::StorageFull && contents.len() <= BLOCK_BYTES => {
            overwrite(path, contents).map_err(|_| error)
        }
        outcome => outcome,
    };
    outcome.to("write", path)
}

/// A full disk has no block for a draft, but a file that exists has one already. Without this, a
/// full `/run` would end the fence's permit and so stop every fenced unit.
fn overwrite(path: &Path, contents: &[u8]) -> io::Result<()> {
    let mut file = fs::File::options().write(true).open(path)?;
    // Blanks cover the end of longer old contents in the same write, in case this process dies.
    let old_length = usize::try_from(file.metadata()?.len()).unwrap_or_default();
    let mut padded = contents.to_vec();
    padded.resize(contents.len().max(old_length), b' ');
    file.write_all(&padded)?;
    file.set_len(contents.len() as u64)
}

pub(crate) fn read_if_present(path: &Path) -> Result<Option<String>, DiskError> {
    match fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some).to("read", path),
    }
}

pub(crate) fn has_contents(path: &Path, contents: &[u8]) -> bool {
    fs::read(path).is_ok_and(|found| found == contents)
}

pub(crate) fn write_if_changed(path: &Path, contents: &[u8]) -> Result<(), DiskError> {
    if has_contents(path, contents) { Ok(()) } else { write_whole(path, contents) }
}

pub(crate) fn remove_if_present(path: &Path) -> Result<(), DiskError> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        outcome => outcome.to("remove", path),
    }
}

/// How much could be written in new files in the folder, or where it would be made.
pub(crate) fn free_bytes(folder: &Path) -> u64 {
    const INODES_FOR_A_UNIT: u64 = 8;
    let Some(stats) = folder.ancestors().find_map(|path| statvfs(path).ok()) else { return 0 };
    // A file system that does not count its inodes says that it has none at all.
    let lacks_inodes = stats.files() > 0 && stats.files_free() < INODES_FOR_A_UNIT;
    if lacks_inodes || stats.flags().contains(FsFlags::ST_RDONLY) {
        return 0;
    }
    stats.blocks_free().saturating_mul(stats.fragment_size())
}
