//! Choosing a unit's phase, and the words that explain it.

use std::time::Instant;

use fleet_model::{DesiredState, Phase, QuadletKind, Unit, UnitName, UnitSpec};

use crate::diff::{Action, Step};
use crate::driver::StepError;
use crate::manager::JobKind;
use crate::state::{DesiredUnits, Health, InstalledUnit, ReloadState, StartState};

/// A phase, with its cause.
pub(super) struct Verdict {
    pub phase: Phase,
    pub detail: String,
    /// Whether the phase is bad because of a run that something on the machine began.
    pub is_failed_run: bool,
}

impl Verdict {
    fn plain(phase: Phase) -> Self {
        Self::because(phase, String::new())
    }

    pub fn because(phase: Phase, detail: impl Into<String>) -> Self {
        Self { phase, detail: detail.into(), is_failed_run: false }
    }

    /// The verdict on a unit that has steps still to take.
    pub fn during(action: &Action) -> Self {
        match action {
            Action::Take(Step::Prepare) | Action::WaitForPreparation => {
                Self::plain(Phase::Preparing)
            }
            Action::WaitForPreparationOf(other) => {
                Self::because(Phase::Preparing, format!("{other} must be prepared first"))
            }
            Action::Take(Step::Stop | Step::Remove) | Action::WaitForStop => {
                Self::plain(Phase::Stopping)
            }
            Action::Take(Step::Install | Step::Switch | Step::Acknowledge) => {
                Self::plain(Phase::Loading)
            }
            Action::Take(Step::Start) => Self::plain(Phase::Starting),
            Action::Take(Step::Reload) | Action::WaitForReload => {
                Self::because(Phase::Starting, "it is being reloaded")
            }
            Action::WaitForFence(Some(holder)) => Self::because(
                Phase::Waiting,
                format!("it is fenced, and machine {} may still be running it", holder.short()),
            ),
            Action::WaitForFence(None) => {
                Self::because(Phase::Waiting, "it is fenced, and needs etcd's consent")
            }
            Action::WaitAtGate(reason) => Self::because(Phase::Waiting, reason),
            Action::WaitForLiveFiles => Self::plain(Phase::Starting),
            Action::Withdraw => Self::because(Phase::Stopping, "it is being withdrawn"),
            Action::WaitForWithdrawalOf(other) => {
                Self::because(Phase::Stopping, format!("{other} must be withdrawn first"))
            }
            Action::WaitForConflict(other) => {
                Self::because(Phase::Waiting, format!("{other} must stop first"))
            }
            Action::WaitForDependency(other) => {
                Self::because(Phase::Waiting, format!("{other} must be in place first"))
            }
        }
    }
}

/// Whether each run of the unit is expected to end by itself.
pub(super) fn is_job(unit: &InstalledUnit, triggers: &[&UnitSpec]) -> bool {
    let is_triggered = triggers.iter().any(|trigger| trigger.starts_jobs());
    let is_daemon = unit.is_started() && !unit.runs.has_idled;
    unit.spec.is_oneshot() || (is_triggered && !is_daemon)
}

/// A wanted unit for which the agent has taken every step. Its phase is up to systemd.
pub(super) struct ConvergedUnit<'a> {
    pub wanted: &'a Unit,
    pub unit: &'a InstalledUnit,
    /// The installed sockets, timers and paths that start the unit.
    pub triggers: &'a [&'a UnitSpec],
    pub desired: &'a DesiredUnits,
    pub now: Instant,
}

impl ConvergedUnit<'_> {
    /// The first of these cases that applies decides.
    pub fn verdict(&self) -> Verdict {
        let unit = self.unit;
        let intent = &self.wanted.intent;
        // Each crash takes the unit through a stop and a start, which must not hide the loop.
        let is_between_crashes = self.crash_loop().is_some() && !unit.has_job(JobKind::Stop);
        if unit.is_stopping() && !is_between_crashes {
            return Verdict::plain(Phase::Stopping);
        }
        if let Some(failure) = self.on_demand_failure() {
            return Verdict { is_failed_run: intent.state == DesiredState::Loaded, ..failure };
        }
        if unit.runs.failed_stop == Some(intent.request) && unit.is_up() {
            return Verdict::because(Phase::Failed, StepError::WillNotStop.to_string());
        }
        if unit.checkpoint.reload == ReloadState::Failed && unit.observed.is_active() {
            let detail = "its reload has failed, so it may still be using its old files";
            return Verdict::because(Phase::Failed, detail);
        }
        if unit.runs.has_lost_listener {
            let detail = "it was masked on its host, which has closed it; unmask and restart it";
            return Verdict::because(Phase::Failed, detail);
        }
        if intent.state != DesiredState::Launched {
            return self.when_only_loaded();
        }
        if let Some(verdict) = self.when_handed_to_trigger() {
            return verdict;
        }
        if unit.is_up()
            && let Some(detail) = self.crash_loop()
        {
            return match &unit.observed.failure_cause {
                Some(cause) => Verdict::because(Phase::Failed, cause),
                None => Verdict::because(Phase::Unhealthy, detail),
            };
        }
        if unit.has_job(JobKind::Start) {
            return Verdict::plain(Phase::Starting);
        }
        if unit.observed.is_active() { self.when_active() } else { self.when_not_active() }
    }

    /// What is wrong with a unit that the machine starts when it sees fit, such as a timer's job.
    fn on_demand_failure(&self) -> Option<Verdict> {
        let InstalledUnit { observed, runs, .. } = self.unit;
        let is_only_loaded = self.wanted.intent.state == DesiredState::Loaded;
        let is_on_demand = is_only_loaded || (runs.has_idled && !self.triggers.is_empty());
        if !is_on_demand || !observed.is_loaded() {
            return None;
        }
        // A daemon that is up again has recovered, but a job has only once its run has ended well.
        if let Some(cause) = &runs.last_failure
            && (observed.is_failed() || is_job(self.unit, self.triggers))
        {
            return Some(Verdict::because(Phase::Failed, format!("its last run failed: {cause}")));
        }
        if let Some(cause) = &observed.failure_cause {
            return Some(Verdict::because(Phase::Failed, cause));
        }
        Some(Verdict::because(Phase::Unhealthy, self.crash_loop()?))
    }

    fn crash_loop(&self) -> Option<String> {
        self.unit.runs.crashes.describe_loop(self.now)
    }

    fn when_only_loaded(&self) -> Verdict {
        let InstalledUnit { observed, checkpoint, .. } = self.unit;
        match (&checkpoint.start, &observed.failure_cause) {
            (StartState::Failed(cause), _) if self.unit.is_up() => {
                Verdict::because(Phase::Failed, cause)
            }
            (_, Some(cause)) if !observed.is_loaded() => Verdict::because(Phase::Failed, cause),
            _ => Verdict::plain(Phase::Loaded),
        }
    }

    /// The verdict on a launched service that has exited well, and that its trigger now starts.
    fn when_handed_to_trigger(&self) -> Option<Verdict> {
        let unit = self.unit;
        let trigger = self.triggers.first()?;
        let has_idled = unit.runs.has_idled && unit.is_started() && !unit.spec.runs_to_completion();
        if !has_idled || unit.observed.failure_cause.is_some() {
            return None;
        }
        Some(match &unit.health {
            Health::Failing(cause) => Verdict::because(Phase::Unhealthy, cause),
            _ if unit.observed.is_active() => Verdict::plain(Phase::Running),
            _ => {
                let detail = format!("it is idle until {} starts it", trigger.name);
                Verdict::because(Phase::Loaded, detail)
            }
        })
    }

    fn when_active(&self) -> Verdict {
        if !self.unit.is_stable(self.now) {
            return Verdict::plain(Phase::Starting);
        }
        let has_checks = !self.unit.spec.runtime.health_checks.is_empty();
        match &self.unit.health {
            Health::Unknown if has_checks => Verdict::plain(Phase::Starting),
            Health::Unknown | Health::Passing => Verdict::plain(Phase::Running),
            Health::Failing(cause) => Verdict::because(Phase::Unhealthy, cause),
        }
    }

    fn when_not_active(&self) -> Verdict {
        if let Some(cause) = &self.unit.observed.failure_cause {
            return Verdict::because(Phase::Failed, cause);
        }
        if self.unit.is_up() {
            return Verdict::plain(Phase::Starting);
        }
        match &self.unit.checkpoint.start {
            StartState::Failed(cause) => Verdict::because(Phase::Failed, cause),
            StartState::StoppedWith(dependency, _) => self.when_stopped_with(dependency),
            _ if self.wanted.intent.is_put_back && self.desired.stays_finished(self.wanted) => {
                let detail = "a rollback has put this version back, and has not run it";
                Verdict::because(Phase::Finished, detail)
            }
            // A pod has no work that it could finish.
            StartState::Started if self.unit.spec.name.quadlet_kind() == Some(QuadletKind::Pod) => {
                Verdict::because(Phase::Failed, "it has been stopped on its machine")
            }
            StartState::Started | StartState::NotYet => Verdict::plain(Phase::Finished),
        }
    }

    fn when_stopped_with(&self, dependency: &UnitName) -> Verdict {
        let wanted = self.desired.wanted.get(dependency);
        let will_return = wanted.is_some_and(|unit| unit.intent.state == DesiredState::Launched);
        let phase = if will_return { Phase::Waiting } else { Phase::Failed };
        Verdict::because(phase, format!("it depends on {dependency}, which was stopped"))
    }
}
