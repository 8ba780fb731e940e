//! Waiting for the rest of a large command before planning.
//!
//! Such a command reaches etcd one transaction at a time. A plan for each would wake every agent
//! again and again, and their reports would hold up the transactions that are still to come.

use std::time::{Duration, Instant};

/// A batch that changes this many units is probably not the last. A full transaction changes about
/// twice as many.
const LARGE_BATCH: usize = 500;
/// How long to wait for the next large batch.
const QUIET_PERIOD: Duration = Duration::from_millis(300);
const LONGEST_DELAY: Duration = Duration::from_secs(3);

/// What has arrived since the last plan.
#[derive(Default)]
pub struct Debounce {
    large_batches: Option<Span>,
    is_urgent: bool,
}

#[derive(Clone, Copy)]
struct Span {
    first: Instant,
    last: Instant,
}

impl Debounce {
    /// Takes account of a batch of changes in which commands have written this many units.
    pub fn observe(&mut self, changed_units: usize, now: Instant) {
        if changed_units >= LARGE_BATCH {
            let first = self.large_batches.map_or(now, |span| span.first);
            self.large_batches = Some(Span { first, last: now });
        }
    }

    /// Ends the wait, for something that must be planned at once, such as the loss of a machine.
    pub fn mark_urgent(&mut self) {
        self.is_urgent = true;
    }

    /// When to plan, unless that is now.
    pub fn wait_until(&self, now: Instant) -> Option<Instant> {
        if self.is_urgent {
            return None;
        }
        let Span { first, last } = self.large_batches?;
        let end = (last + QUIET_PERIOD).min(first + LONGEST_DELAY);
        (now < end).then_some(end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_run_of_large_batches_delays_a_plan_and_not_for_long() {
        let start = Instant::now();
        let at = |millis| start + Duration::from_millis(millis);
        let mut debounce = Debounce::default();
        for (time, units, wait_until) in [
            (0, 499, None),
            (0, 500, Some(300)),
            (200, 1, Some(300)),
            (250, 990, Some(550)),
            (550, 0, None),
            (2_900, 990, Some(3_000)),
        ] {
            debounce.observe(units, at(time));
            assert_eq!(debounce.wait_until(at(time)), wait_until.map(at), "at {time} ms");
        }
        debounce.mark_urgent();
        assert_eq!(debounce.wait_until(at(2_900)), None);
    }
}
