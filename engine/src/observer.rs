//! What the leader tells of the cluster: its figures, and what goes wrong in it.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use fleet_model::{Event, MachineId, UnitName};
use fleet_registry::metrics::METRICS;
use fleet_registry::{Records, now};

/// A unit that keeps crashing must not push all else out of the history.
const MOST_TOLD: u32 = 5;
const WITHIN: Duration = Duration::from_secs(10 * 60);

/// It lasts as long as the leadership.
pub(crate) struct Observer {
    /// Since when each subject has had how many incidents.
    said: HashMap<(Option<UnitName>, Option<MachineId>), (Instant, u32)>,
}

impl Observer {
    pub fn new() -> Self {
        METRICS.leader_start_time.set(now() as i64);
        Self { said: HashMap::new() }
    }

    /// Gives the events that are due.
    pub fn look_at(&mut self, records: &mut Records) -> Vec<Event> {
        for (state, count) in records.count_by_state() {
            METRICS.cluster_units.of(state).set(*count);
        }
        let (known, awaited) = (records.roster().count(), records.awaited().count());
        for (state, count) in [
            ("alive", known - awaited),
            ("awaited", awaited),
            ("in_trouble", records.troubles().count()),
        ] {
            METRICS.cluster_machines.of(state).set(count as i64);
        }
        self.unsaid(records.take_incidents(), Instant::now())
    }

    fn unsaid(&mut self, mut events: Vec<Event>, now: Instant) -> Vec<Event> {
        if !events.is_empty() {
            self.said.retain(|_, (since, _)| now < *since + WITHIN);
        }
        events.retain_mut(|event| {
            let (_, count) =
                self.said.entry((event.unit.clone(), event.machine.clone())).or_insert((now, 0));
            *count += 1;
            if *count == MOST_TOLD {
                event.text += " (it keeps changing, so up to 10 minutes of that are left out)";
            }
            *count <= MOST_TOLD
        });
        events
    }
}

impl Drop for Observer {
    fn drop(&mut self) {
        METRICS.leader_start_time.set(0);
        METRICS.cluster_units.clear();
        METRICS.cluster_machines.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_unit_that_keeps_changing_is_told_of_five_times_in_ten_minutes_and_the_gap_is_too() {
        let (mut observer, start) = (Observer::new(), Instant::now());
        let told = [0, 1, 2, 3, 4, 599, 600].map(|second| {
            observer
                .unsaid(vec![Event::new("failed")], start + Duration::from_secs(second))
                .pop()
                .map(|event| event.text.contains("left out"))
        });
        assert_eq!(told[3..], [Some(false), Some(true), None, Some(false)]);
    }
}
