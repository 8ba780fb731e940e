//! Waiting for the rest of a large command before planning.
//!
//! Such a command reaches etcd one transaction at a time. A plan for each would wake every agent
//! again and again, and their reports would hold up the transactions that are still to come.

use std::time::{Duration, Instant};

/// A full transaction changes a few more units than this, and so is probably not the last.
const FULL_BATCH: usize = 900;
/// How long to wait for the next batch after a full one, and after any other.
const PATIENCE_AFTER_FULL: Duration = Duration::from_secs(2);
const PATIENCE_AFTER_PARTIAL: Duration = Duration::from_millis(300);
const LONGEST_DELAY: Duration = Duration::from_secs(20);

/// What has arrived since the last plan.
#[derive(Default)]
pub struct Debounce {
    wait: Option<Wait>,
    is_urgent: bool,
}

#[derive(Clone, Copy)]
struct Wait {
    began: Instant,
    until: Instant,
}

impl Debounce {
    /// Takes account of a batch of changes in which commands have written this many units.
    pub fn observe(&mut self, changed_units: usize, now: Instant) {
        if changed_units >= FULL_BATCH {
            let began = self.wait.map_or(now, |wait| wait.began);
            self.wait = Some(Wait { began, until: now + PATIENCE_AFTER_FULL });
        } else if let Some(wait) = self.wait.as_mut().filter(|_| changed_units > 0) {
            wait.until = wait.until.min(now + PATIENCE_AFTER_PARTIAL);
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
        let Wait { began, until } = self.wait?;
        let end = until.min(began + LONGEST_DELAY);
        (now < end).then_some(end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_run_of_full_batches_delays_a_plan_and_not_for_long() {
        let start = Instant::now();
        let at = |millis| start + Duration::from_millis(millis);
        let mut debounce = Debounce::default();
        for (time, units, wait_until) in [
            (0, 899, None),
            (0, 960, Some(2_000)),
            (100, 0, Some(2_000)),
            (200, 1, Some(500)),
            (250, 960, Some(2_250)),
            (2_250, 0, None),
            (19_900, 960, Some(20_000)),
        ] {
            debounce.observe(units, at(time));
            assert_eq!(debounce.wait_until(at(time)), wait_until.map(at), "at {time} ms");
        }
        debounce.mark_urgent();
        assert_eq!(debounce.wait_until(at(19_900)), None);
    }
}
