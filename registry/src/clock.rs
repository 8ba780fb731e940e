//! The time, as records hold it.

use std::time::{Duration, UNIX_EPOCH};

/// The time in seconds since 1970.
pub fn now() -> u64 {
    since_epoch().as_secs()
}

pub(crate) fn since_epoch() -> Duration {
    UNIX_EPOCH.elapsed().unwrap_or_default()
}
