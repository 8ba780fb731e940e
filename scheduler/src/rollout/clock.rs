//! The timers behind `min_healthy` and `healthy_deadline`.
//!
//! They run on the leader's own time, so no two machines' clocks are compared. They are not stored.
//! A new leader starts every timer again, which can only make a rollout more patient and more
//! careful.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use fleet_model::stack::{InstanceId, StackName};
use fleet_model::{MachineId, Nonce};

/// The time of the present pass, and the timers that are running.
///
/// A timer starts when a pass first asks about it, and runs for as long as every pass asks again.
/// So it measures how long a condition has held without a break, and nothing has to cancel it.
pub struct Clock {
    now: Instant,
    /// When each timer ends that the previous pass asked about.
    previous_pass: HashMap<Timer, Instant>,
    /// When each timer ends that this pass has asked about.
    this_pass: HashMap<Timer, Instant>,
}

/// A condition that is timed. Each holds the rollout's request, so a new attempt starts afresh.
#[derive(PartialEq, Eq, Hash)]
pub(super) enum Timer {
    /// The instance is not ready.
    Unready(Nonce, InstanceId),
    /// The instance is ready on that machine.
    Ready(Nonce, InstanceId, MachineId),
    /// The instance's update waits for a job to finish its run.
    JobRunning(Nonce, InstanceId),
    /// The group with that index has nothing in flight, and can neither begin more nor finish.
    Blocked(Nonce, StackName, u32),
}

impl Clock {
    /// A clock with no timers.
    pub fn new(now: Instant) -> Self {
        Self { now, previous_pass: HashMap::new(), this_pass: HashMap::new() }
    }

    /// Begins a pass at the time `now`.
    pub fn set(&mut self, now: Instant) {
        self.now = now;
        self.previous_pass = std::mem::take(&mut self.this_pass);
    }

    /// When the passing of time alone next calls for a pass.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.this_pass.values().copied().filter(|end| *end > self.now).min()
    }

    /// Starts the timer or keeps it running, and says whether it has run for `length`.
    pub(super) fn has_elapsed(&mut self, timer: Timer, length: Duration) -> bool {
        let end = self.previous_pass.get(&timer).copied().unwrap_or(self.now + length);
        let end = *self.this_pass.entry(timer).or_insert(end);
        end <= self.now
    }
}
