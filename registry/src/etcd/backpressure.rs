//! Backing off while etcd is busy, which is judged by how long its answers take.
//!
//! If a thousand agents each asked again at once, they would queue until their requests timed out.
//! An agent that waits says more in each request, and leaves etcd's time to commands and heartbeats.

use std::time::Duration;

use tokio::time::Instant;

/// An answer that is this much slower than the quickest is no sign of a queue.
const JITTER: Duration = Duration::from_millis(40);
/// A request that can wait does so for this many times the delay that the last one met.
const PAUSE_PER_DELAY: u32 = 20;
const LONGEST_PAUSE: Duration = Duration::from_secs(4);
/// How long etcd counts as slow after an answer that came close to the timeout.
const SLOW_FOR: Duration = Duration::from_secs(15);
/// After heartbeats that took longer than this, large requests pause for as long as those took.
const LATE_HEARTBEATS: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Backpressure {
    /// The quickest answer so far, which shows what distance alone costs.
    quickest: Option<Duration>,
    paused_until: Option<Instant>,
    slow_until: Option<Instant>,
    large_paused_until: Option<Instant>,
    last_answer: Option<Instant>,
}

impl Backpressure {
    /// Takes account of an answer that took this long.
    pub fn observe(&mut self, took: Duration, timeout: Duration, now: Instant) {
        let quickest = self.quickest.map_or(took, |quickest| quickest.min(took));
        self.quickest = Some(quickest);
        self.last_answer = Some(now);
        let delay = took.saturating_sub(quickest + JITTER);
        self.paused_until = Some(now + (delay * PAUSE_PER_DELAY).min(LONGEST_PAUSE));
        if took > timeout / 4 {
            self.slow_until = Some(now + SLOW_FOR);
        }
    }

    /// How long a request that can wait should wait.
    pub fn pause(&self, now: Instant) -> Duration {
        time_until(self.paused_until, now)
    }

    /// Takes account of a batch of heartbeats that took this long.
    pub fn observe_heartbeats(&mut self, took: Duration, now: Instant) {
        if took > LATE_HEARTBEATS {
            let until = now + took.min(LONGEST_PAUSE);
            self.large_paused_until = self.large_paused_until.max(Some(until));
        }
    }

    /// How long a large request should wait, so that it costs no machine its session.
    pub fn pause_for_heartbeats(&self, now: Instant) -> Duration {
        time_until(self.large_paused_until, now)
    }

    pub fn has_answered_within(&self, time: Duration, now: Instant) -> bool {
        self.last_answer.is_some_and(|at| now < at + time)
    }

    /// Whether an answer has lately come close to the timeout.
    pub fn is_slow(&self, now: Instant) -> bool {
        self.slow_until.is_some_and(|until| now < until)
    }
}

fn time_until(end: Option<Instant>, now: Instant) -> Duration {
    end.map_or(Duration::ZERO, |end| end.saturating_duration_since(now))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_delay_beyond_the_usual_brings_a_pause() {
        let mut load = Backpressure::default();
        let now = Instant::now();
        let verdicts = [80, 50, 88, 120, 5_000, 50].map(|took| {
            load.observe(Duration::from_millis(took), Duration::from_secs(1), now);
            (load.pause(now).as_millis(), load.is_slow(now))
        });
        assert_eq!(
            verdicts,
            [(0, false), (0, false), (0, false), (600, false), (4_000, true), (0, true)]
        );
        assert!(!load.is_slow(now + SLOW_FOR));
    }

    #[test]
    fn late_heartbeats_pause_large_requests_and_a_prompt_one_does_not_end_that() {
        let mut load = Backpressure::default();
        let now = Instant::now();
        let pauses = [1_000, 1_500, 10, 1_200, 20_000].map(|took| {
            load.observe_heartbeats(Duration::from_millis(took), now);
            load.pause_for_heartbeats(now).as_millis()
        });
        assert_eq!(pauses, [0, 1_500, 1_500, 1_500, 4_000]);
    }
}
