//! Lengths of time, as flags and settings give them.

use std::time::Duration;

/// This limit keeps deadlines far from what the clock's arithmetic can hold.
const LONGEST: Duration = Duration::from_secs(365 * 24 * 3600);

/// Reads a time such as `1.5s` or `5m`. A bare number is in seconds. The error says what to write.
pub fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    let parsed = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    match parsed {
        Some(duration) if !duration.is_zero() && duration <= LONGEST => Ok(duration),
        _ => Err("give a time above zero and up to a year, such as 30, 1.5s or 5m"),
    }
}
