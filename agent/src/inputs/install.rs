//! Puts a version's files and secrets where its unit finds them. This takes only renames.

use std::fs;
use std::os::unix::fs::symlink;

use fleet_model::{FilePath, UnitName, UnitSpec};

use super::credentials;
use super::draft::{Draft, discard};
use super::layout::{Access, Layout, create_folder};
use crate::storage::disk::{self, DiskContext, DiskError, file_name};

/// What has been gathered for one version. Dropping it removes it.
#[derive(Default)]
pub(crate) struct StagedInputs {
    pub(super) folder: Option<Draft>,
    pub(super) secrets: Option<Draft>,
}

impl Layout {
    /// Installs the inputs of a unit that is not running.
    pub fn install(&self, spec: &UnitSpec, staged: StagedInputs) -> Result<(), DiskError> {
        discard(&self.folders_of(&spec.name))?;
        self.switch(spec, staged)
    }

    /// Installs the inputs of a unit that may be running. A reader sees all of the old files or all of
    /// the new. The old ones stay, because the process may have found its way into their folder.
    pub fn switch(&self, spec: &UnitSpec, staged: StagedInputs) -> Result<(), DiskError> {
        if let Some(secrets) = staged.secrets {
            secrets.keep_as(&self.secrets_of(&spec.name))?;
        }
        let Some(folder) = staged.folder else { return Ok(()) };
        let parent = self.folders_of(&spec.name);
        create_folder(&parent, Access::Everyone)?;
        // A version may come back while the process still uses its earlier folder.
        let target = parent.join(format!("{}.{:08x}", spec.version(), fastrand::u32(..)));
        folder.keep_as(&target)?;

        let link = self.link_of(&spec.name);
        let new_link = Draft::reserve(&self.links());
        symlink(&target, new_link.path()).context("link", &link)?;
        fs::rename(new_link.path(), &link).context("link", &link)
    }

    /// Takes away the link and the secrets of a unit that has stopped. Its folders are collected later.
    pub fn uninstall(&self, name: &UnitName) -> Result<(), DiskError> {
        discard(&self.secrets_of(name))?;
        disk::remove_if_present(&self.link_of(name))
    }

    /// Whether the unit would find its files and its secrets, if it were started now.
    pub fn is_intact(&self, spec: &UnitSpec) -> bool {
        let has_secrets = spec.runtime.secrets.is_empty()
            || credentials::is_complete(spec, &self.secrets_of(&spec.name));
        has_secrets && (!spec.has_folder() || self.has_folder(spec))
    }

    fn has_folder(&self, spec: &UnitSpec) -> bool {
        let Ok(folder) = fs::read_link(self.link_of(&spec.name)) else { return false };
        let is_of_version =
            file_name(&folder).is_some_and(|name| name.starts_with(&spec.version().to_string()));
        let stored = spec.file.manifest().files.keys().map(FilePath::as_str);
        let rendered =
            spec.discovery().live_files.iter().filter_map(|it| it.as_str().strip_suffix(".j2"));
        let mut files = stored.chain(rendered);
        is_of_version && folder.is_dir() && files.all(|path| folder.join(path).is_file())
    }
}
