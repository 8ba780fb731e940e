//! Files that the command line names, where `-` is standard input or output.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt as _;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

use crate::output;

pub(crate) const STANDARD_STREAM: &str = "-";
/// Credentials and backups hold secrets, so only their owner may read them.
const PRIVATE_MODE: u32 = 0o600;

/// Reads a whole file.
pub(crate) fn read(path: &Path) -> Result<Vec<u8>> {
    let contents = if path == STANDARD_STREAM { read_stdin() } else { std::fs::read(path) };
    contents.with_context(|| format!("cannot read {}", path.display()))
}

/// Reads a file that must be small. No more of a large one is read than shows that it is.
pub(crate) fn read_at_most(path: &Path, limit: usize) -> Result<Vec<u8>> {
    let read = || -> io::Result<Vec<u8>> {
        let source: Box<dyn Read> = if path == STANDARD_STREAM {
            Box::new(io::stdin())
        } else {
            Box::new(File::open(path)?)
        };
        let mut contents = Vec::new();
        source.take(limit as u64 + 1).read_to_end(&mut contents)?;
        if contents.len() > limit {
            return Err(io::Error::other(format!("it is over {limit} bytes, which is the limit")));
        }
        Ok(contents)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

fn read_stdin() -> io::Result<Vec<u8>> {
    let mut contents = Vec::new();
    io::stdin().read_to_end(&mut contents)?;
    Ok(contents)
}

/// Whether a write to the path would destroy anything.
pub(crate) fn has_contents(path: &Path) -> bool {
    path != STANDARD_STREAM && path.metadata().is_ok_and(|file| file.is_file() && file.len() > 0)
}

/// Writes a file that only its owner can ever read. A failure leaves the old one whole.
pub(crate) fn write(path: &Path, contents: &str) -> Result<()> {
    if path == STANDARD_STREAM {
        output::print_file(contents);
        return Ok(());
    }
    replace(path, contents).with_context(|| format!("cannot write {}", path.display()))
}

fn replace(path: &Path, contents: &str) -> io::Result<()> {
    // A device or a pipe cannot be replaced, and keeps nothing. The kernel refuses a folder.
    let is_special = path.metadata().is_ok_and(|existing| !existing.is_file());
    if is_special || is_spelt_as_folder(path) {
        return std::fs::write(path, contents);
    }
    let path = if path.is_symlink() { link_target(path)? } else { path.to_owned() };
    // A temporary file is private from the start. Unlike `AtomicWriteFile`, it also works in a drop
    // folder, which the user may write to but not read.
    let mut file = NamedTempFile::new_in(path.with_file_name(""))?;
    file.write_all(contents.as_bytes())?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}

/// A rename would take `a/` or `a/.` for the file `a`, and replace that.
fn is_spelt_as_folder(path: &Path) -> bool {
    let spelling = path.as_os_str().as_encoded_bytes();
    spelling.ends_with(b"/") || spelling.ends_with(b"/.")
}

/// The file that a link leads to, which is made if it is missing. The kernel follows the link, so
/// that its rules on other users' links in shared folders apply.
fn link_target(link: &Path) -> io::Result<PathBuf> {
    File::options().append(true).create(true).mode(PRIVATE_MODE).open(link)?;
    link.canonicalize()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    #[test]
    fn a_file_that_is_written_through_a_link_is_private_whether_or_not_it_was_there() {
        let folder = tempfile::tempdir().unwrap();
        let public = folder.path().join("public");
        std::fs::write(&public, "old").unwrap();
        std::fs::set_permissions(&public, PermissionsExt::from_mode(0o644)).unwrap();
        for target in [folder.path().join("missing"), public] {
            let link = target.with_extension("link");
            symlink(target.file_name().unwrap(), &link).unwrap();
            write(&link, "secret").unwrap();
            assert!(link.is_symlink());
            assert_eq!(std::fs::read_to_string(&target).unwrap(), "secret");
            assert_eq!(target.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        }
    }

    #[test]
    fn a_file_is_not_replaced_through_a_name_that_is_spelt_as_a_folder() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("a");
        std::fs::write(&file, "old").unwrap();
        for name in ["a/", "a/.", "missing/"] {
            assert!(write(&folder.path().join(name), "new").is_err(), "{name}");
        }
        assert_eq!(std::fs::read_to_string(&file).unwrap(), "old");
        assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 1);
    }

    #[test]
    fn a_special_file_is_never_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let socket = folder.path().join("socket");
        let _listener = std::os::unix::net::UnixListener::bind(&socket).unwrap();
        // A socket stands in for a device, which only root can make. It cannot be opened.
        assert!(write(&socket, "secret").is_err());
        assert!(!socket.metadata().unwrap().is_file());
    }
}
