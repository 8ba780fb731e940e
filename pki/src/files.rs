//! Reads and writes the files that hold keys, certificates and settings.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{OpenOptionsExt as _, PermissionsExt};
use std::path::Path;

use atomic_write_file::AtomicWriteFile;
use atomic_write_file::unix::OpenOptionsExt as _;

use crate::error::{Error, FileError};

/// The mode of a file that anyone may read.
pub(crate) const PUBLIC: u32 = 0o644;
/// The mode of a file that only its owner may read.
pub(crate) const PRIVATE: u32 = 0o600;

/// Replaces the file, and creates its folder if need be. Readers see the old contents or the new,
/// and after a power loss too.
///
/// The file gets exactly `mode`, whatever the umask, and belongs to this process's user.
pub fn write_atomically(path: &Path, contents: &str, mode: u32) -> Result<(), Error> {
    replace(path, contents, mode).map_err(Error::in_file(path))
}

fn replace(path: &Path, contents: &str, mode: u32) -> io::Result<()> {
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder)?;
    }
    let mut file = create_private_replacement(path)?;
    file.write_all(contents.as_bytes())?;
    file.set_permissions(Permissions::from_mode(mode))?;
    file.commit()
}

/// Whoever opens the temporary file can read what is written to it later, so it must be private from
/// the start. By default it would take the mode and the owner of the file that it replaces.
fn create_private_replacement(path: &Path) -> io::Result<AtomicWriteFile> {
    AtomicWriteFile::options().mode(PRIVATE).preserve_mode(false).preserve_owner(false).open(path)
}

/// Renames the file, unless there is none. It is under its new name after a power loss too.
pub(crate) fn rename_if_present(from: &Path, to: &Path) -> Result<(), Error> {
    let sync_folder = || fs::File::open(to.with_file_name(""))?.sync_all();
    match fs::rename(from, to) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        outcome => outcome.and_then(|()| sync_folder()).map_err(Error::in_file(to)),
    }
}

pub(crate) fn remove_if_present(path: &Path) -> Result<(), Error> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        outcome => outcome.map_err(Error::in_file(path)),
    }
}

/// Returns the text of a file that must exist.
pub(crate) fn read(path: &Path) -> Result<String, Error> {
    read_if_present(path)?.ok_or_else(|| Error::in_file(path)(FileError::Missing))
}

/// Returns the file's text, or `None` if there is no such file.
pub(crate) fn read_if_present(path: &Path) -> Result<Option<String>, Error> {
    match fs::read_to_string(path) {
        Ok(text) => Ok(Some(text)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(Error::File { path: path.into(), cause: error.into() }),
    }
}

#[cfg(test)]
mod tests {
    use std::error::Error as _;

    use super::*;
    use crate::FileError;

    fn mode_of(metadata: io::Result<fs::Metadata>) -> u32 {
        metadata.unwrap().permissions().mode() & 0o777
    }

    #[test]
    fn a_key_that_replaces_a_public_file_is_never_public() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("new/ca.key");
        // The usual umask would take the last bits away.
        write_atomically(&path, "old", 0o666).unwrap();
        assert_eq!(mode_of(path.metadata()), 0o666);

        let replacement = create_private_replacement(&path).unwrap();
        assert_eq!(mode_of(replacement.metadata()), PRIVATE);
        replacement.discard().unwrap();

        write_atomically(&path, "new", PRIVATE).unwrap();
        assert_eq!(mode_of(path.metadata()), PRIVATE);
        assert_eq!(read_if_present(&path).unwrap().unwrap(), "new");
        assert_eq!(fs::read_dir(path.parent().unwrap()).unwrap().count(), 1);
    }

    #[test]
    fn an_error_names_the_file_and_gives_its_cause_once() {
        let folder = tempfile::tempdir().unwrap();
        let error = read_if_present(folder.path()).unwrap_err();
        let Error::File { cause: FileError::Io(cause), .. } = &error else { panic!("{error:?}") };
        assert_eq!(error.to_string(), format!("cannot use {}: {cause}", folder.path().display()));
        assert!(error.source().is_none());
    }
}
