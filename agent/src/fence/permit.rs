//! The two files through which the keeper and the guard talk. A guard outlives the daemon that
//! set it up, so these are stored formats.

use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use crate::storage::disk::{
    DiskContext, DiskError, read_if_present, remove_if_present, write_atomically,
};

/// The keeper writes this file.
const PERMIT: &str = "permit";
/// The guard writes this one.
const TRIPS: &str = "guard/trips";

/// For how long the fenced units may run. Both are times since boot, which mean the same in every
/// process. The file has them in milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Permit {
    pub stop_at: Duration,
    pub kill_at: Duration,
}

impl Permit {
    /// A permit that has the fenced units killed at once.
    pub const ENDED: Self = Self { stop_at: Duration::ZERO, kill_at: Duration::ZERO };

    /// The permit that a heartbeat earns. The session lasts at least `ttl` from `sent`. Half of that
    /// is for running, a quarter for stopping, and the last quarter for SIGKILL to take effect.
    pub fn after(sent: Instant, ttl: Duration) -> Result<Self, DiskError> {
        let sent_at = uptime()?.saturating_sub(sent.elapsed());
        Ok(Self { stop_at: sent_at + Self::running_time(ttl), kill_at: sent_at + ttl * 3 / 4 })
    }

    /// For how long after a heartbeat the fenced units may run.
    pub fn running_time(ttl: Duration) -> Duration {
        ttl / 2
    }

    /// A file that makes no sense permits nothing.
    pub fn read(folder: &Path) -> Result<Option<Self>, DiskError> {
        let Some(text) = read_if_present(&folder.join(PERMIT))? else { return Ok(None) };
        let mut times =
            text.split(' ').map(|word| Duration::from_millis(word.parse().unwrap_or(0)));
        let stop_at = times.next().unwrap_or_default();
        let kill_at = times.next().unwrap_or_default();
        Ok(Some(Self { stop_at, kill_at }))
    }

    pub fn write(&self, folder: &Path) -> Result<(), DiskError> {
        // The guard must be able to count a trip on a disk that has no room for a new file.
        if !folder.join(TRIPS).exists() {
            write_atomically(&folder.join(TRIPS), b"0")?;
        }
        let text = format!("{} {}", self.stop_at.as_millis(), self.kill_at.as_millis());
        write_atomically(&folder.join(PERMIT), text.as_bytes())
    }

    /// A permit from under a longer TTL must not outlast the session that its locks move to.
    pub fn shorten_to(ttl: Duration, folder: &Path) -> Result<(), DiskError> {
        let longest = Self::after(Instant::now(), ttl)?;
        match Self::read(folder)? {
            Some(permit) if permit.stop_at > longest.stop_at => longest.write(folder),
            _ => Ok(()),
        }
    }

    /// Says that there is nothing left to guard.
    pub fn withdraw(folder: &Path) -> Result<(), DiskError> {
        remove_if_present(&folder.join(PERMIT))
    }
}

/// The time since boot.
pub(super) fn uptime() -> Result<Duration, DiskError> {
    let path = Path::new("/proc/uptime");
    let text = std::fs::read_to_string(path).context("read", path)?;
    let seconds = text.split(' ').next().and_then(|seconds| seconds.parse().ok());
    let uptime = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    uptime.ok_or(io::ErrorKind::InvalidData.into()).context("read", path)
}

/// How often the guard has stopped the fenced units.
pub(super) fn trips(folder: &Path) -> Result<u64, DiskError> {
    let text = read_if_present(&folder.join(TRIPS))?;
    Ok(text.and_then(|text| text.trim().parse().ok()).unwrap_or(0))
}

pub(super) fn count_trip(folder: &Path) -> Result<(), DiskError> {
    let count = trips(folder)? + 1;
    write_atomically(&folder.join(TRIPS), count.to_string().as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shorter_ttl_shortens_the_permit_and_a_longer_one_never_extends_it() {
        let dir = tempfile::tempdir().unwrap();
        let [minute, hour] = [60, 3600].map(Duration::from_secs);
        Permit::after(Instant::now(), hour).unwrap().write(dir.path()).unwrap();
        for ttl in [minute, hour] {
            Permit::shorten_to(ttl, dir.path()).unwrap();
            assert!(
                Permit::read(dir.path()).unwrap().unwrap().kill_at < uptime().unwrap() + minute
            );
        }
    }

    #[test]
    fn a_permit_keeps_its_format_and_a_damaged_one_has_ended() {
        let dir = tempfile::tempdir().unwrap();
        let permit =
            Permit { stop_at: Duration::from_secs(15), kill_at: Duration::from_millis(22_500) };
        permit.write(dir.path()).unwrap();
        assert_eq!(std::fs::read_to_string(dir.path().join(PERMIT)).unwrap(), "15000 22500");
        assert_eq!(Permit::read(dir.path()).unwrap(), Some(permit));
        std::fs::write(dir.path().join(PERMIT), "soon").unwrap();
        assert_eq!(Permit::read(dir.path()).unwrap(), Some(Permit::ENDED));
    }
}
