//! The placement controller keeps the scheduler's input up to date, and has it plan when that changes.

use std::time::{Duration, Instant};

use fleet_model::{Cluster, Invalidated, RecordChange, UnitName};
use fleet_registry::{ClusterUpdate, Records};
use fleet_scheduler::debounce::Debounce;
use fleet_scheduler::incremental::{
    count_new_or_displaced, machines_for_changed_globals, settle_machines, unsettle_machines,
};
use fleet_scheduler::invalidation::{Invalidation, Replan, UnitContext};
use fleet_scheduler::step_timeouts::StepTimeouts;
use fleet_scheduler::{Plan, plan};

/// With more to place than this, the leader is at work on them, and a standby does not do the same.
const MOST_UNITS_TO_PLACE_IN_REHEARSAL: usize = 1_000;

#[derive(Default)]
pub(crate) struct PlacementController {
    /// It is kept from plan to plan, so that a plan costs what has changed and not the whole cluster.
    cluster: Cluster,
    invalidation: Invalidation,
    /// Whether anything has happened since the last plan that could change it.
    is_outdated: bool,
    debounce: Debounce,
    /// How long the last plan took to work out.
    planning_time: Duration,
    step_timeouts: StepTimeouts,
}

pub(crate) enum PlanDue {
    Now,
    /// More changes are expected.
    At(Instant),
}

impl PlacementController {
    pub fn observe(&mut self, update: &ClusterUpdate, records: &Records) {
        if !matches!(update, ClusterUpdate::Changed(_)) {
            self.debounce.end_rest();
        }
        match update {
            ClusterUpdate::Changed(changes) => self.observe_changes(changes, records),
            ClusterUpdate::CaughtUp(changes) => {
                self.observe_changes(changes, records);
                self.is_outdated = true;
            }
            ClusterUpdate::Listed => {
                self.invalidate_everything();
                self.is_outdated = true;
            }
            // A timeout may have run out, or a render finished.
            ClusterUpdate::Audited | ClusterUpdate::Woken => self.is_outdated = true,
        }
    }

    fn observe_changes(&mut self, changes: &[RecordChange], records: &Records) {
        let has_work_under_way =
            records.running_operations().next().is_some() || records.has_live_rollout();
        let context = |unit: &UnitName| UnitContext {
            placement: records.placement(unit),
            is_global: records.rank(unit).is_some(),
            is_awaited: has_work_under_way || records.count_assignments(unit) > 1,
            has_newer_history: records.newer_history(unit).is_some(),
        };
        for change in changes {
            if self.invalidation.observe(change, context) == Replan::Needed {
                self.is_outdated = true;
                if !follows_from_a_plan(change) {
                    self.debounce.end_rest();
                }
            }
        }
        let commands = changes.iter().filter(|change| matches!(change, RecordChange::Unit(_)));
        self.debounce.observe(commands.count(), Instant::now());
    }

    pub fn is_outdated(&self) -> bool {
        self.is_outdated
    }

    pub fn invalidate_everything(&mut self) {
        self.invalidation = Invalidation::Everything;
    }

    /// Keeps the next plan from waiting for the rest of a large command.
    pub fn mark_urgent(&mut self) {
        self.debounce.mark_urgent();
    }

    pub fn due(&self, now: Instant) -> PlanDue {
        self.debounce.wait_until(now).map_or(PlanDue::Now, PlanDue::At)
    }

    /// Brings the scheduler's input up to date with the records.
    pub fn refresh(&mut self, records: &mut Records) -> &mut Cluster {
        // Damage spreads from one record to the units around it, so it takes a whole rebuild.
        let is_sound = !records.has_damage() && self.cluster.unreadable.is_empty();
        match self.invalidation.take() {
            Invalidation::Only(invalidated) if is_sound => {
                self.reload(records, invalidated);
                if !self.cluster.unreadable.is_empty() {
                    self.rebuild(records);
                }
            }
            _ => self.rebuild(records),
        }
        &mut self.cluster
    }

    fn reload(&mut self, records: &mut Records, mut invalidated: Invalidated) {
        if invalidated.has_changed_globals {
            let earlier = records.reload_globals(&mut self.cluster);
            invalidated.globals_on.extend(machines_for_changed_globals(&self.cluster, &earlier));
        }
        records.reload(&mut self.cluster, &invalidated);
        for unit in unsettle_machines(&mut self.cluster, &invalidated) {
            records.reload_unit(&mut self.cluster, &unit);
        }
        records.reload_reports(&mut self.cluster);
    }

    fn rebuild(&mut self, records: &mut Records) {
        // The old one goes first, so that there are never two in memory.
        self.cluster = Cluster::default();
        self.cluster = records.cluster();
    }

    /// Plans from the input that [`Self::refresh`] has left.
    pub fn plan(&mut self, began: Instant) -> Plan {
        self.cluster.overdue = self.step_timeouts.overdue(&self.cluster, began);
        let plan = plan(&self.cluster);
        self.planning_time = began.elapsed();
        tracing::debug!(
            "planned for {} units in {:?}",
            self.cluster.units.len(),
            self.planning_time
        );
        plan
    }

    /// Settles what can be settled, on a daemon that does not lead and so stores no plan.
    pub fn rehearse(&mut self, records: &mut Records) {
        let cluster = self.refresh(records);
        if count_new_or_displaced(cluster) <= MOST_UNITS_TO_PLACE_IN_REHEARSAL {
            let plan = plan(cluster);
            self.finish(&plan);
        }
    }

    /// Takes note that the plan has been stored.
    pub fn finish(&mut self, plan: &Plan) {
        settle_machines(&mut self.cluster, plan);
        self.is_outdated = false;
        self.debounce = Debounce::after_plan(self.planning_time, Instant::now());
    }

    /// When a step of an operation times out, and so a plan is due even if no record changes.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.step_timeouts.next_deadline()
    }
}

/// Whether it is one of the leader's own writes, or a machine's answer to one.
fn follows_from_a_plan(change: &RecordChange) -> bool {
    matches!(
        change,
        RecordChange::Placement(..) | RecordChange::Assignment(_) | RecordChange::Status(..)
    )
}
