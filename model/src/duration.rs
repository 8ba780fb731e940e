use std::time::Duration;

/// Keeps deadlines far from what the clock's arithmetic can hold.
const LONGEST: Duration = Duration::from_secs(365 * 24 * 3600);

/// A time as flags and settings give it. A bare number is in seconds. The error says what to write.
pub fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    let parsed = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    let sane = parsed.filter(|duration| !duration.is_zero() && *duration <= LONGEST);
    sane.ok_or("give a time above zero and up to a year, such as 30, 1.5s or 5m")
}
