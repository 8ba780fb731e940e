//! The guard's main process, which lives as long as the permit.

use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use sd_notify::NotifyState;

use super::error::GuardError;
use super::permit::{Permit, uptime};

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Fails when the permit ends, and returns when it is withdrawn. It hands each deadline to
/// systemd's watchdog, so being frozen does not extend the permit.
pub fn watch(folder: &Path) -> Result<(), GuardError> {
    let mut armed_for = None;
    while let Some(Permit { stop_at, .. }) = Permit::read(folder)? {
        let time_left = stop_at.saturating_sub(uptime()?);
        if time_left.is_zero() {
            return Err(GuardError::PermitEnded);
        }
        if armed_for != Some(stop_at) {
            // The watchdog counts in 32 bits, so a deadline that is too far is set again and again.
            let microseconds = u32::try_from(time_left.as_micros()).ok();
            let timer = NotifyState::WatchdogUsec(microseconds.unwrap_or(u32::MAX));
            sd_notify::notify(&[timer, NotifyState::Watchdog, NotifyState::Ready])?;
            armed_for = microseconds.is_some().then_some(stop_at);
        }
        sleep(POLL_INTERVAL.min(time_left));
    }
    Ok(())
}
