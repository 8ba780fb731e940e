//! Where units' inputs are kept.
//!
//! Files are on disk, because `/run` is small and often `noexec`. Secrets are in the clear only in
//! `/run`, which is a tmpfs.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use fleet_model::{Artifact, ContentDigest, Packing, PinId, UnitName, ValueId};

use crate::settings::AgentSettings;
use crate::storage::disk::{DiskContext, DiskError};

/// The name of the folder of secrets, inside the runtime directory.
pub(super) const SECRETS: &str = "secrets";
/// The same, for the files that hold units' ports as variables.
pub(crate) const PORTS: &str = "ports";
/// The same, for the files that units see as `/etc/hosts`.
pub(crate) const HOSTS: &str = "hosts";

/// The file beside a generated service that names its image, for `Validate=`.
pub(crate) const IMAGE_VARIABLE_FILE: &str = "image.env";

/// Who may enter a folder.
#[derive(Clone, Copy)]
pub(crate) enum Access {
    /// A unit may run as any user.
    Everyone,
    Daemon,
}

/// The paths of one agent's inputs.
#[derive(Clone)]
pub(crate) struct Layout {
    lasting: PathBuf,
    runtime: PathBuf,
}

impl Layout {
    pub fn new(settings: &AgentSettings) -> Self {
        Self::at(&settings.lasting_directory, &settings.runtime_directory)
    }

    pub fn at(lasting: &Path, runtime: &Path) -> Self {
        Self { lasting: lasting.to_owned(), runtime: runtime.to_owned() }
    }

    /// Makes the folders. That waits for the first unit that needs them, and someone may have removed
    /// them since the last.
    pub(super) fn create(&self) -> Result<(), DiskError> {
        for folder in
            [&self.lasting, &self.runtime, &self.all_folders(), &self.links(), &self.validations()]
        {
            create_folder(folder, Access::Everyone)?;
        }
        for folder in [self.files(), self.artifacts(), self.sealed_secrets(), self.all_secrets()] {
            create_folder(&folder, Access::Daemon)?;
        }
        Ok(())
    }

    /// The cache of stored files, by digest.
    pub(super) fn files(&self) -> PathBuf {
        self.lasting.join("files")
    }

    pub(super) fn file(&self, digest: &ContentDigest) -> PathBuf {
        self.files().join(digest.to_string())
    }

    /// The cache of artifacts, unpacked.
    pub(super) fn artifacts(&self) -> PathBuf {
        self.lasting.join("artifacts")
    }

    /// The same bytes give another tree under another name, unless they are unpacked.
    pub(super) fn artifact_key(artifact: &Artifact) -> String {
        let digest = artifact.digest;
        if artifact.packing() != Packing::None {
            return digest.to_string();
        }
        let name = ContentDigest::of_bytes(artifact.name.as_str().as_bytes()).to_string();
        format!("{digest}-{name:.16}")
    }

    pub(super) fn artifact(&self, artifact: &Artifact) -> PathBuf {
        self.artifacts().join(Self::artifact_key(artifact))
    }

    /// The artifacts of each unit's latest versions.
    pub(super) fn recent_artifacts(&self) -> PathBuf {
        self.lasting.join("recent-artifacts")
    }

    /// The cache of secrets, encrypted with [`Self::host_key`].
    pub(super) fn sealed_secrets(&self) -> PathBuf {
        self.lasting.join("sealed")
    }

    pub(super) fn sealed_secret(&self, ValueId { name, generation }: &ValueId) -> PathBuf {
        self.sealed_secrets().join(format!("{name}@{}", generation.0))
    }

    pub(super) fn host_key(&self) -> PathBuf {
        self.lasting.join("sealing.key")
    }

    pub(super) fn all_folders(&self) -> PathBuf {
        self.lasting.join("folders")
    }

    /// The unit's folders: one for each version that its process may have files open in.
    pub fn folders_of(&self, unit: &UnitName) -> PathBuf {
        self.all_folders().join(unit.as_str())
    }

    pub(super) fn links(&self) -> PathBuf {
        self.runtime.join("files")
    }

    /// The link to the folder of the unit's installed version. Units name it by `%n`.
    pub fn link_of(&self, unit: &UnitName) -> PathBuf {
        self.links().join(unit.in_systemd().as_str())
    }

    pub fn all_secrets(&self) -> PathBuf {
        self.runtime.join(SECRETS)
    }

    pub fn secrets_of(&self, unit: &UnitName) -> PathBuf {
        self.all_secrets().join(Self::plain_name(unit))
    }

    /// The unit's name as a part of a path in its file. There, a backslash would be an escape, and a
    /// colon may be a separator.
    pub fn plain_name(unit: &UnitName) -> String {
        unit.as_str().replace('\\', "+").replace(':', ",")
    }

    /// The ports that the machine has chosen.
    pub fn allocated_ports(&self) -> PathBuf {
        self.lasting.join("ports")
    }

    pub fn all_port_variables(&self) -> PathBuf {
        self.runtime.join(PORTS)
    }

    pub fn port_variables_of(&self, unit: &UnitName) -> PathBuf {
        self.all_port_variables().join(Self::plain_name(unit))
    }

    pub fn all_hosts_files(&self) -> PathBuf {
        self.runtime.join(HOSTS)
    }

    pub fn hosts_file_of(&self, unit: &UnitName) -> PathBuf {
        self.all_hosts_files().join(Self::plain_name(unit))
    }

    /// Marks for the units that have yet to be told of their new live files.
    pub fn all_reload_marks(&self) -> PathBuf {
        self.runtime.join("reloads")
    }

    pub fn reload_mark_of(&self, unit: &UnitName) -> PathBuf {
        self.all_reload_marks().join(Self::plain_name(unit))
    }

    /// The last known endpoints of each service that the machine's units use.
    pub fn saved_services(&self) -> PathBuf {
        self.lasting.join("services")
    }

    /// The services that Podman's generator has made of Quadlet files.
    pub fn all_services(&self) -> PathBuf {
        self.runtime.join("generated")
    }

    pub fn service_folder_of(&self, unit: &UnitName) -> PathBuf {
        self.all_services().join(unit.as_str())
    }

    /// The file that systemd reads in place of a Quadlet file. Any other unit has none.
    pub fn service_of(&self, unit: &UnitName) -> Option<PathBuf> {
        unit.quadlet_kind()?;
        Some(self.service_folder_of(unit).join(unit.in_systemd().as_str()))
    }

    /// The digests that the images of the machine's units are pinned to.
    pub(super) fn pins(&self) -> PathBuf {
        self.lasting.join("pins")
    }

    pub fn pin(&self, id: &PinId) -> PathBuf {
        self.pins().join(id.to_string())
    }

    /// What a container finds as `/run/fleet/files/%n`. Its folder is mounted there whole, since a
    /// mount of one version's folder could not be switched.
    pub(super) fn link_in_container(&self, unit: &UnitName) -> PathBuf {
        self.folders_of(unit).join(unit.in_systemd().as_str())
    }

    /// What `Validate=` commands need while they run.
    pub(super) fn validations(&self) -> PathBuf {
        self.runtime.join("validate")
    }
}

/// Makes the folder if it is missing, and sets its mode whatever the umask.
pub(crate) fn create_folder(folder: &Path, access: Access) -> Result<(), DiskError> {
    let mode = match access {
        Access::Everyone => 0o755,
        Access::Daemon => 0o700,
    };
    fs::create_dir_all(folder).context("create", folder)?;
    fs::set_permissions(folder, Permissions::from_mode(mode)).context("create", folder)
}
