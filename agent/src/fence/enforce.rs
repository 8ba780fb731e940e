//! The guard's `ExecStopPost=`, which runs while systemd stops the fenced units.

use std::io;
use std::path::Path;
use std::process::{Command, Output};
use std::thread::sleep;
use std::time::Duration;

use super::error::GuardError;
use super::permit::{Permit, count_trip, uptime};
use super::unit_text::GUARD_UNIT;
use crate::settings::SystemdScope;

const POLL_INTERVAL: Duration = Duration::from_millis(100);
const UNMOUNT_INTERVAL: Duration = Duration::from_secs(1);

/// Waits until the fenced units are down. It kills what is left of them when the permit says,
/// however long their own stop would take.
pub fn enforce(folder: &Path, scope: SystemdScope) -> Result<(), GuardError> {
    let mut enforcer = Enforcer { folder, scope, kill_at: Duration::MAX };
    loop {
        match enforcer.kill_overdue_units() {
            Ok(still_up) if still_up.is_empty() => return Ok(count_trip(folder)?),
            Ok(_) => {}
            // systemd may be re-executing. Giving up would leave a unit running.
            Err(error) => tracing::warn!("{error}"),
        }
        sleep(POLL_INTERVAL);
    }
}

struct Enforcer<'a> {
    folder: &'a Path,
    scope: SystemdScope,
    /// The earliest time to kill that any permit has given. Heartbeats that resume must not put it
    /// off, because no fenced unit can start until this process has ended.
    kill_at: Duration,
}

impl Enforcer<'_> {
    /// Returns the fenced units that were found up.
    fn kill_overdue_units(&mut self) -> Result<Vec<String>, GuardError> {
        let still_up = self.fenced_units_that_are_up()?;
        // A permit or a clock that cannot be read allows no more time.
        let permit = Permit::read(self.folder).ok().flatten().unwrap_or(Permit::ENDED);
        self.kill_at = self.kill_at.min(permit.kill_at);
        let is_overdue = uptime().ok().is_none_or(|now| now >= self.kill_at);
        if is_overdue && !still_up.is_empty() {
            self.kill(&still_up)?;
        }
        Ok(still_up)
    }

    fn fenced_units_that_are_up(&self) -> io::Result<Vec<String>> {
        let fenced = self.show("BoundBy", &[GUARD_UNIT.into()])?;
        if fenced.is_empty() {
            return Ok(fenced);
        }
        let states = self.show("ActiveState", &fenced)?;
        let is_up = |state: &str| state != "inactive" && state != "failed";
        let up = fenced.into_iter().zip(states).filter(|(_, state)| is_up(state));
        Ok(up.map(|(unit, _)| unit).collect())
    }

    fn kill(&self, units: &[String]) -> io::Result<()> {
        tracing::warn!("killing {}", units.join(" "));
        // Its exit status says little, as it fails for a unit that has just ended. The next round
        // looks again.
        self.systemctl(&["kill", "--signal=KILL"], units)?;

        // A mount that was in use has no process to kill, and may be free by now.
        let mounts: Vec<_> =
            units.iter().filter(|unit| unit.ends_with(".mount")).cloned().collect();
        if !mounts.is_empty() {
            self.systemctl(&["stop", "--no-block"], &mounts)?;
            sleep(UNMOUNT_INTERVAL);
        }
        Ok(())
    }

    /// The words of one property of these units.
    fn show(&self, property: &str, units: &[String]) -> io::Result<Vec<String>> {
        let output = self.systemctl(&["show", "--value", "--property", property], units)?;
        if !output.status.success() {
            return Err(io::Error::other(String::from_utf8_lossy(&output.stderr).into_owned()));
        }
        let text = String::from_utf8_lossy(&output.stdout);
        Ok(shlex::split(&text).unwrap_or_default())
    }

    fn systemctl(&self, arguments: &[&str], units: &[String]) -> io::Result<Output> {
        let mut command = Command::new("systemctl");
        if self.scope == SystemdScope::User {
            command.arg("--user");
        }
        command.args(arguments).arg("--").args(units).output()
    }
}
