//! The files in which systemd notes when each `Persistent=true` timer last fired.
//!
//! A timer that starts makes up for a due time that is later than its stamp. A stamp from the
//! timer's last stay on this machine would so repeat a run that another machine has made since.

use std::fs::File;
use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};

use fleet_model::UnitName;

use crate::disk::{DiskError, OnDisk, remove_if_present};

pub(crate) struct Stamps {
    folder: PathBuf,
}

impl Stamps {
    pub fn new(systemd_user: bool) -> Self {
        let user_data = || {
            let default = || Some(std::env::home_dir()?.join(".local/share"));
            std::env::var_os("XDG_DATA_HOME").map(PathBuf::from).or_else(default)
        };
        let data = systemd_user.then(user_data).flatten().unwrap_or("/var/lib".into());
        Self { folder: data.join("systemd/timers") }
    }

    fn path(&self, timer: &UnitName) -> PathBuf {
        self.folder.join(format!("stamp-{timer}"))
    }

    /// In microseconds since 1970.
    pub fn last_trigger(&self, timer: &UnitName) -> Option<u64> {
        let modified = self.path(timer).metadata().and_then(|stamp| stamp.modified()).ok()?;
        modified.duration_since(UNIX_EPOCH).ok()?.as_micros().try_into().ok()
    }

    /// Tells systemd of a later trigger than it knows of. It reads the stamp when the timer starts.
    pub fn advance(&self, timer: &UnitName, last_trigger: u64) -> Result<(), DiskError> {
        if self.last_trigger(timer) >= Some(last_trigger) {
            return Ok(());
        }
        let path = self.path(timer);
        let time = UNIX_EPOCH + Duration::from_micros(last_trigger);
        std::fs::create_dir_all(&self.folder).to("create", &self.folder)?;
        File::create(&path).and_then(|stamp| stamp.set_modified(time)).to("write", &path)
    }

    pub fn remove(&self, timer: &UnitName) -> Result<(), DiskError> {
        remove_if_present(&self.path(timer))
    }
}
