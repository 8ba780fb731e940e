//! Waiting for the rest of a burst of changes before planning.
//!
//! A large command reaches etcd one transaction at a time. A plan for each would wake every agent
//! again and again, and their reports would hold up the transactions that are still to come.
//!
//! A large plan is followed by a burst of reports. A plan for each would take a whole core, only to
//! remove a few old copies sooner.

use std::time::{Duration, Instant};

/// A full transaction changes a few more units than this, and so is probably not the last.
const FULL_BATCH: usize = 900;
/// How long to wait for the next batch after a full one, and after any other.
const PATIENCE_AFTER_FULL: Duration = Duration::from_secs(2);
const PATIENCE_AFTER_PARTIAL: Duration = Duration::from_millis(300);
const LONGEST_DELAY: Duration = Duration::from_secs(20);
/// After a plan, its consequences gather for this many times as long as it took to work out.
const REST_PER_WORK: u32 = 4;
const LONGEST_REST: Duration = Duration::from_secs(2);

/// What has arrived since the last plan.
#[derive(Default)]
pub struct Debounce {
    wait: Option<Wait>,
    /// It is `None` once anything has happened that is not a consequence of the last plan.
    rest_until: Option<Instant>,
    is_urgent: bool,
}

#[derive(Clone, Copy)]
struct Wait {
    began: Instant,
    until: Instant,
}

impl Debounce {
    /// The state after a plan that took this long to work out.
    pub fn after_plan(took: Duration, now: Instant) -> Self {
        let rest = (took * REST_PER_WORK).min(LONGEST_REST);
        Self { rest_until: Some(now + rest), ..Self::default() }
    }

    /// Takes account of something that did not follow from the last plan, such as a command.
    pub fn end_rest(&mut self) {
        self.rest_until = None;
    }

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
        let end_of_wait = self.wait.map(|Wait { began, until }| until.min(began + LONGEST_DELAY));
        let end = end_of_wait.max(self.rest_until)?;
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

    #[test]
    fn only_the_consequences_of_a_plan_wait_after_it() {
        let now = Instant::now();
        let after = |millis| Debounce::after_plan(Duration::from_millis(millis), now);
        assert_eq!(after(100).wait_until(now), Some(now + Duration::from_millis(400)));
        assert_eq!(after(9_000).wait_until(now), Some(now + LONGEST_REST));
        for end in [Debounce::end_rest, Debounce::mark_urgent] {
            let mut debounce = after(100);
            end(&mut debounce);
            assert_eq!(debounce.wait_until(now), None);
        }
    }
}
