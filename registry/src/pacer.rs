//! Holding back while etcd is slow.
//!
//! A thousand agents that each asked again at once would queue until their requests timed out. Those
//! that wait say more in each request, and leave etcd's time to commands and heartbeats.

use std::time::Duration;

/// So much more than the best time is no sign of a queue.
const JITTER: Duration = Duration::from_millis(10);
const PAUSE_PER_DELAY: u32 = 10;
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct Pacer {
    /// What distance and the disk alone cost.
    best: Option<Duration>,
}

impl Pacer {
    pub fn pause_after(&mut self, took: Duration) -> Duration {
        let best = *self.best.insert(self.best.map_or(took, |best| best.min(took)));
        (took.saturating_sub(best + JITTER) * PAUSE_PER_DELAY).min(LONGEST_PAUSE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_delay_beyond_the_usual_brings_a_pause() {
        let mut pacer = Pacer::default();
        let pauses = [80, 50, 58, 90, 5_000, 50]
            .map(|took| pacer.pause_after(Duration::from_millis(took)).as_millis());
        assert_eq!(pauses, [0, 0, 0, 300, 2_000, 0]);
    }
}
