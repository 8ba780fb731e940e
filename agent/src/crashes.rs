//! Telling a crash loop from the restarts that systemd has made.
//!
//! A service that dies every few seconds is active nearly all the time, so its state at any one
//! moment says little.

use std::time::{Duration, Instant};

/// Two crashes that are further apart than this are no loop.
const LONGEST_PERIOD: Duration = Duration::from_secs(5 * 60);
/// A loop is over once the service has stayed up for two of its periods, and at least this long.
const LEAST_RECOVERY: Duration = Duration::from_secs(10);

/// One service's crashes since the agent last started it.
#[derive(Debug, Default)]
pub(crate) struct Crashes {
    /// systemd's own count when it was last read. systemd resets it at each ordinary start.
    last_reading: u32,
    count: u32,
    latest: Option<Instant>,
    loop_ends: Option<Instant>,
    /// How it last ended, if the agent looked in time to see that.
    pub cause: Option<String>,
}

impl Crashes {
    /// Takes in systemd's count of automatic restarts.
    pub fn note(&mut self, reading: u32, now: Instant) {
        let new = reading.saturating_sub(self.last_reading);
        self.last_reading = reading;
        if new == 0 {
            return;
        }
        self.count = self.count.saturating_add(new);
        let period = self.latest.replace(now).map(|earlier| now - earlier);
        let period = period.filter(|period| *period <= LONGEST_PERIOD);
        self.loop_ends = period.map(|period| now + LEAST_RECOVERY.max(2 * period));
    }

    pub fn count(&self) -> u32 {
        self.count
    }

    /// When the service will count as well again, if it stays up.
    pub fn loop_ends(&self) -> Option<Instant> {
        self.loop_ends
    }

    /// What to report, if the service is in a crash loop.
    pub fn describe_loop(&self, now: Instant) -> Option<String> {
        self.loop_ends.filter(|end| now < *end)?;
        // The count is left out, or each crash would be one more write to etcd.
        let cause = self.cause.as_deref().unwrap_or("systemd is restarting it");
        Some(format!("it keeps crashing: {cause}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether it is looping at each of the times, after crashes at the given ones. All are seconds.
    fn looping<const N: usize>(crashed_at: &[u64], asked_at: [u64; N]) -> [bool; N] {
        let start = Instant::now();
        let at = |second| start + Duration::from_secs(second);
        let mut crashes = Crashes::default();
        for (reading, &second) in (1..).zip(crashed_at) {
            crashes.note(reading, at(second));
        }
        asked_at.map(|second| crashes.describe_loop(at(second)).is_some())
    }

    #[test]
    fn a_loop_takes_two_crashes_and_lasts_until_the_service_has_outlived_two_periods() {
        assert_eq!(looping(&[2], [3]), [false]);
        assert_eq!(looping(&[2, 4], [5, 13, 14]), [true, true, false]);
        assert_eq!(looping(&[60, 120], [239, 240]), [true, false]);
        assert_eq!(looping(&[2, 4, 1_000], [1_001]), [false]);
    }

    #[test]
    fn a_job_that_is_no_automatic_restart_is_no_crash() {
        let mut crashes = Crashes::default();
        for reading in [0, 1, 1, 0, 0] {
            crashes.note(reading, Instant::now());
        }
        assert_eq!((crashes.count(), crashes.loop_ends()), (1, None));
    }
}
