//! What the leader notes of reports as they pass: how many units are in which state, and what has
//! gone wrong.

use std::collections::BTreeMap;

use fleet_model::{Event, Phase};

use super::Records;
use crate::key::Key;

/// The state of a unit that no machine can take.
pub const UNPLACED: &str = "unplaced";

#[derive(Default)]
pub(super) struct Ledger {
    counts: BTreeMap<&'static str, i64>,
    incidents: Vec<Event>,
}

impl Records {
    fn state_in(&self, key: &Key) -> Option<&'static str> {
        match key {
            Key::Status(machine, name) => Some(self.status(name, machine)?.phase.word()),
            Key::Placement(name) => self.placement(name)?.is_waiting().then_some(UNPLACED),
            _ => None,
        }
    }

    fn incident(&self, key: &Key, before: Option<&str>) -> Option<Event> {
        match key {
            Key::Status(machine, name) => {
                let status = self
                    .status(name, machine)
                    .filter(|status| before != Some(status.phase.word()))?;
                let has_recovered = status.phase == Phase::Running
                    && [Phase::Failed, Phase::Unhealthy]
                        .map(|phase| Some(phase.word()))
                        .contains(&before);
                (status.phase.is_bad() || has_recovered)
                    .then(|| Event::new(status.to_string()).of(name).on(machine))
            }
            Key::Trouble(machine) => Some(
                Event::new(format!("takes no orders: {}", self.troubles.get(machine)?.value))
                    .on(machine),
            ),
            _ => None,
        }
    }

    pub(super) fn keeping_ledger(&mut self, key: &Key, change: impl FnOnce(&mut Self)) {
        let Some(mut ledger) = self.ledger.take() else { return change(self) };
        let before = self.state_in(key);
        change(self);
        for (state, step) in [(before, -1), (self.state_in(key), 1)] {
            state.inspect(|state| *ledger.counts.entry(state).or_default() += step);
        }
        ledger.incidents.extend(self.incident(key, before));
        self.ledger = Some(ledger);
    }

    fn ledger(&mut self) -> &mut Ledger {
        self.ledger.get_or_insert_with(|| {
            let unplaced =
                self.placements.values().filter(|entry| entry.value.is_waiting()).map(|_| UNPLACED);
            let mut ledger = Ledger::default();
            for state in
                self.statuses.values().map(|entry| entry.value.phase.word()).chain(unplaced)
            {
                *ledger.counts.entry(state).or_default() += 1;
            }
            ledger
        })
    }

    /// A global counts once for each machine.
    pub fn count_by_state(&mut self) -> &BTreeMap<&'static str, i64> {
        &self.ledger().counts
    }

    /// What the watch has brought since this was last asked.
    pub fn take_incidents(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.ledger().incidents)
    }
}
