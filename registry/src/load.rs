//! How busy etcd is, judged by how long its answers take.
//!
//! A thousand agents that each asked again at once would queue until their requests timed out. Those
//! that wait say more in each request, and leave etcd's time to commands and heartbeats.

use std::time::Duration;

use tokio::time::Instant;

/// So much more than the best time is no sign of a queue.
const JITTER: Duration = Duration::from_millis(40);
const PAUSE_PER_DELAY: u32 = 20;
const LONGEST_PAUSE: Duration = Duration::from_secs(4);
const SLOW_FOR: Duration = Duration::from_secs(15);

#[derive(Default)]
pub(crate) struct Load {
    /// What distance alone costs.
    best: Option<Duration>,
    calm_at: Option<Instant>,
    slow_until: Option<Instant>,
}

impl Load {
    pub fn note(&mut self, took: Duration, timeout: Duration, now: Instant) {
        let best = *self.best.insert(self.best.map_or(took, |best| best.min(took)));
        let pause = (took.saturating_sub(best + JITTER) * PAUSE_PER_DELAY).min(LONGEST_PAUSE);
        self.calm_at = Some(now + pause);
        if took > timeout / 4 {
            self.slow_until = Some(now + SLOW_FOR);
        }
    }

    /// How long a request that can wait should.
    pub fn pause(&self, now: Instant) -> Duration {
        self.calm_at.map_or(Duration::ZERO, |at| at.saturating_duration_since(now))
    }

    /// Whether an answer has lately come close to the timeout.
    pub fn is_slow(&self, now: Instant) -> bool {
        self.slow_until.is_some_and(|until| now < until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_delay_beyond_the_usual_brings_a_pause() {
        let (mut load, now) = (Load::default(), Instant::now());
        let verdicts = [80, 50, 88, 120, 5_000, 50].map(|took| {
            load.note(Duration::from_millis(took), Duration::from_secs(1), now);
            (load.pause(now).as_millis(), load.is_slow(now))
        });
        assert_eq!(
            verdicts,
            [(0, false), (0, false), (0, false), (600, false), (4_000, true), (0, true)]
        );
        assert!(!load.is_slow(now + SLOW_FOR));
    }
}
