//! What the cluster remembers of a job, wherever it runs.

use std::fmt;
use std::time::Duration;

use super::run::{Run, RunCause, RunOutcome};
use super::schedule::Schedule;
use super::slots::Slots;
use super::time::WallTime;
use crate::machine::id::MachineId;
use crate::name::UnitName;
use crate::unit::intent::{DesiredState, Intent, Nonce};
use crate::unit::record::Unit;
use crate::unit::version::Version;

/// A run is overdue if it has not started this long after it was due.
const OVERDUE_AFTER: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Job {
    /// The `run` of its assignments. It grows for each run, and again to stop one.
    pub nonce: Nonce,
    /// The run that has not ended. There is room for only one, so runs cannot overlap.
    pub active: Option<Run>,
    /// The last run that has ended, without its output. Skipped slots do not count.
    pub last: Option<Run>,
    /// The number of its latest run.
    pub count: u64,
    pub last_success: Option<WallTime>,
    pub slots: Slots,
    /// The versions that have succeeded, oldest first. Runs for slots do not count.
    pub succeeded: Vec<Version>,
    /// The last request to start the job that has been given a run.
    pub answered: Nonce,
    /// The unit is a copy that `fleetctl run` has made, and is deleted after its run.
    pub is_temporary: bool,
}

/// What is stored for one job, whole or not at all.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobWrite {
    pub name: UnitName,
    /// `None` deletes the job's record. Its runs stay.
    pub job: Option<Job>,
    /// These are added to its history.
    pub ended: Vec<Run>,
    pub deletes_unit: bool,
}

/// How far a job that has been started, and has no schedule, is with its version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VersionProgress<'a> {
    Done,
    UnderWay,
    /// This was its last attempt.
    Failed(&'a Run),
}

/// What an operator should see to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobProblem<'a> {
    /// Its last run has failed, or is lost.
    BadRun(&'a Run),
    /// The run that was due at this time has not started.
    Overdue(WallTime),
}

impl Default for Job {
    fn default() -> Self {
        Self::NEW.clone()
    }
}

impl Job {
    /// How many ended runs a job keeps.
    pub const RUNS_KEPT: u64 = 20;

    /// A job that has no record yet.
    pub const NEW: &Self = &Self {
        nonce: Nonce(Nonce::IMPORTED.0 + 1),
        active: None,
        last: None,
        count: 0,
        last_success: None,
        slots: Slots { schedule: None, cursor: WallTime(0), served: Vec::new() },
        succeeded: Vec::new(),
        answered: Nonce::NONE,
        is_temporary: false,
    };

    /// Makes a first attempt, and gives it the next number.
    pub fn new_run(&mut self, unit: &Unit, cause: RunCause, due: WallTime) -> Run {
        self.count = self.count.saturating_add(1);
        Run {
            number: self.count,
            cause,
            attempt: 1,
            version: unit.spec.file.version_without_secrets(),
            intent_run: unit.intent.run,
            due,
            site: None,
            started: None,
            cancellation: None,
            end: None,
        }
    }

    /// The machine that has been told to start the active run, and may be running it.
    pub fn running_on(&self) -> Option<&MachineId> {
        self.active.as_ref()?.machine()
    }

    /// What a machine is told in place of `intent`. The job is launched on one machine, for as long as
    /// a run lasts there, and is otherwise only loaded.
    pub fn intent_on(&self, machine: &MachineId, unit: &Unit) -> Intent {
        let site = self.active.as_ref().and_then(|run| run.site.as_ref());
        let is_launched = site.is_some_and(|it| it.machine == *machine && it.nonce == self.nonce);
        Intent {
            state: if is_launched { DesiredState::Launched } else { DesiredState::Loaded },
            run: self.nonce,
            // This has the machine report the unit as finished, which `WaitFor=` goes by.
            is_put_back: self.version_progress(unit) == Some(VersionProgress::Done),
            ..unit.intent
        }
    }

    /// It is `None` unless the unit is launched, and is a job with no schedule.
    pub fn version_progress(&self, unit: &Unit) -> Option<VersionProgress<'_>> {
        let options = unit.spec.job()?;
        if options.schedule.is_some() || unit.intent.state != DesiredState::Launched {
            return None;
        }
        let version = unit.spec.file.version_without_secrets();
        if unit.intent.is_put_back || self.succeeded.contains(&version) {
            return Some(VersionProgress::Done);
        }
        let has_had_its_turn = self.answered == unit.intent.request && self.active.is_none();
        Some(match &self.last {
            Some(last) if has_had_its_turn => VersionProgress::Failed(last),
            _ => VersionProgress::UnderWay,
        })
    }

    /// The schedule, unless the job has none or is suspended.
    pub fn schedule_of(unit: &Unit) -> Option<&Schedule> {
        let schedule = unit.spec.job()?.schedule.as_ref();
        schedule.filter(|_| unit.intent.state == DesiredState::Launched)
    }

    /// The slot that is to have the next run.
    pub fn next_slot(&self, unit: &Unit) -> Option<WallTime> {
        let schedule = Self::schedule_of(unit)?;
        // The cursor means nothing until the leader has seen this schedule.
        let is_in_force = self.slots.schedule.as_deref() == Some(schedule.as_str());
        self.slots.next(schedule).filter(|_| is_in_force)
    }

    /// When the job counts as overdue, unless a run starts before then.
    pub fn overdue_at(&self, unit: &Unit) -> Option<WallTime> {
        Some(self.awaited_since(unit)? + OVERDUE_AFTER)
    }

    fn awaited_since(&self, unit: &Unit) -> Option<WallTime> {
        let pending = self.active.as_ref().filter(|run| run.started.is_none());
        pending.map(|run| run.due).or_else(|| self.next_slot(unit))
    }

    /// A failure stands until another run has ended, or the job has another version.
    pub fn problem(&self, unit: &Unit, now: WallTime) -> Option<JobProblem<'_>> {
        if self.overdue_at(unit).is_some_and(|at| at <= now) {
            return self.awaited_since(unit).map(JobProblem::Overdue);
        }
        let last = self.last.as_ref()?;
        let is_being_retried = self.active.as_ref().is_some_and(|run| run.attempt > 1);
        let is_bad = last.outcome().is_some_and(RunOutcome::is_bad);
        let is_of_this_version = last.version == unit.spec.file.version_without_secrets();
        (is_bad && is_of_this_version && !is_being_retried).then_some(JobProblem::BadRun(last))
    }
}

impl JobProblem<'_> {
    pub const WORDS: [&'static str; 3] = ["failed", "lost", "overdue"];

    /// One of [`Self::WORDS`].
    pub fn word(self) -> &'static str {
        match self {
            Self::BadRun(run) => run.state(),
            Self::Overdue(_) => "overdue",
        }
    }
}

impl fmt::Display for JobProblem<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::BadRun(run) => run.fmt(f),
            Self::Overdue(due) => write!(f, "it is overdue; a run was due at {due}"),
        }
    }
}
