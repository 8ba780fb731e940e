//! How long things have been as they are.
//!
//! It is the leader's own time, so no two machines' clocks are compared. A new leader starts every
//! timer again, which can only make a rollout more patient and more careful.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use fleet_model::stack::{InstanceId, StackName};
use fleet_model::{MachineId, Nonce};

pub struct Clock {
    now: Instant,
    earlier: HashMap<Timer, Instant>,
    /// The timers that this pass has asked about, with their ends. Any other starts again.
    running: HashMap<Timer, Instant>,
}

#[derive(PartialEq, Eq, Hash)]
pub(super) enum Timer {
    Unready(Nonce, InstanceId),
    Steady(Nonce, InstanceId, MachineId),
    JobRunning(Nonce, InstanceId),
    Blocked(Nonce, StackName, u32),
}

impl Clock {
    pub fn new(now: Instant) -> Self {
        Self { now, earlier: HashMap::new(), running: HashMap::new() }
    }

    /// Begins a pass.
    pub fn set(&mut self, now: Instant) {
        (self.now, self.earlier) = (now, std::mem::take(&mut self.running));
    }

    /// When the passing of time alone next calls for a pass.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.running.values().copied().filter(|end| *end > self.now).min()
    }

    pub(super) fn has_run(&mut self, timer: Timer, length: Duration) -> bool {
        let end = self.earlier.get(&timer).copied().unwrap_or(self.now + length);
        *self.running.entry(timer).or_insert(end) <= self.now
    }
}
