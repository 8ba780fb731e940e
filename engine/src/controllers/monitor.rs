//! The monitor keeps the cluster's metrics, and records what goes wrong in the history.

use std::time::Instant;

use fleet_model::RecordChange;
use fleet_registry::metrics::METRICS;
use fleet_registry::{ClusterUpdate, ENGINE, Records, Registry, now};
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

    pub async fn observe(&mut self, update: &ClusterUpdate, records: &Records) {
        let mut incidents = Vec::new();
        match update {
            ClusterUpdate::Listed | ClusterUpdate::CaughtUp(_) => {
                set_machine_gauges(records);
                self.rollouts.update(records);
                let statuses = records.statuses().map(|(_, _, status)| status);
                self.counts.recount(statuses, records.placements().map(|(_, placement)| placement));
            }
            ClusterUpdate::Changed(changes) => {
                for change in changes {
                    self.counts.observe(change);
                }
                if changes.iter().any(|change| matches!(change, RecordChange::PlanInput)) {
                    self.rollouts.update(records);
                }
                if changes.iter().any(RecordChange::is_about_a_machine) {
                    set_machine_gauges(records);
                }
                incidents.extend(changes.iter().filter_map(incident));
            }
            ClusterUpdate::Audited | ClusterUpdate::Woken => {}
        }
        for (state, count) in self.counts.iter() {
            METRICS.cluster_units.of(state).set(count);
        }
        self.registry.record(ENGINE, self.throttle.admit(incidents, Instant::now())).await;
    }
}

fn set_machine_gauges(records: &Records) {
    let set = |state, count: usize| METRICS.cluster_machines.of(state).set(count as i64);
    let awaited = records.awaited().count();
    set("alive", records.roster().count() - awaited);
    set("awaited", awaited);
    set("in_trouble", records.conditions().count());
}

/// Only the leader has these metrics, so that a sum over all hosts is right.
impl Drop for MonitorController {
    fn drop(&mut self) {
        METRICS.leader_start_time.set(0);
        METRICS.cluster_units.clear();
        METRICS.cluster_machines.clear();
    }
}
