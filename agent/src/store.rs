//! The agent's own state. It outlives the daemon but, like the units, not a reboot.

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use fleet_link::ClusterId;
use fleet_model::UnitName;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::disk::{
    DiskError, OnDisk, read_if_present, remove_if_present, write_if_changed, write_whole,
};
use crate::local::Memory;
use fleet_link::Progress;

const FORMAT: u32 = 1;
const MEMORIES: &str = "memory";
const CLUSTER: &str = "cluster";
const PROGRESS: &str = "progress";
const INSTANCE: &str = "instance";
const UNITS: &str = "units";
const RELOAD_DUE: &str = "reload-due";

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    #[serde(flatten)]
    contents: T,
}

pub(crate) struct Store {
    dir: PathBuf,
    /// Tells this host from a clone of it that has the same boot ID.
    random_id: String,
    _lock: File,
}

pub(crate) fn read_versioned<T: DeserializeOwned + Default>(path: &Path) -> Result<T, DiskError> {
    let Some(text) = read_if_present(path)? else { return Ok(T::default()) };
    let contents = match serde_json::from_str(&text) {
        Ok(Versioned { format: ..=FORMAT, contents }) => Ok(contents),
        Ok(Versioned { format, .. }) => Err(io::Error::other(format!("format {format} is new"))),
        Err(error) => Err(error.into()),
    };
    contents.to("read", path)
}

pub(crate) fn write_versioned(path: &Path, contents: &impl Serialize) -> Result<(), DiskError> {
    let text = serde_json::to_vec(&Versioned { format: FORMAT, contents });
    write_whole(path, &text.map_err(io::Error::from).to("write", path)?)
}

fn kernel_id(name: &str) -> Result<String, DiskError> {
    let path = Path::new("/proc/sys/kernel/random").join(name);
    fs::read_to_string(&path).map(|id| id.trim().to_owned()).to("read", &path)
}

impl Store {
    pub fn open(dir: &Path) -> Result<Self, DiskError> {
        fs::create_dir_all(dir.join(MEMORIES)).to("create", dir)?;
        let lock = File::open(dir).to("open", dir)?;
        let locked = lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => {
                io::Error::other("another fleetd is running; stop it first")
            }
            TryLockError::Error(error) => error,
        });
        locked.to("lock", dir)?;
        let random_id =
            read_if_present(&dir.join(INSTANCE))?.map_or_else(|| kernel_id("uuid"), Ok)?;
        Ok(Self { dir: dir.to_owned(), random_id, _lock: lock })
    }

    /// The same for every daemon of one boot of one host, and for no other.
    pub fn instance(&self) -> Result<String, DiskError> {
        Ok(format!("{}/{}", kernel_id("boot_id")?, self.random_id))
    }

    pub fn save_instance(&self) -> Result<(), DiskError> {
        write_if_changed(&self.dir.join(INSTANCE), self.random_id.as_bytes())
    }

    /// The cluster that the installed units came from.
    pub fn cluster(&self) -> Result<Option<ClusterId>, DiskError> {
        Ok(read_if_present(&self.dir.join(CLUSTER))?.map(ClusterId))
    }

    pub fn set_cluster(&self, id: &ClusterId) -> Result<(), DiskError> {
        write_whole(&self.dir.join(CLUSTER), id.0.as_bytes())
    }

    /// The folder that the installed units' files are in.
    pub fn units_directory(&self) -> Result<Option<PathBuf>, DiskError> {
        Ok(read_if_present(&self.dir.join(UNITS))?.map(PathBuf::from))
    }

    pub fn set_units_directory(&self, path: &Path) -> Result<(), DiskError> {
        write_if_changed(&self.dir.join(UNITS), path.as_os_str().as_encoded_bytes())
    }

    /// Set from before files change until systemd is known to be up to date.
    pub fn is_reload_due(&self) -> bool {
        self.dir.join(RELOAD_DUE).exists()
    }

    pub fn set_reload_due(&self, due: bool) -> Result<(), DiskError> {
        let path = self.dir.join(RELOAD_DUE);
        if due { write_whole(&path, b"") } else { remove_if_present(&path) }
    }

    fn memory_path(&self, name: &UnitName) -> PathBuf {
        self.dir.join(MEMORIES).join(name.as_str())
    }

    /// The units that have been installed during this boot, and not removed.
    pub fn remembered(&self) -> Result<BTreeSet<UnitName>, DiskError> {
        let folder = self.dir.join(MEMORIES);
        let mut names = BTreeSet::new();
        for entry in fs::read_dir(&folder).to("list", &folder)? {
            let file_name = entry.to("list", &folder)?.file_name();
            names.extend(file_name.to_str().and_then(|name| name.parse().ok()));
        }
        Ok(names)
    }

    pub fn recall(&self, name: &UnitName) -> Result<Memory, DiskError> {
        read_versioned(&self.memory_path(name))
    }

    pub fn remember(&self, name: &UnitName, memory: &Memory) -> Result<(), DiskError> {
        write_versioned(&self.memory_path(name), memory)
    }

    pub fn progress(&self) -> Result<Progress, DiskError> {
        read_versioned(&self.dir.join(PROGRESS))
    }

    pub fn set_progress(&self, progress: &Progress) -> Result<(), DiskError> {
        write_versioned(&self.dir.join(PROGRESS), progress)
    }

    pub fn forget(&self, name: &UnitName) -> Result<(), DiskError> {
        remove_if_present(&self.memory_path(name))
    }
}

#[cfg(test)]
mod tests {
    use fleet_model::Nonce;

    use super::*;
    use crate::local::Start;

    #[test]
    fn format_1_opens() {
        let dir = tempfile::tempdir().unwrap();
        let (store, name) = (Store::open(dir.path()).unwrap(), "a.service".parse().unwrap());
        for (stored, start) in [
            (r#""not_yet""#, Start::NotYet),
            (r#""made""#, Start::Made),
            (r#"{"failed":"why"}"#, Start::Failed("why".into())),
            (
                r#"{"stopped_with":["b.service",null]}"#,
                Start::StoppedWith("b.service".parse().unwrap(), None),
            ),
        ] {
            let text = format!(
                r#"{{"format":1,"run":18446744073709551615,"request":2,"start":{stored},"pending":true,"trips":3}}"#
            );
            let memory = Memory {
                run: Some(Nonce(u64::MAX)),
                request: Nonce(2),
                start,
                pending: true,
                trips: 3,
            };
            store.remember(&name, &memory).unwrap();
            assert_eq!(fs::read_to_string(store.memory_path(&name)).unwrap(), text);
            assert_eq!(store.recall(&name).unwrap(), memory);
        }
    }

    #[test]
    fn progress_in_format_1_opens() {
        let dir = tempfile::tempdir().unwrap();
        let (store, path) = (Store::open(dir.path()).unwrap(), dir.path().join(PROGRESS));
        let text = r#"{"format":1,"bookmark":{"epoch":2,"revision":9,"latest":["global/a.service",7]},"rewound":true}"#;
        fs::write(&path, text).unwrap();
        store.set_progress(&store.progress().unwrap()).unwrap();
        assert_eq!(fs::read_to_string(path).unwrap(), text);
    }

    #[test]
    fn one_daemon_at_a_time_has_the_state_and_each_has_the_same_instance() {
        let dir = tempfile::tempdir().unwrap();
        let first = Store::open(dir.path()).unwrap();
        let instance = first.instance().unwrap();
        first.save_instance().unwrap();
        assert!(Store::open(dir.path()).is_err_and(|e| e.to_string().contains("another fleetd")));
        drop(first);
        assert_eq!(Store::open(dir.path()).unwrap().instance().unwrap(), instance);
    }
}
