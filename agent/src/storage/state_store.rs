//! The agent's own state. It outlives the daemon but, like the units, not a reboot.

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use fleet_link::{ClusterId, Progress};
use fleet_model::{Manifest, UnitName, UnitSpec};
use serde::{Deserialize, Serialize};

use super::disk::{self, DiskContext, DiskError};
use super::versioned;
use crate::state::UnitCheckpoint;

// These are the names in the state directory. Earlier and later daemons use them too.
const CHECKPOINTS: &str = "memory";
const CLUSTER: &str = "cluster";
const PROGRESS: &str = "progress";
const INSTANCE: &str = "instance";
const UNITS_DIRECTORY: &str = "units";
const RELOAD_DUE: &str = "reload-due";

/// The state directory, which is locked for as long as this value lives.
pub(crate) struct StateStore {
    folder: PathBuf,
    /// This tells the host from a clone of it that has the same boot ID.
    random_id: String,
    _lock: File,
}

/// What a unit's checkpoint file holds. This is a stored format.
#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct StoredCheckpoint {
    #[serde(flatten)]
    pub checkpoint: UnitCheckpoint,
    /// The part of the installed version that the unit's file does not show.
    #[serde(default, skip_serializing_if = "Manifest::is_empty")]
    pub manifest: Manifest,
}

impl StateStore {
    /// Opens and locks the folder. It fails if another daemon has it.
    pub fn open(folder: &Path) -> Result<Self, DiskError> {
        let checkpoints = folder.join(CHECKPOINTS);
        fs::create_dir_all(&checkpoints).context("create", folder)?;
        let lock = lock(folder)?;
        disk::log_failure(disk::remove_temporaries(folder));
        disk::log_failure(disk::remove_temporaries(&checkpoints));

        let random_id = match disk::read_if_present(&folder.join(INSTANCE))? {
            Some(saved) => saved,
            None => disk::kernel_id("uuid")?,
        };
        Ok(Self { folder: folder.to_owned(), random_id, _lock: lock })
    }

    /// An ID that is the same for every daemon of one boot of one host, and for no other.
    pub fn instance(&self) -> Result<String, DiskError> {
        Ok(format!("{}/{}", disk::kernel_id("boot_id")?, self.random_id))
    }

    /// Saves the random part of [`instance`](Self::instance) for the next daemon.
    pub fn save_instance(&self) -> Result<(), DiskError> {
        disk::write_if_changed(&self.folder.join(INSTANCE), self.random_id.as_bytes())
    }

    /// The cluster that the installed units came from.
    pub fn cluster(&self) -> Result<Option<ClusterId>, DiskError> {
        Ok(disk::read_if_present(&self.folder.join(CLUSTER))?.map(ClusterId))
    }

    pub fn set_cluster(&self, id: &ClusterId) -> Result<(), DiskError> {
        disk::write_atomically(&self.folder.join(CLUSTER), id.0.as_bytes())
    }

    /// How far the last accepted assignments had come in the registry's history.
    pub fn progress(&self) -> Result<Progress, DiskError> {
        versioned::read(&self.folder.join(PROGRESS))
    }

    pub fn set_progress(&self, progress: &Progress) -> Result<(), DiskError> {
        versioned::write(&self.folder.join(PROGRESS), progress)
    }

    /// The folder that the installed units' files are in.
    pub fn units_directory(&self) -> Result<Option<PathBuf>, DiskError> {
        Ok(disk::read_if_present(&self.folder.join(UNITS_DIRECTORY))?.map(PathBuf::from))
    }

    pub fn set_units_directory(&self, path: &Path) -> Result<(), DiskError> {
        let bytes = path.as_os_str().as_encoded_bytes();
        disk::write_if_changed(&self.folder.join(UNITS_DIRECTORY), bytes)
    }

    /// Whether systemd may be behind the files. The mark is set before files change, and stays
    /// until systemd is known to be up to date.
    pub fn is_reload_due(&self) -> bool {
        self.folder.join(RELOAD_DUE).exists()
    }

    pub fn set_reload_due(&self) -> Result<(), DiskError> {
        disk::write_atomically(&self.folder.join(RELOAD_DUE), b"")
    }

    pub fn clear_reload_due(&self) -> Result<(), DiskError> {
        disk::remove_if_present(&self.folder.join(RELOAD_DUE))
    }

    /// The units that have been installed during this boot, and not removed.
    pub fn checkpointed_units(&self) -> Result<BTreeSet<UnitName>, DiskError> {
        let paths = disk::list(&self.folder.join(CHECKPOINTS))?;
        Ok(paths.iter().filter_map(|path| disk::file_name(path)?.parse().ok()).collect())
    }

    /// The unit's checkpoint, or an empty one if it has none.
    pub fn load_checkpoint(&self, name: &UnitName) -> Result<StoredCheckpoint, DiskError> {
        versioned::read(&self.checkpoint_path(name))
    }

    /// Saves the checkpoint of the installed version `spec`, together with its manifest.
    pub fn save_checkpoint(
        &self,
        spec: &UnitSpec,
        checkpoint: &UnitCheckpoint,
    ) -> Result<(), DiskError> {
        let stored = StoredCheckpoint {
            checkpoint: checkpoint.clone(),
            manifest: spec.file.manifest().clone(),
        };
        versioned::write(&self.checkpoint_path(&spec.name), &stored)
    }

    pub fn remove_checkpoint(&self, name: &UnitName) -> Result<(), DiskError> {
        disk::remove_if_present(&self.checkpoint_path(name))
    }

    fn checkpoint_path(&self, name: &UnitName) -> PathBuf {
        self.folder.join(CHECKPOINTS).join(name.as_str())
    }
}

fn lock(folder: &Path) -> Result<File, DiskError> {
    let handle = File::open(folder).context("open", folder)?;
    let outcome = handle.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => io::Error::other("another fleetd is running; stop it first"),
        TryLockError::Error(error) => error,
    });
    outcome.context("lock", folder)?;
    Ok(handle)
}

#[cfg(test)]
mod tests {
    use fleet_model::Nonce;

    use super::*;
    use crate::state::StartState;
    use crate::tests::host::with_file;

    fn spec() -> UnitSpec {
        UnitSpec::best_effort("a.service".parse().unwrap(), "")
    }

    #[test]
    fn a_checkpoint_keeps_format_1() {
        let dir = tempfile::tempdir().unwrap();
        let store = StateStore::open(dir.path()).unwrap();
        let spec = spec();
        let other = "b.service".parse().unwrap();
        for (stored_start, start) in [
            (r#""not_yet""#, StartState::NotYet),
            (r#""made""#, StartState::Started),
            (r#"{"failed":"why"}"#, StartState::Failed("why".into())),
            (r#"{"stopped_with":["b.service",null]}"#, StartState::StoppedWith(other, None)),
        ] {
            let text = format!(
                r#"{{"format":1,"run":18446744073709551615,"request":2,"start":{stored_start},"pending":true,"trips":3}}"#
            );
            let checkpoint = UnitCheckpoint {
                run: Some(Nonce(u64::MAX)),
                request: Nonce(2),
                start,
                is_start_pending: true,
                fence_trips: 3,
                reload: Default::default(),
            };
            store.save_checkpoint(&spec, &checkpoint).unwrap();
            assert_eq!(fs::read_to_string(dir.path().join("memory/a.service")).unwrap(), text);

            let expected = StoredCheckpoint { checkpoint, manifest: Manifest::default() };
            assert_eq!(store.load_checkpoint(&spec.name).unwrap(), expected);
        }
    }

    #[test]
    fn a_manifest_is_stored_with_the_checkpoint() {
        let dir = tempfile::tempdir().unwrap();
        let store = StateStore::open(dir.path()).unwrap();
        let spec = with_file(&spec(), "1f");
        store.save_checkpoint(&spec, &UnitCheckpoint::default()).unwrap();

        let text = r#"{"format":1,"run":null,"request":0,"start":"not_yet","pending":false,"trips":0,"manifest":{"files":{"a.conf":{"digest":"20af2e45e35866cd1f34e50fd5eafda74d788071bf14617e65e375692704c7a7","size":2,"is_executable":false}},"secrets":{}}}"#;
        assert_eq!(fs::read_to_string(store.checkpoint_path(&spec.name)).unwrap(), text);
        assert_eq!(store.load_checkpoint(&spec.name).unwrap().manifest, *spec.file.manifest());
    }

    #[test]
    fn progress_keeps_format_1() {
        let dir = tempfile::tempdir().unwrap();
        let store = StateStore::open(dir.path()).unwrap();
        let path = dir.path().join("progress");
        let text = r#"{"format":1,"bookmark":{"epoch":2,"revision":9,"latest":["global/a.service",7]},"rewound":true}"#;
        fs::write(&path, text).unwrap();
        store.set_progress(&store.progress().unwrap()).unwrap();
        assert_eq!(fs::read_to_string(path).unwrap(), text);
    }

    #[test]
    fn one_daemon_at_a_time_has_the_state_and_each_has_the_same_instance() {
        let dir = tempfile::tempdir().unwrap();
        let first = StateStore::open(dir.path()).unwrap();
        let instance = first.instance().unwrap();
        first.save_instance().unwrap();

        let second = StateStore::open(dir.path());
        assert!(second.is_err_and(|error| error.to_string().contains("another fleetd")));

        drop(first);
        assert_eq!(StateStore::open(dir.path()).unwrap().instance().unwrap(), instance);
    }
}
