//! How long each step in flight has been at its stage.
//!
//! It is the leader's own clock, so no two machines' clocks are compared. A new leader starts again.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use fleet_model::{Cluster, OperationId, Stage};

#[derive(Default)]
pub(crate) struct Stopwatch {
    /// `None` is further off than can be counted.
    deadlines: BTreeMap<(OperationId, u32, Stage), Option<Instant>>,
    next: Option<Instant>,
}

impl Stopwatch {
    pub fn overdue(&mut self, cluster: &Cluster, now: Instant) -> BTreeSet<(OperationId, u32)> {
        let earlier = std::mem::take(&mut self.deadlines);
        for (&id, (operation, steps)) in &cluster.operations {
            for (&index, step) in steps.iter().filter(|(_, step)| step.stage.is_in_flight()) {
                let key = (id, index, step.stage);
                let fresh = now.checked_add(operation.pace.ready_timeout);
                self.deadlines.insert(key, earlier.get(&key).copied().unwrap_or(fresh));
            }
        }
        self.next = self.deadlines.values().flatten().filter(|at| **at > now).min().copied();
        let overdue = self.deadlines.iter().filter(|(_, at)| at.is_some_and(|at| at <= now));
        overdue.map(|(&(id, index, _), _)| (id, index)).collect()
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.next
    }
}
