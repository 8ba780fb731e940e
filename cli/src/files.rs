//! Files that the command line names, where `-` is standard input or output.

use std::io::{self, Read, Write};
use std::path::Path;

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
    if path.symlink_metadata().is_ok_and(|existing| !existing.is_file()) {
        return std::fs::write(path, contents);
    }
    let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    draft.write_all(contents.as_bytes())?;
    draft.as_file().sync_all()?;
    Ok(draft.persist(path).map(drop)?)
}
