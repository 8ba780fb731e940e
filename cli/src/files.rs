//! Files that the command line names, where `-` is standard input or output.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::output;

pub(crate) fn read(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let outcome = match path == "-" {
        true => io::stdin().read_to_end(&mut bytes).map(|_| bytes),
        false => std::fs::read(path),
    };
    outcome.with_context(|| format!("cannot read {}", path.display()))
}

pub(crate) fn has_contents(path: &Path) -> bool {
    path != "-" && path.metadata().is_ok_and(|file| file.is_file() && file.len() > 0)
}

/// Only its owner can read the new file, and a failure leaves the old one whole.
pub(crate) fn write(path: &Path, contents: &str) -> Result<()> {
    if path == "-" {
        output::print_file(contents);
        return Ok(());
    }
    replace(path, contents).with_context(|| format!("cannot write {}", path.display()))
}

fn replace(path: &Path, contents: &str) -> io::Result<()> {
    // A device or a pipe cannot be replaced, and keeps nothing.
    if path.metadata().is_ok_and(|existing| !existing.is_file()) {
        return std::fs::write(path, contents);
    }
    let path = if path.is_symlink() { target_of(path)? } else { path.to_owned() };
    let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    draft.write_all(contents.as_bytes())?;
    draft.as_file().sync_all()?;
    Ok(draft.persist(path).map(drop)?)
}

/// The file that a link leads to, which is made if it is missing. The kernel follows the link, so
/// that its rules on other users' links in shared folders apply.
fn target_of(link: &Path) -> io::Result<PathBuf> {
    File::options().append(true).create(true).mode(0o600).open(link)?;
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
}
