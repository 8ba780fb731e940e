//! Reading and writing small files, on a file system that may be full.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use atomic_write_file::AtomicWriteFile;
use atomic_write_file::unix::OpenOptionsExt as _;
use nix::sys::statvfs::{FsFlags, statvfs};
use tempfile::TempPath;

/// A file of up to this size has one block, however short it is now.
const BLOCK_BYTES: usize = 4096;
/// Temporary files are named with this and some random letters. The name is hidden from systemd,
/// is no valid unit name, and does not grow with the name that the file is meant for.
const TEMPORARY_PREFIX: &str = ".draft";
/// Anyone may read a unit file, as `systemctl cat` does.
const FILE_MODE: u32 = 0o644;

/// A file operation that failed. Its text includes the cause, so the cause is not also its source.
#[derive(Debug, thiserror::Error)]
#[error("cannot {action} {}: {cause}", path.display())]
pub struct DiskError {
    action: &'static str,
    path: PathBuf,
    cause: io::Error,
}

/// Turns an [`io::Error`] into a [`DiskError`].
pub(crate) trait DiskContext<T> {
    /// Says in the error what was being done, and to which file.
    fn context(self, action: &'static str, path: &Path) -> Result<T, DiskError>;
}

impl<T> DiskContext<T> for io::Result<T> {
    fn context(self, action: &'static str, path: &Path) -> Result<T, DiskError> {
        self.map_err(|cause| DiskError { action, path: path.to_owned(), cause })
    }
}

/// Logs the failure of a write that must not hold up the work that it belongs to.
pub(crate) fn log_failure(outcome: Result<(), DiskError>) {
    if let Err(error) = outcome {
        tracing::error!("{error}");
    }
}

/// Replaces a file so that readers see the old contents or the new, and never a part. The folder is
/// made if it is missing. Nothing is synced, so the file may not outlast a crash of the host.
pub(crate) fn write_atomically(path: &Path, contents: &[u8]) -> Result<(), DiskError> {
    let folder = path.with_file_name("");
    let replaced = write_temporary(&folder, contents)
        .and_then(|temporary| temporary.persist(path).map_err(io::Error::from));
    let outcome = match replaced {
        Err(full) if full.kind() == ErrorKind::StorageFull && contents.len() <= BLOCK_BYTES => {
            // If this fails too, the lack of room is still the cause to report.
            overwrite_in_place(path, contents).map_err(|_| full)
        }
        outcome => outcome,
    };
    outcome.context("write", path)
}

/// Replaces a file that must outlast a power cut, and that only its owner may read.
pub(crate) fn write_durably(path: &Path, contents: &[u8]) -> Result<(), DiskError> {
    let write = || -> io::Result<()> {
        fs::create_dir_all(path.with_file_name(""))?;
        let mut file = AtomicWriteFile::options().mode(0o600).preserve_mode(false).open(path)?;
        file.write_all(contents)?;
        file.commit()
    };
    write().context("write", path)
}

/// Writes a new file in the folder, which is made if it is missing. The file is removed when the
/// result is dropped, unless it has been renamed into place.
pub(crate) fn write_temporary(folder: &Path, contents: &[u8]) -> io::Result<TempPath> {
    // The file is opened and written here, because tempfile's own calls add its random name to
    // their errors. A lasting error would then be logged and reported anew at every try.
    let open =
        |path: &Path| File::options().write(true).create_new(true).mode(FILE_MODE).open(path);
    let create = || tempfile::Builder::new().prefix(TEMPORARY_PREFIX).make_in(folder, open);
    let mut temporary = match create() {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            fs::create_dir_all(folder)?;
            create()?
        }
        outcome => outcome?,
    };
    temporary.as_file_mut().write_all(contents)?;
    Ok(temporary.into_temp_path())
}

/// Removes the temporary files that a daemon left in the folder when it was killed.
pub(crate) fn remove_temporaries(folder: &Path) -> Result<(), DiskError> {
    if !folder.exists() {
        return Ok(());
    }
    for path in list(folder)? {
        if file_name(&path).is_some_and(is_temporary) {
            remove_if_present(&path)?;
        }
    }
    Ok(())
}

/// A unit's name may begin as a temporary file's does, but it also has a dot before its type.
fn is_temporary(file_name: &str) -> bool {
    file_name.strip_prefix(TEMPORARY_PREFIX).is_some_and(|rest| !rest.contains('.'))
}

/// A full disk has no block for a temporary file, but a file that exists has one already. Without
/// this, a full `/run` would end the fence's permit and so stop every fenced unit.
fn overwrite_in_place(path: &Path, contents: &[u8]) -> io::Result<()> {
    let mut file = File::options().write(true).open(path)?;
    // Blanks cover the end of longer old contents in the same write, in case this process dies.
    let old_length = usize::try_from(file.metadata()?.len()).unwrap_or_default();
    let mut padded = contents.to_vec();
    padded.resize(contents.len().max(old_length), b' ');
    file.write_all(&padded)?;
    file.set_len(contents.len() as u64)
}

/// Like [`write_atomically`], but it leaves alone a file that has the contents already.
pub(crate) fn write_if_changed(path: &Path, contents: &[u8]) -> Result<(), DiskError> {
    if has_contents(path, contents) { Ok(()) } else { write_atomically(path, contents) }
}

/// Whether the file can be read, and holds exactly these bytes.
pub(crate) fn has_contents(path: &Path, contents: &[u8]) -> bool {
    fs::read(path).is_ok_and(|found| found == contents)
}

/// The file's text, or `None` if there is no such file.
pub(crate) fn read_if_present(path: &Path) -> Result<Option<String>, DiskError> {
    match fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some).context("read", path),
    }
}

/// Removes the file. It is no error if there is none.
pub(crate) fn remove_if_present(path: &Path) -> Result<(), DiskError> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        outcome => outcome.context("remove", path),
    }
}

/// The paths of all that is in the folder.
pub(crate) fn list(folder: &Path) -> Result<Vec<PathBuf>, DiskError> {
    let entries = fs::read_dir(folder).context("list", folder)?;
    entries.map(|entry| Ok(entry.context("list", folder)?.path())).collect()
}

/// The last part of the path, if it is text.
pub(crate) fn file_name(path: &Path) -> Option<&str> {
    path.file_name()?.to_str()
}

/// How much could be written in new files in the folder, or where the folder would be made.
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

/// Reads one of the kernel's random IDs.
pub(crate) fn kernel_id(name: &str) -> Result<String, DiskError> {
    let path = Path::new("/proc/sys/kernel/random").join(name);
    let text = fs::read_to_string(&path).context("read", &path)?;
    Ok(text.trim().to_owned())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use fleet_model::UnitName;

    use super::*;

    fn mode_of(path: &Path) -> u32 {
        path.metadata().unwrap().permissions().mode() & 0o777
    }

    #[test]
    fn a_file_with_the_longest_name_is_written_in_a_new_folder_and_is_readable_by_all() {
        let dir = tempfile::tempdir().unwrap();
        let folder = dir.path().join("new");
        let path = folder.join("a".repeat(255));
        write_atomically(&path, b"old").unwrap();
        write_atomically(&path, b"new").unwrap();
        assert!(has_contents(&path, b"new"));
        assert_eq!(list(&folder).unwrap(), std::slice::from_ref(&path));

        // A plain file shows what the umask lets through.
        let plain = dir.path().join("plain");
        fs::write(&plain, "").unwrap();
        assert_eq!(mode_of(&path), mode_of(&plain) & 0o644);
    }

    #[test]
    fn a_temporary_file_is_no_unit_and_is_swept_up_without_any_unit() {
        let dir = tempfile::tempdir().unwrap();
        let left_behind = write_temporary(dir.path(), b"").unwrap().keep().unwrap();
        assert!(file_name(&left_behind).unwrap().parse::<UnitName>().is_err());

        let unit = dir.path().join(".draft.service");
        fs::write(&unit, "").unwrap();
        remove_temporaries(dir.path()).unwrap();
        assert_eq!(list(dir.path()).unwrap(), [unit]);
    }

    #[test]
    fn an_error_names_the_file_that_was_meant_and_not_the_temporary_one() {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("file"), "").unwrap();
        let path = dir.path().join("file/below");
        let error = write_atomically(&path, b"").unwrap_err();
        let expected = format!("cannot write {}: Not a directory (os error 20)", path.display());
        assert_eq!(error.to_string(), expected);
    }
}
