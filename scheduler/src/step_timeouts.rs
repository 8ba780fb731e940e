//! Which steps of operations have been at one stage for too long.
//!
//! This goes by the leader's own clock, so no two machines' clocks are ever compared. A new leader
//! starts each timeout again.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use fleet_model::{Cluster, OperationId, Stage};

#[derive(Default)]
pub struct StepTimeouts {
    /// `None` is a deadline that is further off than the clock can count.
    deadlines: BTreeMap<StepAtStage, Option<Instant>>,
    next_deadline: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct StepAtStage {
    operation: OperationId,
    index: u32,
    stage: Stage,
}

impl StepTimeouts {
    /// Starts a timeout for each step that has reached a new stage, and gives the overdue steps.
    pub fn overdue(&mut self, cluster: &Cluster, now: Instant) -> BTreeSet<(OperationId, u32)> {
        let earlier = std::mem::take(&mut self.deadlines);
        for (&id, (operation, steps)) in &cluster.operations {
            let from_now = now.checked_add(operation.pace.ready_timeout);
            for (&index, step) in steps.iter().filter(|(_, step)| step.stage.is_in_flight()) {
                let step = StepAtStage { operation: id, index, stage: step.stage };
                self.deadlines.insert(step, earlier.get(&step).copied().unwrap_or(from_now));
            }
        }
        self.next_deadline =
            self.deadlines.values().flatten().filter(|at| **at > now).min().copied();
        let overdue = self.deadlines.iter().filter(|(_, at)| at.is_some_and(|at| at <= now));
        overdue.map(|(step, _)| (step.operation, step.index)).collect()
    }

    /// When the next step becomes overdue, unless it moves on first.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.next_deadline
    }
}
