//! Waiting for the rest of a large command.
//!
//! It reaches etcd a transaction at a time. To plan each would wake every agent again and again,
//! and their reports would hold up the transactions that are still to come.

use std::time::{Duration, Instant};

/// A full transaction changes about twice as many units.
const MANY: usize = 500;
const GAP: Duration = Duration::from_millis(300);
const LONGEST: Duration = Duration::from_secs(3);

/// Since the last plan.
#[derive(Default)]
pub(crate) struct Gathering {
    /// When units first changed in numbers, and when they last did.
    span: Option<(Instant, Instant)>,
    is_cut_short: bool,
}

impl Gathering {
    pub fn note(&mut self, changed_units: usize, now: Instant) {
        if changed_units >= MANY {
            self.span = Some((self.span.map_or(now, |(first, _)| first), now));
        }
    }

    /// For what must not wait, such as the loss of a machine.
    pub fn cut_short(&mut self) {
        self.is_cut_short = true;
    }

    /// When to plan, unless that is now.
    pub fn end(&self, now: Instant) -> Option<Instant> {
        let (first, last) = self.span.filter(|_| !self.is_cut_short)?;
        Some((last + GAP).min(first + LONGEST)).filter(|end| now < *end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_run_of_large_changes_delays_a_plan_and_not_for_long() {
        let (start, mut gathering) = (Instant::now(), Gathering::default());
        let at = |millis| start + Duration::from_millis(millis);
        let ends = [(0, 499), (0, 500), (200, 1), (250, 990), (550, 0), (2_900, 990)].map(
            |(time, units)| {
                gathering.note(units, at(time));
                gathering.end(at(time))
            },
        );
        assert_eq!(
            ends,
            [None, Some(300), Some(300), Some(550), None, Some(3_000)].map(|end| end.map(at))
        );
        gathering.cut_short();
        assert_eq!(gathering.end(at(2_900)), None);
    }
}
