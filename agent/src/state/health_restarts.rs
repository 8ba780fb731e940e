//! When `OnUnhealthy=restart` restarts a unit. This is pure.
//!
//! Only a unit that has been healthy is restarted. One that has not may be warming up, or may be a bad
//! release, and a restart would help neither.

use std::time::{Duration, Instant};

/// How long the unit must have been unhealthy before its first restart, its second, and so on. A
/// restarted unit is unhealthy while it warms up, so the second pause is much longer.
const PAUSES: [Duration; 4] =
    [Duration::from_secs(10), Duration::from_secs(60), Duration::from_secs(240), LONGEST_PAUSE];
/// A unit that has been healthy for this long begins again with the first pause.
const LONGEST_PAUSE: Duration = Duration::from_secs(600);

#[derive(Debug, Default)]
pub(crate) struct HealthRestarts {
    stage: Stage,
    count: usize,
}

#[derive(Clone, Copy, Debug, Default)]
enum Stage {
    #[default]
    NeverHealthy,
    HealthySince(Instant),
    UnhealthySince(Instant),
    /// It has been restarted for its health, and its checks have yet to answer.
    Restarted,
}

impl HealthRestarts {
    pub fn note_passing(&mut self, now: Instant) {
        if !matches!(self.stage, Stage::HealthySince(_)) {
            self.stage = Stage::HealthySince(now);
        }
    }

    pub fn note_failing(&mut self, now: Instant) {
        match self.stage {
            Stage::NeverHealthy | Stage::UnhealthySince(_) => return,
            Stage::HealthySince(since) if now >= since + LONGEST_PAUSE => self.count = 0,
            Stage::HealthySince(_) | Stage::Restarted => {}
        }
        self.stage = Stage::UnhealthySince(now);
    }

    /// The process or its files have changed. Unless that was for its health, it starts afresh.
    pub fn note_unknown(&mut self) {
        if !matches!(self.stage, Stage::Restarted) {
            self.stage = Stage::NeverHealthy;
        }
    }

    /// The agent is stopping the unit, for whatever reason.
    pub fn note_stop(&mut self, now: Instant) {
        if self.is_due(now) {
            self.count = self.count.saturating_add(1);
            self.stage = Stage::Restarted;
        } else {
            self.stage = Stage::NeverHealthy;
        }
    }

    /// When the unit is to be restarted, if it stays unhealthy.
    pub fn due_at(&self) -> Option<Instant> {
        let Stage::UnhealthySince(since) = self.stage else { return None };
        Some(since + PAUSES.get(self.count).copied().unwrap_or(LONGEST_PAUSE))
    }

    pub fn is_due(&self, now: Instant) -> bool {
        self.due_at().is_some_and(|due_at| now >= due_at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_unit_that_was_never_healthy_is_not_restarted_and_neither_is_one_with_new_files() {
        let now = Instant::now();
        let mut restarts = HealthRestarts::default();
        restarts.note_failing(now);
        assert_eq!(restarts.due_at(), None);

        restarts.note_passing(now);
        restarts.note_unknown();
        restarts.note_failing(now);
        assert_eq!(restarts.due_at(), None);
    }

    #[test]
    fn the_pauses_grow_until_the_unit_has_stayed_healthy() {
        let mut now = Instant::now();
        let mut restarts = HealthRestarts::default();
        restarts.note_passing(now);
        for seconds in [10, 60, 240, 600, 600] {
            restarts.note_failing(now);
            now += Duration::from_secs(seconds);
            assert_eq!(restarts.due_at(), Some(now));
            restarts.note_stop(now);
            restarts.note_unknown();
        }
        restarts.note_passing(now);
        now += LONGEST_PAUSE;
        restarts.note_failing(now);
        assert_eq!(restarts.due_at(), Some(now + PAUSES[0]));
    }
}
