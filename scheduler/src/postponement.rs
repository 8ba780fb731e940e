//! When the leader puts off its verdict on the machines that have vanished.
//!
//! A machine also vanishes if the control plane is down, or too busy for its heartbeats. To move its
//! units would then restart healthy workloads, and add to the load that has caused the trouble.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use fleet_model::MachineId;

use crate::liveness::Roster;

/// A machine that has lost touch tries again more than once a second.
const LEAST_TIME_TO_RETURN: Duration = Duration::from_secs(10);
/// The control hosts take the machines back in turn, and a session may end at any time until they are
/// done. On two cores, 5,000 workers take about 90 s if they keep their sessions, and this allows 200 s.
/// Those that lose their sessions take longer, but each return opens the window again.
const TIME_TO_RETURN_PER_MACHINE: Duration = Duration::from_millis(40);

/// Waits for machines to return: after the daemon has started, and for as long as others do.
pub struct ReturnWindow {
    opened_at: Option<Instant>,
    /// A machine counts once in each outage, so one that comes and goes cannot keep the window open.
    returned: BTreeSet<MachineId>,
}

impl ReturnWindow {
    pub fn new(opened_at: Option<Instant>) -> Self {
        Self { opened_at, returned: BTreeSet::new() }
    }

    /// Opens the window again if another machine has returned.
    pub fn observe(&mut self, roster: &Roster, now: Instant) {
        if roster.are_all_alive() {
            self.returned.clear();
            return;
        }
        for machine in roster.returned() {
            if self.returned.insert(machine.clone()) {
                self.opened_at = Some(now);
            }
        }
    }

    /// When the window closes, unless it has.
    pub fn open_until(&self, roster: &Roster, now: Instant) -> Option<Instant> {
        let machines = roster.0.len().try_into().unwrap_or(u32::MAX);
        let end = self.opened_at? + LEAST_TIME_TO_RETURN + TIME_TO_RETURN_PER_MACHINE * machines;
        (now < end).then_some(end)
    }
}

/// Waits while many machines are late with their heartbeats, to see whether they vanish or recover.
pub struct LatenessWait {
    /// Lateness that never ends must not keep a dead machine's units down for ever.
    longest: Duration,
    since: Option<Instant>,
}

impl LatenessWait {
    pub fn new(longest: Duration) -> Self {
        Self { longest, since: None }
    }

    /// Whether to go on waiting, given that many machines are late now.
    pub fn goes_on(&mut self, now: Instant) -> bool {
        now < *self.since.get_or_insert(now) + self.longest
    }

    /// Gives the next wait its whole time.
    pub fn end(&mut self) {
        self.since = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::liveness::tests::roster;

    const SECOND: Duration = Duration::from_secs(1);

    /// Each step has a time in seconds and a [`roster`]. The answer says when the window closes.
    fn closing_times(mut window: ReturnWindow, start: Instant, steps: &[(u32, &str)]) -> String {
        let after = |&(seconds, machines): &(u32, &str)| {
            let now = start + SECOND * seconds;
            let roster = roster(machines);
            window.observe(&roster, now);
            let end = window.open_until(&roster, now);
            end.map_or("closed".into(), |end| (end - start).as_secs().to_string())
        };
        Vec::from_iter(steps.iter().map(after)).join(" ")
    }

    #[test]
    fn a_daemon_that_starts_waits_longer_for_more_machines() {
        let start = Instant::now();
        let ends = |machines| {
            let steps = [0, 90, 210].map(|seconds| (seconds, machines));
            closing_times(ReturnWindow::new(Some(start)), start, &steps)
        };
        let large = format!("l{}", "p".repeat(4_999));
        assert_eq!(ends("lpp"), "10 closed closed");
        assert_eq!(ends(&large), "210 210 closed");
    }

    #[test]
    fn each_machine_that_returns_opens_the_window_once_in_an_outage() {
        let ends = |steps| closing_times(ReturnWindow::new(None), Instant::now(), steps);
        let in_turn = [(0, "hhhp"), (5, "rhhp"), (12, "rrhp"), (21, "rrhp"), (23, "rrhp")];
        assert_eq!(ends(&in_turn), "closed 15 22 22 closed");
        let flapping = [(0, "rhp"), (8, "hhp"), (9, "rhp"), (11, "rhp")];
        assert_eq!(ends(&flapping), "10 10 10 closed");
        let two_outages = [(0, "rhp"), (20, "rrp"), (30, "hhp"), (40, "rhp")];
        assert_eq!(ends(&two_outages), "10 closed closed 50");
    }

    #[test]
    fn a_wait_for_late_machines_has_a_limit_that_begins_again_with_the_next() {
        let start = Instant::now();
        let mut wait = LatenessWait::new(SECOND * 120);
        let answers = [0, 119, 120].map(|seconds| wait.goes_on(start + SECOND * seconds));
        assert_eq!(answers, [true, true, false]);
        wait.end();
        assert!(wait.goes_on(start + SECOND * 500));
    }
}
