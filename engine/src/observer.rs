//! What the leader tells of the cluster: its figures, and what goes wrong in it.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use fleet_model::Event;
use fleet_registry::metrics::METRICS;
use fleet_registry::{Records, now};

/// A unit that keeps crashing must not push all else out of the history.
const SAID_ONCE_IN: Duration = Duration::from_secs(10 * 60);

/// It lasts as long as the leadership.
pub(crate) struct Observer {
    said: HashMap<Event, Instant>,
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
            self.said.retain(|_, at| now < *at + SAID_ONCE_IN);
        }
        events.retain(|event| {
            !self.said.contains_key(event) && self.said.insert(event.clone(), now).is_none()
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
    fn the_same_incident_is_told_once_in_ten_minutes() {
        let (mut observer, start) = (Observer::new(), Instant::now());
        let told = [(0, "a"), (1, "a"), (2, "b"), (599, "a"), (600, "a")].map(|(second, text)| {
            observer.unsaid(vec![Event::new(text)], start + Duration::from_secs(second)).len()
        });
        assert_eq!(told, [1, 0, 1, 0, 1]);
    }
}
