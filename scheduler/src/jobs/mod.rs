//! Decides when a job's run is due, which machine starts it, and how it has ended.
//!
//! ```text
//! due -> given to a machine -> started -> succeeded, failed, lost or cancelled
//! ```
//!
//! Each step is one conditional write of the job's record. A run becomes due in the same write that
//! moves the schedule on, so whichever leader dies, a slot has one run. The planner then reads from
//! that record whether the job's assignment is launched.

mod active;
mod due;
mod pass;

use std::time::Duration;

use fleet_model::{Job, JobFacts, JobWrite, UnitName, WallTime};

use pass::JobPass;

/// The clock may step meanwhile, so no wait for a time is trusted for longer than this.
const LONGEST_WAIT: Duration = Duration::from_secs(30);

/// What is to be done for one job.
#[derive(Debug, PartialEq, Eq)]
pub struct JobDecision {
    pub write: Option<JobWrite>,
    /// How soon to decide again even if no record changes.
    pub wait: Option<Duration>,
}

/// Takes the job as far as it can go now.
pub fn advance(name: &UnitName, facts: &JobFacts, now: WallTime) -> JobDecision {
    let mut pass = JobPass::new(facts, now);
    pass.job.slots.follow(facts.unit.as_ref().and_then(Job::schedule_of), now);
    pass.advance_active_run();
    if pass.make_run_due() {
        pass.advance_active_run();
    }

    let wait = pass.next_time().map(|time| time.since(now).min(LONGEST_WAIT));
    let JobPass { job, ended, .. } = pass;
    let is_idle = job.active.is_none();
    let deletes_unit = is_idle && job.is_temporary;
    let is_forgotten = deletes_unit || (is_idle && !facts.may_run_again);
    let job = (!is_forgotten).then_some(job);

    let has_changed = job.as_ref() != facts.stored || !ended.is_empty();
    let write = has_changed.then(|| JobWrite { name: name.clone(), job, ended, deletes_unit });
    JobDecision { write, wait }
}

#[cfg(test)]
mod tests;
