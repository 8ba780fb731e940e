//! What the agent knows of one unit that it has installed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use fleet_model::{Nonce, OfferState, OnUnhealthy, UnitSpec, Version};

use super::checkpoint::{ReloadState, StartState, UnitCheckpoint};
use super::crash_loop::{Crashes, MIN_RECOVERY};
use super::health_restarts::HealthRestarts;
use super::move_after::Failures;
use crate::manager::{Job, JobKind, ObservedState};
use crate::names;

/// systemd calls a simple service active before its program has even been found. So a unit counts
/// as running only when it has been active this long.
pub(crate) const MIN_ACTIVE_TIME: Duration = Duration::from_millis(200);
/// How long a stopped unit's file waits for the units stopped with it, so that they share a reload.
pub(crate) const REMOVAL_DELAY: Duration = Duration::from_millis(500);

/// A unit whose file the agent has put on the machine, or has adopted there.
#[derive(Debug)]
pub(crate) struct InstalledUnit {
    /// The version that is on disk.
    pub spec: Arc<UnitSpec>,
    pub checkpoint: UnitCheckpoint,
    pub observed: ObservedState,
    /// The agent's own job, until its result is in. systemd shows a job as gone before it tells how
    /// the job went.
    pub awaited_job: Option<Job>,
    /// When the agent last saw the unit's state change.
    pub changed_at: Option<Instant>,
    /// This equals `changed_at` if the last change was to the files, under a process that went on.
    pub switched_at: Option<Instant>,
    /// When the unit became active, by systemd's clock. The agent asks if no signal has told it.
    pub active_since: Option<u64>,
    /// When the agent last stopped the unit. All units stopped in one batch share the time.
    pub stopped_at: Option<Instant>,
    /// How often the agent has stopped the unit in order to remove its file. It rises above one
    /// only if the stop fails, or something else starts the unit again.
    pub stop_attempts: u8,
    pub health: Health,
    /// It stays as it is unless the unit has `OnUnhealthy=restart`.
    pub health_restarts: HealthRestarts,
    /// It stays as it is unless the unit has `MoveAfter=`.
    pub failures: Failures,
    /// How often it has been restarted after a crash, or for its health.
    pub restarts: u32,
    pub runs: RunHistory,
    /// When a `Persistent=true` timer last fired, in microseconds since 1970.
    pub last_trigger: Option<u64>,
    /// Whether it must be prepared again, as after someone has removed its files or its secrets.
    pub lacks_inputs: bool,
    /// When its inputs were put in place, unless it has been started since.
    pub prepared_at: Option<Instant>,
    /// Whether its start waits for another preparation, although nothing is known to be missing.
    pub is_recheck_due: bool,
    /// The next version, if its text is in the unit's file already and systemd has read that.
    pub preloaded: Option<Version>,
}

/// How a unit has fared since the agent last started or stopped it.
#[derive(Debug, Default)]
pub(crate) struct RunHistory {
    pub crashes: Crashes,
    /// Why the last run failed. This stands through the next run, until that has ended well.
    pub last_failure: Option<String>,
    /// Whether the unit has been started, and has then ended well at least once.
    pub has_idled: bool,
    /// The request for which systemd has failed to stop the unit, or `Nonce::NONE` for a removal.
    pub failed_stop: Option<Nonce>,
    /// Whether the unit is a socket that systemd calls active, but has closed because its file was
    /// masked.
    pub has_lost_listener: bool,
}

/// What a unit's health checks have shown since it became active.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Health {
    /// The unit has no checks, or they have not answered yet.
    Unknown,
    Passing,
    /// A check fails, for this reason.
    Failing(String),
}

impl InstalledUnit {
    pub fn new(spec: Arc<UnitSpec>, checkpoint: UnitCheckpoint, observed: ObservedState) -> Self {
        Self {
            spec,
            checkpoint,
            observed,
            awaited_job: None,
            changed_at: None,
            switched_at: None,
            active_since: None,
            stopped_at: None,
            stop_attempts: 0,
            health: Health::Unknown,
            health_restarts: HealthRestarts::default(),
            failures: Failures::default(),
            restarts: 0,
            runs: RunHistory::default(),
            last_trigger: None,
            lacks_inputs: false,
            prepared_at: None,
            is_recheck_due: false,
            preloaded: None,
        }
    }

    /// Whether the installed version is that of `spec`.
    pub fn has_version_of(&self, spec: &UnitSpec) -> bool {
        self.spec.version() == spec.version()
    }

    /// Whether someone removed the unit's file while no daemon ran, so that its text is not known.
    pub fn has_lost_its_text(&self) -> bool {
        self.spec.file.is_blank()
    }

    /// Whether the unit may have processes, or a job that will give it some.
    pub fn is_up(&self) -> bool {
        !self.observed.is_down()
    }

    /// Whether the agent has started the unit's current run, and knows of no failure or stop since.
    pub fn is_started(&self) -> bool {
        self.checkpoint.start == StartState::Started
    }

    /// Whether the unit has a job of this kind, or the agent still waits for the result of one.
    pub fn has_job(&self, kind: JobKind) -> bool {
        let mut jobs = self.observed.job.iter().chain(&self.awaited_job);
        jobs.any(|job| job.kind == kind)
    }

    /// Whether the unit has any job, or the agent still waits for the result of one.
    pub fn is_busy(&self) -> bool {
        self.observed.job.is_some() || self.awaited_job.is_some()
    }

    /// Whether the unit is on its way down, whoever has caused that.
    pub fn is_stopping(&self) -> bool {
        self.has_job(JobKind::Stop) || self.observed.state.active == "deactivating"
    }

    /// Whether the unit has kept its state for [`MIN_ACTIVE_TIME`].
    pub fn is_stable(&self, now: Instant) -> bool {
        self.changed_at.is_none_or(|changed_at| now >= changed_at + MIN_ACTIVE_TIME)
    }

    /// Takes in what the unit's health checks show now.
    pub fn set_health(&mut self, health: Health, now: Instant) {
        if self.spec.runtime.on_unhealthy == OnUnhealthy::Restart {
            match health {
                Health::Unknown => self.health_restarts.note_unknown(),
                Health::Passing => self.health_restarts.note_passing(now),
                // The checks of a process that is being stopped say nothing of the next one.
                Health::Failing(_) if self.is_stopping() => {}
                Health::Failing(_) => self.health_restarts.note_failing(now),
            }
        }
        self.health = health;
    }

    /// Notes that the process has new files, of which its health checks have shown nothing yet.
    pub fn mark_switched(&mut self, now: Instant) {
        self.changed_at = Some(now);
        self.switched_at = Some(now);
    }

    /// When a service that keeps crashing will have been up for long enough to be sent requests. Its
    /// loop may last for minutes more, which is too long to leave its consumers without it.
    fn recovered_at(&self) -> Option<Instant> {
        Some(self.runs.crashes.loop_ends_at()?.min(self.changed_at? + MIN_RECOVERY))
    }

    /// Whether the unit's own process could answer a request.
    pub(super) fn ability_to_serve(&self, now: Instant) -> OfferState {
        if !self.observed.is_active() || self.is_stopping() {
            return OfferState::Unready;
        }
        let has_checks = !self.spec.runtime.health_checks.is_empty();
        match self.health {
            _ if self.recovered_at().is_some_and(|recovered_at| now < recovered_at) => {
                OfferState::Unready
            }
            Health::Failing(_) => OfferState::Unready,
            Health::Passing if self.is_stable(now) => OfferState::Ready,
            Health::Unknown if self.is_stable(now) && !has_checks => OfferState::Ready,
            // It was found running, or has been reloaded. Either way it has served all along.
            _ if self.changed_at == self.switched_at => OfferState::Unknown,
            _ => OfferState::Unready,
        }
    }

    /// The times at which what the agent does or says about the unit changes with no event.
    pub fn deadlines(&self) -> impl Iterator<Item = Instant> {
        let stable_at = self.changed_at.map(|changed_at| changed_at + MIN_ACTIVE_TIME);
        let removable_at = self.stopped_at.map(|stopped_at| stopped_at + REMOVAL_DELAY);
        let for_move = self
            .spec
            .runtime
            .move_after
            .into_iter()
            .flat_map(|limit| self.failures.deadlines(limit));
        [
            stable_at,
            removable_at,
            self.recovered_at(),
            self.health_restarts.due_at(),
            self.runs.crashes.loop_ends_at(),
        ]
        .into_iter()
        .flatten()
        .chain(for_move)
    }

    /// Counts restarts towards the unit's `MoveAfter=`.
    pub fn note_restarts(&mut self, count: u32, now: Instant) {
        self.restarts = self.restarts.saturating_add(count);
        if let Some(limit) = self.spec.runtime.move_after {
            self.failures.note_restarts(limit, count, now);
        }
    }

    /// The checkpoint, with what the latest observation has shown that systemd may forget.
    pub fn next_checkpoint(&self, previous: &ObservedState) -> UnitCheckpoint {
        let is_start_pending = self.checkpoint.is_start_pending && self.awaited_job.is_some();
        let start = match &self.checkpoint.start {
            StartState::Started if !is_start_pending => {
                self.start_failure().map_or(StartState::Started, StartState::Failed)
            }
            StartState::Failed(_) if self.has_come_up_since(previous) => StartState::Started,
            unchanged => unchanged.clone(),
        };
        // Whatever starts the unit next gives it the files as they are now.
        let reload = if self.is_up() { self.checkpoint.reload } else { ReloadState::Done };
        UnitCheckpoint { start, is_start_pending, reload, ..self.checkpoint }
    }

    /// Why a unit whose start job is over counts as failed, if it does.
    fn start_failure(&self) -> Option<String> {
        if self.observed.is_failed()
            && let Some(cause) = &self.observed.failure_cause
        {
            return Some(cause.clone());
        }
        // A start that was skipped, or that a dependency failed, leaves the unit just as a run that
        // ended well does. Only the job's result tells them apart.
        let has_missed_result = self.checkpoint.is_start_pending;
        if has_missed_result && self.observed.is_down() && self.may_not_have_run() {
            return Some("its start ended while fleetd was away, and it may not have run".into());
        }
        None
    }

    fn may_not_have_run(&self) -> bool {
        self.spec.has_conditions() || self.spec.is_fenced() || !self.spec.requires().is_empty()
    }

    fn has_come_up_since(&self, previous: &ObservedState) -> bool {
        let has_begun_to_start = previous.is_down() && self.is_up();
        let has_become_active = !previous.is_active() && self.observed.is_active();
        has_begun_to_start || has_become_active
    }

    /// Notes what the latest observation has shown of how the unit's runs end.
    pub fn update_run_history(&mut self) {
        let is_closed = self.runs.has_lost_listener || !self.observed.is_loaded();
        self.runs.has_lost_listener =
            is_closed && self.observed.is_active() && names::is_socket(&self.spec.name);

        // What is wrong with a unit that is not loaded is its file, and not its last run.
        if !self.observed.is_loaded() {
            return;
        }
        match &self.observed.failure_cause {
            Some(cause) if self.observed.is_failed() => {
                self.runs.last_failure = Some(cause.clone());
            }
            Some(cause) => self.runs.crashes.cause = Some(cause.clone()),
            None if self.observed.is_down() => {
                self.runs.last_failure = None;
                self.runs.has_idled |= self.is_started() && self.awaited_job.is_none();
            }
            None => {}
        }
    }
}
