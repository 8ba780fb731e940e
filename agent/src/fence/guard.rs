//! What `fleet-fence.service` runs. Neither part needs fleetd, etcd or D-Bus.

use std::io;
use std::path::Path;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use sd_notify::NotifyState;

use super::GUARD;
use super::permit::{Permit, count_trip, uptime};
use crate::DiskError;

const LOOK_EVERY: Duration = Duration::from_millis(100);
const UNMOUNT_EVERY: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("this machine's lease is not certain to last, so fenced units may not run")]
    Lapsed,
    #[error(transparent)]
    Disk(#[from] DiskError),
    #[error("cannot talk to systemd: {0}")]
    Systemd(#[from] io::Error),
}

/// Lives as long as the permit. It hands each deadline to systemd's watchdog, so being frozen
/// does not extend it.
pub fn watch(folder: &Path) -> Result<(), Error> {
    let mut armed = None;
    while let Some(Permit { stop_at, .. }) = Permit::read(folder)? {
        let left =
            stop_at.checked_sub(uptime()?).filter(|left| !left.is_zero()).ok_or(Error::Lapsed)?;
        // The watchdog counts in 32 bits of microseconds, so a far deadline is set again and again.
        let microseconds = u32::try_from(left.as_micros()).ok();
        if armed != Some(stop_at) {
            let timer = NotifyState::WatchdogUsec(microseconds.unwrap_or(u32::MAX));
            sd_notify::notify(&[timer, NotifyState::Watchdog, NotifyState::Ready])?;
            armed = microseconds.map(|_| stop_at);
        }
        sleep(LOOK_EVERY.min(left));
    }
    Ok(())
}

/// Runs once the guard has ended, while systemd stops the fenced units. It kills what is left of
/// them when the permit says, however long their own stop would take.
pub fn enforce(folder: &Path, user: bool) -> Result<(), Error> {
    let systemctl = |arguments: &[&str], units: &[String]| {
        let mut command = Command::new("systemctl");
        command.args(user.then_some("--user")).args(arguments).arg("--").args(units).output()
    };
    let show = |property: &str, units: &[String]| -> io::Result<Vec<String>> {
        let output = systemctl(&["show", "--value", "--property", property], units)?;
        if !output.status.success() {
            return Err(io::Error::other(String::from_utf8_lossy(&output.stderr).into_owned()));
        }
        let text = String::from_utf8_lossy(&output.stdout);
        Ok(shlex::split(&text).unwrap_or_default())
    };
    // Heartbeats that resume must not put it off, as no fenced unit can start until this is done.
    let mut kill_at = Duration::MAX;
    let mut round = || -> Result<bool, Error> {
        let bound = show("BoundBy", &[GUARD.into()])?;
        let states = if bound.is_empty() { Vec::new() } else { show("ActiveState", &bound)? };
        let up = bound
            .into_iter()
            .zip(states)
            .filter(|(_, state)| state != "inactive" && state != "failed");
        let up: Vec<_> = up.map(|(unit, _)| unit).collect();
        kill_at = kill_at.min(Permit::read(folder).ok().flatten().unwrap_or_default().kill_at);
        if !up.is_empty() && uptime().ok().is_none_or(|now| now >= kill_at) {
            tracing::warn!("killing {}", up.join(" "));
            // It fails for a unit that has just ended. The next round looks again.
            systemctl(&["kill", "--signal=KILL"], &up)?;
            // A mount that was in use has no process to kill, and may be free by now.
            let mounts = Vec::from_iter(up.iter().filter(|it| it.ends_with(".mount")).cloned());
            if !mounts.is_empty() {
                systemctl(&["stop", "--no-block"], &mounts)?;
                sleep(UNMOUNT_EVERY);
            }
        }
        Ok(up.is_empty())
    };
    // systemd may be re-executing. Giving up would leave a unit running.
    while !round().inspect_err(|error| tracing::warn!("{error}")).unwrap_or(false) {
        sleep(LOOK_EVERY);
    }
    Ok(count_trip(folder)?)
}
