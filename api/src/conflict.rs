//! Optimistic concurrency: read, decide, and store on the condition that nothing has changed.

use std::time::Duration;

use backon::{ConstantBuilder, Retryable};

use crate::error::ApiError;

/// How often a conditional write is tried. An attempt loses only to another client's write to the
/// same records, so someone makes progress each time.
pub(crate) const MAX_ATTEMPTS: usize = 20;

/// Repeats `attempt` for as long as it fails with [`ApiError::WriteConflict`], up to
/// [`MAX_ATTEMPTS`] times.
///
/// A write that carries state from one attempt to the next has a loop of its own instead.
pub(crate) async fn retry_on_conflict<T, F>(attempt: impl FnMut() -> F) -> Result<T, ApiError>
where
    F: Future<Output = Result<T, ApiError>>,
{
    // The other write has been committed already, so there is nothing to wait for.
    let at_once = ConstantBuilder::new().with_delay(Duration::ZERO);
    attempt.retry(at_once.with_max_times(MAX_ATTEMPTS - 1)).when(is_write_conflict).await
}

fn is_write_conflict(error: &ApiError) -> bool {
    matches!(error, ApiError::WriteConflict(_))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Counts the attempts of a write that always fails with that error.
    async fn count_attempts(error: fn(String) -> ApiError) -> usize {
        let mut attempts = 0;
        let outcome: Result<(), _> = retry_on_conflict(|| {
            attempts += 1;
            std::future::ready(Err(error("it failed".into())))
        })
        .await;
        assert!(outcome.is_err());
        attempts
    }

    #[tokio::test]
    async fn only_a_write_conflict_is_retried() {
        assert_eq!(count_attempts(ApiError::WriteConflict).await, MAX_ATTEMPTS);
        assert_eq!(count_attempts(ApiError::FailedPrecondition).await, 1);
    }
}
