//! What the benchmarks read off processes and programs.

use std::time::Duration;

use anyhow::{Context, Result};

/// Runs that many trials, and returns the median of their times.
pub fn median(trials: usize, trial: impl Fn(usize) -> Result<Duration>) -> Result<Duration> {
    Ok(middle((0..trials).map(trial).collect::<Result<_>>()?))
}

/// The median of times that have been taken already.
pub fn middle(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}

/// The time that a process has spent on a core, to the nearest hundredth of a second.
pub fn cpu_time(pid: u32) -> Result<Duration> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat"))?;
    let (_, fields) = stat.rsplit_once(')').context("the process has no name")?;
    let user_and_system = fields.split_whitespace().skip(11).take(2).map(str::parse::<u64>);
    Ok(Duration::from_millis(10 * user_and_system.sum::<Result<u64, _>>()?))
}

/// A process's memory use. `field` names a line of `/proc/PID/status`, such as `VmRSS:`.
pub fn memory_mib(pid: u32, field: &str) -> Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status"))?;
    Ok(number_after(&status, field)? as f64 / 1024.0)
}

/// The number that follows the first `label` in the text.
pub fn number_after(text: &str, label: &str) -> Result<u64> {
    let word = text.split_once(label).and_then(|(_, rest)| rest.split_whitespace().next());
    Ok(word.with_context(|| format!("no {label:?} in:\n{text}"))?.parse()?)
}
