//! The files in which systemd notes when each `Persistent=true` timer last fired.
//!
//! A timer that starts makes up for a due time that is later than its stamp. A stamp from the
//! timer's last stay on this machine would so repeat a run that another machine has made since.

use std::fs::{self, File};
use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};

use fleet_model::UnitName;

use super::disk::{DiskContext, DiskError, remove_if_present};
use crate::settings::{AgentSettings, SystemdScope};

/// systemd's folder of stamps. Each is an empty file, whose time of change is what counts.
pub(crate) struct TimerStamps {
    folder: PathBuf,
}

impl TimerStamps {
    pub fn new(settings: &AgentSettings) -> Self {
        let user_data = match settings.systemd_scope {
            SystemdScope::System => None,
            SystemdScope::User => user_data_directory(),
        };
        let data = user_data.unwrap_or_else(|| "/var/lib".into());
        Self { folder: data.join("systemd/timers") }
    }

    /// When the timer last fired, in microseconds since 1970.
    pub fn last_trigger(&self, timer: &UnitName) -> Option<u64> {
        let stamp = self.path(timer).metadata().ok()?;
        let since_1970 = stamp.modified().ok()?.duration_since(UNIX_EPOCH).ok()?;
        since_1970.as_micros().try_into().ok()
    }

    /// Tells systemd of a later trigger than it knows of. It reads the stamp when the timer starts.
    pub fn advance(&self, timer: &UnitName, last_trigger: u64) -> Result<(), DiskError> {
        if self.last_trigger(timer).is_some_and(|known| known >= last_trigger) {
            return Ok(());
        }
        fs::create_dir_all(&self.folder).context("create", &self.folder)?;
        let path = self.path(timer);
        let stamp = File::create(&path).context("write", &path)?;
        stamp.set_modified(UNIX_EPOCH + Duration::from_micros(last_trigger)).context("write", &path)
    }

    pub fn remove(&self, timer: &UnitName) -> Result<(), DiskError> {
        remove_if_present(&self.path(timer))
    }

    fn path(&self, timer: &UnitName) -> PathBuf {
        self.folder.join(format!("stamp-{}", timer.in_systemd()))
    }
}

fn user_data_directory() -> Option<PathBuf> {
    match std::env::var_os("XDG_DATA_HOME") {
        Some(configured) => Some(configured.into()),
        None => Some(std::env::home_dir()?.join(".local/share")),
    }
}
