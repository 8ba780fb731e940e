//! The job controller begins and ends jobs' runs, and keeps the metrics that name jobs.
//!
//! It looks only at the jobs that a change or a time concerns, so a cluster with no jobs pays nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use fleet_model::{JobFacts, JobProblem, RecordChange, Run, UnitName, WallTime};
use fleet_registry::metrics::{METRICS, label};
use fleet_registry::{ClusterUpdate, Error, Leadership, Records, Stored};
use fleet_scheduler::jobs::advance;

#[derive(Default)]
pub(crate) struct JobController {
    /// The jobs whose next step may be due.
    outdated: BTreeSet<UnitName>,
    /// When each job that waits for a time is looked at again.
    alarms: BTreeMap<UnitName, Instant>,
}

impl JobController {
    pub fn observe(&mut self, update: &ClusterUpdate, records: &Records) {
        // The records alone do not say which jobs have been deleted.
        if update.is_current() {
            clear_metrics();
        }
        if update.is_resync() {
            self.outdated.extend(records.job_names().into_iter().cloned());
        } else if let ClusterUpdate::Changed(changes) = update {
            self.observe_changes(changes, records);
        }
    }

    fn observe_changes(&mut self, changes: &[RecordChange], records: &Records) {
        let mut concerns_any_run = false;
        for change in changes {
            match change {
                RecordChange::Job(name) => {
                    self.outdated.insert(name.clone());
                }
                RecordChange::Unit(name)
                | RecordChange::Placement(name, _)
                | RecordChange::Assignment(name)
                | RecordChange::Status(name, ..) => {
                    if records.may_be_job(name) {
                        self.outdated.insert(name.clone());
                    }
                }
                // A machine may have been lost, or a move may have ended.
                RecordChange::Machine(_) | RecordChange::Roster(_) | RecordChange::PlanInput => {
                    concerns_any_run = true;
                }
                RecordChange::Global
                | RecordChange::Condition(..)
                | RecordChange::Endpoint(_)
                | RecordChange::Unrelated => {}
            }
        }
        if concerns_any_run {
            let active = records.jobs().filter(|(_, job)| job.active.is_some());
            self.outdated.extend(active.map(|(name, _)| name.clone()));
        }
    }

    /// Stores each step that is due. If that fails, the cache catches up, and so all is looked at again.
    pub async fn reconcile(
        &mut self,
        leadership: &Leadership,
        records: &Records,
    ) -> Result<Stored, Error> {
        let began = Instant::now();
        let mut names = std::mem::take(&mut self.outdated);
        let rung = self.alarms.iter().filter(|(_, at)| **at <= began);
        names.extend(rung.map(|(name, _)| name.clone()));
        if names.is_empty() {
            return Ok(Stored::default());
        }

        let now = WallTime::now();
        let moving = records.moving_units();
        let mut writes = Vec::new();
        for name in names {
            self.alarms.remove(&name);
            let Some(facts) = records.job_facts(&name, &moving) else { continue };
            let decision = advance(&name, &facts, now);
            set_metrics(&name, &facts, now);
            writes.extend(decision.write);
            self.alarms.extend(decision.wait.map(|wait| (name, began + wait)));
        }
        leadership.store_jobs(records, &writes).await
    }

    /// When a slot comes or a pause ends, even if no record changes.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.alarms.values().min().copied()
    }
}

/// A copy that `fleetctl run` has made has none, because each has another name.
fn set_metrics(name: &UnitName, facts: &JobFacts, now: WallTime) {
    let job = facts.stored.filter(|job| !job.is_temporary).zip(facts.unit.as_ref());
    let labels = [label("unit", name)];

    let problem = job.and_then(|(job, unit)| job.problem(unit, now)).map(JobProblem::word);
    for word in JobProblem::WORDS {
        let labels = [label("unit", name), label("problem", word)];
        if problem == Some(word) {
            METRICS.job_problems.get_or_create(&labels).set(1);
        } else {
            METRICS.job_problems.remove(&labels);
        }
    }
    let Some((job, _)) = job else {
        METRICS.job_last_success.remove(&labels);
        METRICS.job_last_duration.remove(&labels);
        METRICS.job_running.remove(&labels);
        return;
    };
    let is_running = job.active.as_ref().is_some_and(|run| run.started.is_some());
    METRICS.job_running.get_or_create(&labels).set(is_running.into());
    if let Some(time) = job.last_success {
        METRICS.job_last_success.get_or_create(&labels).set(time.seconds() as i64);
    }
    if let Some(duration) = job.last.as_ref().and_then(Run::duration) {
        METRICS.job_last_duration.get_or_create(&labels).set(duration.as_secs_f64());
    }
}

fn clear_metrics() {
    METRICS.job_problems.clear();
    METRICS.job_last_success.clear();
    METRICS.job_last_duration.clear();
    METRICS.job_running.clear();
}

/// Only the leader has these metrics, so that an alert fires once.
impl Drop for JobController {
    fn drop(&mut self) {
        clear_metrics();
    }
}
