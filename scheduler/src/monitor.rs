//! What the leader makes of reports as they pass: how many units are in each state, and which
//! incidents go into the history.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use fleet_model::{Event, MachineId, Phase, Placement, RecordChange, UnitName, UnitStatus};

/// The state of a unit that no machine can take.
pub const UNPLACED: &str = "unplaced";

/// A unit that keeps crashing must not push everything else out of the history. So each unit and
/// machine gets this many incidents in each window.
const INCIDENTS_PER_WINDOW: u32 = 5;
const WINDOW: Duration = Duration::from_secs(10 * 60);

/// How many units are in each state. A global counts once for each machine.
#[derive(Default)]
pub struct StateCounts(BTreeMap<&'static str, i64>);

fn state_of_status(status: &UnitStatus) -> &'static str {
    status.phase.word()
}

fn state_of_placement(placement: &Placement) -> Option<&'static str> {
    placement.is_waiting().then_some(UNPLACED)
}

impl StateCounts {
    /// Counts afresh. A state that no unit is in any more stays listed, so that its gauge is reset.
    pub fn recount<'a>(
        &mut self,
        statuses: impl Iterator<Item = &'a UnitStatus>,
        placements: impl Iterator<Item = &'a Placement>,
    ) {
        self.0.values_mut().for_each(|count| *count = 0);
        for state in statuses.map(state_of_status).chain(placements.filter_map(state_of_placement))
        {
            self.transfer(None, Some(state));
        }
    }

    pub fn observe(&mut self, change: &RecordChange) {
        match change {
            RecordChange::Status(_, _, status) => {
                let before = status.before.as_deref().map(state_of_status);
                self.transfer(before, status.after.as_deref().map(state_of_status));
            }
            RecordChange::Placement(_, placement) => {
                let before = placement.before.as_deref().and_then(state_of_placement);
                self.transfer(before, placement.after.as_deref().and_then(state_of_placement));
            }
            _ => {}
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&'static str, i64)> {
        self.0.iter().map(|(state, count)| (*state, *count))
    }

    fn transfer(&mut self, from: Option<&'static str>, to: Option<&'static str>) {
        if let Some(state) = from {
            *self.0.entry(state).or_default() -= 1;
        }
        if let Some(state) = to {
            *self.0.entry(state).or_default() += 1;
        }
    }
}

/// The event for a change that operators should know of: something has gone wrong, or right again.
pub fn incident(change: &RecordChange) -> Option<Event> {
    match change {
        RecordChange::Status(unit, machine, status) => {
            let after = status.after.as_ref()?;
            let earlier_error =
                status.before.as_ref().and_then(|it| it.discovery().live_file_error());
            if let Some(error) =
                after.discovery().live_file_error().filter(|_| earlier_error.is_none())
            {
                return Some(Event::new(error).of(unit).on(machine));
            }
            let before = status.before.as_ref().map(|before| before.phase);
            let is_new_state = before.map(Phase::word) != Some(after.phase.word());
            let was_down = matches!(before, Some(Phase::Failed | Phase::Unhealthy));
            let has_recovered = was_down && after.phase == Phase::Running;
            let is_incident = is_new_state && (after.phase.is_bad() || has_recovered);
            is_incident.then(|| Event::new(after.to_string()).of(unit).on(machine))
        }
        RecordChange::Condition(machine, Some(condition)) => {
            Some(Event::new(format!("takes no orders: {condition}")).on(machine))
        }
        _ => None,
    }
}

/// Limits how many incidents of one subject are recorded.
#[derive(Default)]
pub struct IncidentThrottle {
    windows: HashMap<Subject, Window>,
}

#[derive(PartialEq, Eq, Hash)]
struct Subject {
    unit: Option<UnitName>,
    machine: Option<MachineId>,
}

struct Window {
    opened: Instant,
    incidents: u32,
}

impl IncidentThrottle {
    /// The incidents that should be recorded. The last of a window says that others are left out.
    pub fn admit(&mut self, mut incidents: Vec<Event>, now: Instant) -> Vec<Event> {
        if !incidents.is_empty() {
            self.windows.retain(|_, window| now < window.opened + WINDOW);
        }
        incidents.retain_mut(|incident| {
            let subject =
                Subject { unit: incident.unit.clone(), machine: incident.machine.clone() };
            let window =
                self.windows.entry(subject).or_insert(Window { opened: now, incidents: 0 });
            window.incidents += 1;
            if window.incidents == INCIDENTS_PER_WINDOW {
                incident.text += " (it keeps changing, so up to 10 minutes of that are left out)";
            }
            window.incidents <= INCIDENTS_PER_WINDOW
        });
        incidents
    }
}

#[cfg(test)]
mod tests {
    use fleet_model::{Nonce, Transition};

    use super::*;

    fn change(before: Option<Phase>, after: Option<Phase>) -> RecordChange {
        let status = |phase| Box::new(UnitStatus::new(Nonce(1), phase, ""));
        let status = Transition { before: before.map(status), after: after.map(status) };
        RecordChange::Status("a.service".parse().unwrap(), "m1".parse().unwrap(), status)
    }

    #[test]
    fn a_failure_and_the_recovery_from_it_are_incidents() {
        for (before, after, expected) in [
            (Phase::Starting, Phase::Running, None),
            (Phase::Running, Phase::Failed, Some("failed")),
            (Phase::Failed, Phase::Failed, None),
            (Phase::Failed, Phase::Running, Some("running")),
        ] {
            let text = incident(&change(Some(before), Some(after))).map(|event| event.text);
            assert_eq!(text.as_deref(), expected, "{before:?} to {after:?}");
        }
    }

    #[test]
    fn a_state_that_has_emptied_is_counted_as_zero() {
        let mut counts = StateCounts::default();
        counts.observe(&change(None, Some(Phase::Starting)));
        counts.observe(&change(Some(Phase::Starting), Some(Phase::Failed)));
        assert_eq!(Vec::from_iter(counts.iter()), [("failed", 1), ("starting", 0)]);

        let running = UnitStatus::new(Nonce(1), Phase::Running, "");
        counts.recount([&running].into_iter(), [].into_iter());
        assert_eq!(Vec::from_iter(counts.iter()), [("failed", 0), ("running", 1), ("starting", 0)]);
    }

    #[test]
    fn a_unit_that_keeps_changing_gets_five_incidents_in_ten_minutes_and_the_last_says_so() {
        let mut throttle = IncidentThrottle::default();
        let start = Instant::now();
        let mentions_gap = [0, 1, 2, 3, 4, 599, 600].map(|second| {
            let now = start + Duration::from_secs(second);
            let recorded = throttle.admit(vec![Event::new("failed")], now).pop();
            recorded.map(|event| event.text.contains("left out"))
        });
        assert_eq!(mentions_gap[3..], [Some(false), Some(true), None, Some(false)]);
    }
}
