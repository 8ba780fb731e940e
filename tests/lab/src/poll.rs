//! Waiting for a condition, which tests do in place of sleeping.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};

/// Only a failure waits this long.
const TIMEOUT: Duration = Duration::from_secs(45);
const INTERVAL: Duration = Duration::from_millis(20);

/// Polls until `probe` succeeds. If it never does, the error is its last.
pub fn eventually<T>(mut probe: impl FnMut() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    loop {
        match probe() {
            Ok(value) => return Ok(value),
            Err(error) if start.elapsed() > TIMEOUT => {
                bail!("still, after {TIMEOUT:?}: {error:#}")
            }
            Err(_) => std::thread::sleep(INTERVAL),
        }
    }
}
