//! Puts a version's files and secrets where its unit finds them. This takes only renames.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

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
    /// This holds the service that Podman has made of a Quadlet file.
    pub(super) service: Option<Draft>,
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
        if let Some(service) = staged.service {
            service.keep_as(&self.service_folder_of(&spec.name))?;
        }
        let Some(folder) = staged.folder else { return Ok(()) };
        let parent = self.folders_of(&spec.name);
        create_folder(&parent, Access::Everyone)?;
        // A version may come back while the process still uses its earlier folder.
        let name = format!("{}.{:08x}", spec.version(), fastrand::u32(..));
        let target = parent.join(&name);
        folder.keep_as(&target)?;

        if spec.name.is_container() {
            replace_link(&self.link_in_container(&spec.name), Path::new(&name))?;
        }
        replace_link(&self.link_of(&spec.name), &target)
    }

    /// Takes away the link, the secrets and the service of a unit that has stopped. Its folders are collected later.
    pub fn uninstall(&self, name: &UnitName) -> Result<(), DiskError> {
        discard(&self.secrets_of(name))?;
        discard(&self.service_folder_of(name))?;
        disk::remove_if_present(&self.link_of(name))
    }

    /// Whether the unit would find its files and its secrets, if it were started now.
    pub fn is_intact(&self, spec: &UnitSpec) -> bool {
        let has_secrets = spec.runtime.secrets.is_empty()
            || credentials::is_complete(spec, &self.secrets_of(&spec.name));
        let has_service = self.service_of(&spec.name).is_none_or(|path| path.is_file());
        has_secrets && has_service && (!spec.has_folder() || self.has_folder(spec))
    }

    fn has_folder(&self, spec: &UnitSpec) -> bool {
        let Ok(folder) = fs::read_link(self.link_of(&spec.name)) else { return false };
        let is_of_version =
            file_name(&folder).is_some_and(|name| name.starts_with(&spec.version().to_string()));
        let stored = spec.file.manifest().files.keys().cloned();
        let rendered = spec.discovery().live_files.iter().filter_map(FilePath::rendered);
        let mut files = stored.chain(rendered);
        is_of_version && folder.is_dir() && files.all(|path| folder.join(path.as_str()).is_file())
    }
}

fn replace_link(link: &Path, target: &Path) -> Result<(), DiskError> {
    let new_link = Draft::reserve(&link.with_file_name(""));
    symlink(target, new_link.path()).context("link", link)?;
    fs::rename(new_link.path(), link).context("link", link)
}
