//! The monitor keeps the cluster's metrics, and records what goes wrong in the history.

use std::time::Instant;

use fleet_model::RecordChange;
use fleet_registry::metrics::METRICS;
use fleet_registry::{CacheUpdate, ENGINE, Records, Registry, now};
use fleet_scheduler::monitor::{IncidentThrottle, StateCounts, incident};

use super::rollout_metrics::RolloutMetrics;

pub(crate) struct MonitorController {
    registry: Registry,
    counts: StateCounts,
    throttle: IncidentThrottle,
    rollouts: RolloutMetrics,
}

impl MonitorController {
    pub fn new(registry: Registry) -> Self {
        METRICS.leader_start_time.set(now() as i64);
        Self {
            registry,
            counts: StateCounts::default(),
            throttle: IncidentThrottle::default(),
            rollouts: RolloutMetrics::default(),
        }
    }

    pub async fn observe(&mut self, update: &CacheUpdate, records: &Records) {
        let mut incidents = Vec::new();
        match update {
            CacheUpdate::Listed => {
                self.rollouts.update(records);
                let statuses = records.statuses().map(|(_, _, status)| status);
                self.counts.recount(statuses, records.placements().map(|(_, placement)| placement));
            }
            CacheUpdate::Changed(changes) => {
                for change in changes {
                    self.counts.observe(change);
                }
                if changes.iter().any(|change| matches!(change, RecordChange::PlanInput)) {
                    self.rollouts.update(records);
                }
                incidents.extend(changes.iter().filter_map(incident));
            }
            CacheUpdate::Audited | CacheUpdate::Woken => {}
        }
        self.set_gauges(records);
        self.registry.record(ENGINE, self.throttle.admit(incidents, Instant::now())).await;
    }

    fn set_gauges(&self, records: &Records) {
        for (state, count) in self.counts.iter() {
            METRICS.cluster_units.of(state).set(count);
        }
        let set_machines =
            |state, count: usize| METRICS.cluster_machines.of(state).set(count as i64);
        let awaited = records.awaited().count();
        set_machines("alive", records.roster().count() - awaited);
        set_machines("awaited", awaited);
        set_machines("in_trouble", records.conditions().count());
    }
}

/// Only the leader has these metrics, so that a sum over all hosts is right.
impl Drop for MonitorController {
    fn drop(&mut self) {
        METRICS.leader_start_time.set(0);
        METRICS.cluster_units.clear();
        METRICS.cluster_machines.clear();
    }
}
