//! Telling a crash loop from the restarts that systemd has made.
//!
//! A service that dies every few seconds is active nearly all the time, so its state at any one
//! moment says little.

use std::time::{Duration, Instant};

/// Two crashes that are further apart than this are no loop.
const MAX_PERIOD: Duration = Duration::from_secs(5 * 60);
/// A loop is over once the service has stayed up for two of its periods, and at least this long.
pub(super) const MIN_RECOVERY: Duration = Duration::from_secs(10);

/// One service's crashes since the agent last started it.
#[derive(Debug, Default)]
pub(crate) struct Crashes {
    /// systemd's own count when it was last read. systemd resets it at each ordinary start.
    last_restart_count: u32,
    count: u32,
    last_crash_at: Option<Instant>,
    loop_ends_at: Option<Instant>,
    /// How the service last ended, if the agent looked in time to see that.
    pub cause: Option<String>,
}

impl Crashes {
    /// Takes in systemd's count of automatic restarts.
    pub fn record(&mut self, restart_count: u32, now: Instant) {
        let new_crashes = restart_count.saturating_sub(self.last_restart_count);
        self.last_restart_count = restart_count;
        if new_crashes == 0 {
            return;
        }
        self.count = self.count.saturating_add(new_crashes);

        let period = self.last_crash_at.map(|earlier| now - earlier);
        self.last_crash_at = Some(now);
        self.loop_ends_at = match period {
            Some(period) if period <= MAX_PERIOD => Some(now + MIN_RECOVERY.max(2 * period)),
            _ => None,
        };
    }

    /// How often the service has crashed.
    pub fn count(&self) -> u32 {
        self.count
    }

    /// When the service will count as healthy again, if it stays up.
    pub fn loop_ends_at(&self) -> Option<Instant> {
        self.loop_ends_at
    }

    /// What to report, if the service is in a crash loop.
    pub fn describe_loop(&self, now: Instant) -> Option<String> {
        if now >= self.loop_ends_at? {
            return None;
        }
        // The count is left out, or each crash would be one more write to etcd.
        let cause = self.cause.as_deref().unwrap_or("systemd is restarting it");
        Some(format!("it keeps crashing: {cause}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether a service is looping at one time, after crashes at the others. All are in seconds.
    fn is_looping(crashed_at: &[u64], asked_at: u64) -> bool {
        let start = Instant::now();
        let at = |second| start + Duration::from_secs(second);
        let mut crashes = Crashes::default();
        for (restart_count, &second) in (1..).zip(crashed_at) {
            crashes.record(restart_count, at(second));
        }
        crashes.describe_loop(at(asked_at)).is_some()
    }

    #[test]
    fn a_loop_takes_two_crashes_that_are_close_together() {
        assert!(!is_looping(&[2], 3));
        assert!(is_looping(&[2, 4], 5));
        assert!(!is_looping(&[2, 4, 1_000], 1_001));
    }

    #[test]
    fn a_loop_lasts_until_the_service_has_outlived_two_periods_and_ten_seconds() {
        assert!(is_looping(&[2, 4], 13));
        assert!(!is_looping(&[2, 4], 14));
        assert!(is_looping(&[60, 120], 239));
        assert!(!is_looping(&[60, 120], 240));
    }

    #[test]
    fn a_job_that_is_no_automatic_restart_is_no_crash() {
        let mut crashes = Crashes::default();
        for restart_count in [0, 1, 1, 0, 0] {
            crashes.record(restart_count, Instant::now());
        }
        assert_eq!(crashes.count(), 1);
        assert_eq!(crashes.loop_ends_at(), None);
    }
}
