//! The time, as records hold it.

use std::time::{Duration, UNIX_EPOCH};

/// The time in seconds since 1970.
pub fn now() -> u64 {
    since_epoch().as_secs()
}

pub(crate) fn since_epoch() -> Duration {
    UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// Sleeps until then, or with no time, for ever.
pub(crate) async fn until(time: Option<tokio::time::Instant>) {
    match time {
        Some(time) => tokio::time::sleep_until(time).await,
        None => std::future::pending().await,
    }
}
