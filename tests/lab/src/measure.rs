//! What the benchmarks read off processes and programs.

use std::time::Duration;

use anyhow::{Context, Result};

/// Runs that many trials, and returns the median of their times.
pub fn median(trials: usize, trial: impl Fn(usize) -> Result<Duration>) -> Result<Duration> {
    let mut times = (0..trials).map(trial).collect::<Result<Vec<_>>>()?;
    times.sort();
    Ok(times[trials / 2])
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
