//! The two files through which the keeper and the guard talk. A guard outlives the daemon that
//! set it up, so these are stored formats.

use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use crate::disk::{DiskError, OnDisk, read_if_present, remove_if_present, write_whole};

const PERMIT: &str = "permit";
/// In a folder of its own, as another process writes it and each folder has one draft.
const TRIPS: &str = "guard/trips";

/// Times since boot, which mean the same in every process. The file has them in milliseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Permit {
    pub stop_at: Duration,
    pub kill_at: Duration,
}

pub(super) fn uptime() -> Result<Duration, DiskError> {
    let path = Path::new("/proc/uptime");
    let text = std::fs::read_to_string(path).to("read", path)?;
    let seconds = text.split(' ').next().and_then(|seconds| seconds.parse().ok());
    let uptime = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    uptime.ok_or(io::ErrorKind::InvalidData.into()).to("read", path)
}

impl Permit {
    /// The lease lasts at least `ttl` from `sent`. Half of that is for running, a quarter for
    /// stopping, and the last quarter for SIGKILL to take effect.
    pub fn after(sent: Instant, ttl: Duration) -> Result<(Self, Instant), DiskError> {
        let sent_at = uptime()?.saturating_sub(sent.elapsed());
        Ok((Self { stop_at: sent_at + ttl / 2, kill_at: sent_at + ttl * 3 / 4 }, sent + ttl / 2))
    }

    /// A file that makes no sense permits nothing.
    pub fn read(folder: &Path) -> Result<Option<Self>, DiskError> {
        Ok(read_if_present(&folder.join(PERMIT))?.map(|text| {
            let mut times =
                text.split(' ').map(|ms| Duration::from_millis(ms.parse().unwrap_or(0)));
            Self {
                stop_at: times.next().unwrap_or_default(),
                kill_at: times.next().unwrap_or_default(),
            }
        }))
    }

    pub fn write(&self, folder: &Path) -> Result<(), DiskError> {
        // The guard must be able to count a trip on a disk that has no room for a new file.
        if !folder.join(TRIPS).exists() {
            write_whole(&folder.join(TRIPS), b"0")?;
        }
        let text = format!("{} {}", self.stop_at.as_millis(), self.kill_at.as_millis());
        write_whole(&folder.join(PERMIT), text.as_bytes())
    }

    /// A permit from under a longer TTL must not outlast the lease that its locks move to.
    pub fn shorten_to(ttl: Duration, folder: &Path) -> Result<(), DiskError> {
        let (longest, _) = Self::after(Instant::now(), ttl)?;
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

pub(super) fn trips(folder: &Path) -> Result<u64, DiskError> {
    Ok(read_if_present(&folder.join(TRIPS))?.and_then(|text| text.trim().parse().ok()).unwrap_or(0))
}

pub(super) fn count_trip(folder: &Path) -> Result<(), DiskError> {
    write_whole(&folder.join(TRIPS), (trips(folder)? + 1).to_string().as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shorter_ttl_shortens_the_permit_and_a_longer_one_never_extends_it() {
        let dir = tempfile::tempdir().unwrap();
        let [minute, hour] = [60, 3600].map(Duration::from_secs);
        Permit::after(Instant::now(), hour).unwrap().0.write(dir.path()).unwrap();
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
        assert_eq!(Permit::read(dir.path()).unwrap(), Some(Permit::default()));
    }
}
