//! One job during one decision. The other files of this module add its steps.

use fleet_model::{Job, JobFacts, Run, Unit, WallTime};

pub(super) struct JobPass<'a> {
    pub facts: &'a JobFacts<'a>,
    pub now: WallTime,
    /// The job's record, as this decision has left it so far.
    pub job: Job,
    /// The runs that this decision adds to the history.
    pub ended: Vec<Run>,
}

impl<'a> JobPass<'a> {
    pub fn new(facts: &'a JobFacts<'a>, now: WallTime) -> Self {
        let new = || Job { count: facts.last_number, ..Job::default() };
        Self { facts, now, job: facts.stored.cloned().unwrap_or_else(new), ended: Vec::new() }
    }

    /// The unit, if it is a job that may be given runs.
    pub fn unit(&self) -> Option<&'a Unit> {
        self.facts.unit.as_ref().filter(|unit| unit.spec.is_job())
    }

    /// When the passing of time alone next makes a run due, or the job overdue.
    pub fn next_time(&self) -> Option<WallTime> {
        let unit = self.unit()?;
        let retry = self.job.active.as_ref().map(|run| run.due);
        let times = [retry, self.job.next_slot(unit), self.job.overdue_at(unit)];
        times.into_iter().flatten().filter(|time| *time > self.now).min()
    }
}
