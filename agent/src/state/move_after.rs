//! When `MoveAfter=` asks for a unit to be moved. This is pure.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use fleet_model::{History, MoveAfter};

use crate::manager::ObservedState;

/// How long a unit must have been failing on its first machine before it leaves, and on its second.
const PAUSES: [Duration; History::MAX_MACHINES_TRIED as usize - 1] =
    [Duration::from_secs(5), Duration::from_secs(30)];

/// How a unit has failed on this machine since it was last asked to start.
#[derive(Debug, Default)]
pub(crate) struct Failures {
    /// The latest restarts, by systemd or for its health. No more are kept than the limit counts.
    restarts: VecDeque<Instant>,
    /// Whether it has failed, and systemd does not restart it.
    is_given_up: bool,
    /// When it first failed. The pause counts from then.
    failing_since: Option<Instant>,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum MoveVerdict {
    Stays,
    /// It is to be moved, for this reason.
    Leaves(String),
    /// It fails here too, and has been on as many machines as are tried.
    IsLeft,
}

impl Failures {
    pub fn note_restarts(&mut self, limit: MoveAfter, count: u32, now: Instant) {
        if count > 0 {
            self.failing_since.get_or_insert(now);
        }
        self.restarts.extend(std::iter::repeat_n(now, count.min(limit.restarts) as usize));
        let excess = self.restarts.len().saturating_sub(limit.restarts as usize);
        self.restarts.drain(..excess);
    }

    pub fn observe(&mut self, observed: &ObservedState, now: Instant) {
        self.is_given_up = observed.is_failed() && observed.job.is_none();
        if self.is_given_up {
            self.failing_since.get_or_insert(now);
        }
    }

    pub fn verdict(&self, limit: MoveAfter, history: History, now: Instant) -> MoveVerdict {
        let MoveAfter { restarts, within } = limit;
        let reason = if self.is_given_up {
            "systemd has given up on it".to_owned()
        } else if self.first_counted(limit).is_some_and(|first| now < first + within) {
            format!("it was restarted {restarts} times within {within:?}")
        } else {
            return MoveVerdict::Stays;
        };
        let has_waited = |pause| self.failing_since.is_some_and(|since| now >= since + pause);
        match PAUSES.get(usize::from(history.failed_machines)) {
            Some(pause) if has_waited(*pause) => MoveVerdict::Leaves(reason),
            Some(_) => MoveVerdict::Stays,
            None => MoveVerdict::IsLeft,
        }
    }

    fn first_counted(&self, limit: MoveAfter) -> Option<Instant> {
        self.restarts.front().copied().filter(|_| self.restarts.len() >= limit.restarts as usize)
    }

    /// The times at which the verdict may change with no event.
    pub fn deadlines(&self, limit: MoveAfter) -> impl Iterator<Item = Instant> + use<> {
        let ends_of_pauses =
            self.failing_since.into_iter().flat_map(|it| PAUSES.map(|pause| it + pause));
        ends_of_pauses.chain(self.first_counted(limit).map(|first| first + limit.within))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: MoveAfter = MoveAfter { restarts: 3, within: Duration::from_secs(60) };

    /// The verdict at one second, after restarts at others, for a unit that has left so many machines.
    fn verdict(restarts: &[u64], failed_machines: u8, second: u64) -> MoveVerdict {
        let start = Instant::now();
        let mut failures = Failures::default();
        for second in restarts {
            failures.note_restarts(LIMIT, 1, start + Duration::from_secs(*second));
        }
        let history = History { failed_machines, ..History::default() };
        failures.verdict(LIMIT, history, start + Duration::from_secs(second))
    }

    #[test]
    fn only_enough_restarts_within_the_time_move_a_unit() {
        let leaves = MoveVerdict::Leaves("it was restarted 3 times within 60s".into());
        assert_eq!(verdict(&[0, 10, 20], 0, 20), leaves);
        assert_eq!(verdict(&[0, 10], 0, 20), MoveVerdict::Stays);
        assert_eq!(verdict(&[0, 40, 80], 0, 80), MoveVerdict::Stays);
        assert_eq!(verdict(&[0, 10, 20], 0, 60), MoveVerdict::Stays, "it has recovered");
    }

    #[test]
    fn each_move_waits_longer_and_the_third_machine_keeps_the_unit() {
        let leaves = |machines, second| {
            matches!(verdict(&[0, 1, 2, 3, 4], machines, second), MoveVerdict::Leaves(_))
        };
        assert_eq!([leaves(0, 4), leaves(0, 5)], [false, true]);
        assert_eq!([leaves(1, 29), leaves(1, 30)], [false, true]);
        assert_eq!(verdict(&[0, 1, 2], 2, 50), MoveVerdict::IsLeft);
    }
}
