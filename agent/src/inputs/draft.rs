//! Folders that are removed unless they are put to use.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::layout::{Access, create_folder};
use crate::storage::disk::{DiskContext, DiskError, file_name, log_failure};

/// No unit, digest or secret has a name that begins so.
const PREFIX: &str = "+draft-";

/// A folder that is removed when this is dropped. It may hold gigabytes, so that happens in the
/// background.
pub(crate) struct Draft(PathBuf);

impl Draft {
    /// A new path in `parent`, at which there is nothing yet.
    pub(super) fn reserve(parent: &Path) -> Self {
        Self(parent.join(format!("{PREFIX}{:016x}", fastrand::u64(..))))
    }

    /// A new, empty folder in `parent`.
    pub fn create(parent: &Path, access: Access) -> Result<Self, DiskError> {
        let draft = Self::reserve(parent);
        create_folder(draft.path(), access)?;
        Ok(draft)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Gives the folder its lasting name, in place of whatever has had that.
    pub(super) fn keep_as(mut self, path: &Path) -> Result<(), DiskError> {
        discard(path)?;
        fs::rename(&self.0, path).context("write", path)?;
        self.0 = PathBuf::new();
        Ok(())
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let path = std::mem::take(&mut self.0);
        if path.as_os_str().is_empty() {
            return;
        }
        let remove = move || {
            let outcome =
                if path.is_dir() { fs::remove_dir_all(&path) } else { fs::remove_file(&path) };
            if outcome.as_ref().is_err_and(|error| error.kind() != ErrorKind::NotFound) {
                log_failure(outcome.context("remove", &path));
            }
        };
        match tokio::runtime::Handle::try_current() {
            Ok(runtime) => drop(runtime.spawn_blocking(remove)),
            Err(_) => remove(),
        }
    }
}

/// Frees the name of a file or folder at once, and its space soon after. There need be none.
pub(super) fn discard(path: &Path) -> Result<(), DiskError> {
    if path.symlink_metadata().is_err() {
        return Ok(());
    }
    let draft = Draft::reserve(&path.with_file_name(""));
    fs::rename(path, draft.path()).context("remove", path)
}

pub(super) fn is_draft(path: &Path) -> bool {
    file_name(path).is_some_and(|name| name.starts_with(PREFIX))
}
