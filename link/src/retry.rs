//! Trying again for as long as it takes, with one line in the log for each outage.

use std::fmt::Display;
use std::time::Duration;

use backon::{BackoffBuilder, ConstantBuilder, Retryable};

/// A pause of 350 to 700 ms. The jitter keeps machines that failed together from retrying together.
pub const WITH_JITTER: ConstantBuilder = every(Duration::from_millis(350)).with_jitter();

/// The same pause after every failure.
pub const fn every(pause: Duration) -> ConstantBuilder {
    ConstantBuilder::new().with_delay(pause).without_max_times()
}

/// Repeats `attempt` until it succeeds. `on_outage` is called with the first error only.
pub async fn until_ok<T, E: Display, F: Future<Output = Result<T, E>>>(
    pauses: ConstantBuilder,
    attempt: impl FnMut() -> F,
    on_outage: impl FnOnce(&E),
) -> T {
    let mut on_outage = Some(on_outage);
    let notify = |error: &E, _| on_outage.take().map_or((), |report| report(error));
    match attempt.retry(pauses).notify(notify).await {
        Ok(value) => value,
        // The policies above never give up, so only a policy with a limit comes here.
        Err(error) => {
            tracing::error!("no longer retrying: {error}");
            std::future::pending().await
        }
    }
}

/// One pause of [`WITH_JITTER`], for a caller whose attempts are driven from outside.
pub async fn pause() {
    tokio::time::sleep(WITH_JITTER.build().next().unwrap_or_default()).await;
}

/// Pauses for much longer than the work has taken.
///
/// This is for work that goes through the whole cluster after each change. Changes gather during the
/// pause, so a run of small ones cannot keep a core busy.
pub async fn pause_after_work(began: tokio::time::Instant) {
    const PAUSE_PER_WORK: u32 = 19;
    const LONGEST_PAUSE: Duration = Duration::from_millis(500);
    tokio::time::sleep((began.elapsed() * PAUSE_PER_WORK).min(LONGEST_PAUSE)).await;
}

/// When to read everything again. The time is random within the second half of the interval, so that
/// machines which started together do not all read together.
pub fn next_resync(interval: Duration) -> tokio::time::Instant {
    tokio::time::Instant::now() + interval.mul_f64(1.0 - fastrand::f64() / 2.0)
}
