//! Times by a host's wall clock.

use std::fmt;
use std::ops::Add;
use std::time::{Duration, UNIX_EPOCH};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

const MICROS_PER_SECOND: u64 = 1_000_000;

/// Microseconds since 1970. Clocks differ and can step, so a later event may have an earlier time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct WallTime(pub u64);

impl WallTime {
    /// Decisions take the time as an argument, so only the code around them calls this.
    pub fn now() -> Self {
        Self::default() + UNIX_EPOCH.elapsed().unwrap_or_default()
    }

    pub fn from_seconds(seconds: u64) -> Self {
        Self(seconds.saturating_mul(MICROS_PER_SECOND))
    }

    /// The whole seconds since 1970.
    pub fn seconds(self) -> u64 {
        self.0 / MICROS_PER_SECOND
    }

    /// It is zero if `earlier` is not earlier.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0))
    }

    /// The same time, in whole seconds.
    pub(super) fn timestamp(self) -> Timestamp {
        Timestamp::from_second(self.seconds() as i64).unwrap_or(Timestamp::MAX)
    }
}

impl Add<Duration> for WallTime {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration.as_micros().try_into().unwrap_or(u64::MAX)))
    }
}

/// It is shown in RFC 3339, in UTC and to the second.
impl fmt::Display for WallTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.timestamp().fmt(f)
    }
}
