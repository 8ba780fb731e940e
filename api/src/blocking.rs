//! Keeps long computations and file I/O off the threads that run the daemon's tasks.

use crate::error::ApiError;

/// Runs `work` on a blocking thread. Planning a large cluster must not hold up heartbeats.
pub(crate) async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, ApiError> + Send + 'static,
) -> Result<T, ApiError> {
    tokio::task::spawn_blocking(work).await?
}
