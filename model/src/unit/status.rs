//! What a machine reports of a unit.

use std::fmt;

use super::intent::Nonce;
use super::record::Unit;
use super::version::Version;
use crate::discovery::report::DiscoveryReport;
use crate::job::report::JobReport;

/// One machine's report on one unit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnitStatus {
    /// This is the request that `phase` answers.
    pub request: Nonce,
    pub phase: Phase,
    /// This is the cause, where the phase has one.
    pub detail: String,
    /// This is the version that systemd has, and what systemd says of it. It is absent until the
    /// file is there.
    pub installed: Option<(Version, SystemdState)>,
    /// A change in this means that the unit has restarted by itself. It is when the unit became
    /// active, by its machine's clock, or for a service that is started on demand, how often it has
    /// crashed.
    pub started: Option<u64>,
    /// This is when a `Persistent=true` timer last fired, in microseconds since 1970.
    pub last_trigger: Option<u64>,
    /// This is set if the unit is a oneshot that has done its work.
    pub finished: Option<FinishedRun>,
    /// It is a oneshot, or what a timer or path starts, and is in the middle of a run.
    pub is_running_job: bool,
    /// The phase is bad because of a run that something on the machine began, such as a timer.
    /// What the request asks has been done.
    pub is_failed_run: bool,
    /// Few units have anything to do with services, so this is boxed.
    pub discovery: Option<Box<DiscoveryReport>>,
    /// Only a job has this.
    pub job: Option<Box<JobReport>>,
    /// The unit has failed as often as its `MoveAfter=` allows. This says how.
    pub move_request: Option<String>,
}

/// How far a machine has come with what is asked of a unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// It waits for another unit on the machine.
    Waiting,
    /// Its new version is being made ready. Any old version goes on running meanwhile.
    Preparing,
    /// It is being made known to systemd.
    Loading,
    /// It is known to systemd, and is not asked to run, or is idle until a socket, timer or path
    /// starts it.
    Loaded,
    /// It is being started.
    Starting,
    /// It is active and healthy.
    Running,
    /// It is active, but its `HealthCheck=` does not pass, or it keeps crashing.
    Unhealthy,
    /// It was started, and has ended without failing.
    Finished,
    /// It has failed, or the agent could not do what was asked.
    Failed,
    /// It is being stopped.
    Stopping,
    /// The machine will not take it.
    Refused(RefusalKind),
}

/// Why a machine will not take a unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RefusalKind {
    /// The machine's metadata, its other units or its own state rule the unit out.
    NotAdmitted,
    /// The host has a unit of its own under the name.
    NameTaken,
    /// The unit keeps failing there, and has `MoveAfter=`. The machine keeps it until it is moved, so
    /// this is never a phase.
    KeepsFailing,
}

/// A machine's refusal of a unit, with the cause in words.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub kind: RefusalKind,
    pub detail: String,
}

impl Phase {
    /// The phase as listings give it.
    pub fn word(self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Preparing => "preparing",
            Self::Loading => "loading",
            Self::Loaded => "loaded",
            Self::Starting => "starting",
            Self::Running => "running",
            Self::Unhealthy => "unhealthy",
            Self::Finished => "finished",
            Self::Failed => "failed",
            Self::Stopping => "stopping",
            Self::Refused(_) => "refused",
        }
    }

    /// Whether someone must see to the unit.
    pub fn is_bad(self) -> bool {
        matches!(self, Self::Failed | Self::Unhealthy | Self::Refused(RefusalKind::NameTaken))
    }
}

impl UnitStatus {
    /// The status of a unit whose file is not on the machine.
    pub fn new(request: Nonce, phase: Phase, detail: impl Into<String>) -> Self {
        Self {
            request,
            phase,
            detail: detail.into(),
            installed: None,
            started: None,
            last_trigger: None,
            finished: None,
            is_running_job: false,
            is_failed_run: false,
            discovery: None,
            job: None,
            move_request: None,
        }
    }

    /// What the unit offers to others, and what it needs of them.
    pub fn discovery(&self) -> &DiscoveryReport {
        self.discovery.as_deref().unwrap_or(DiscoveryReport::EMPTY)
    }

    /// Whether the unit is down because its `WaitFor=` is not met.
    pub fn is_waiting_to_start(&self) -> bool {
        let is_active = self.installed.as_ref().is_some_and(|(_, state)| state.active == "active");
        self.phase == Phase::Waiting && !self.discovery().awaits.is_empty() && !is_active
    }

    /// Whether the machine has done all that the request asks.
    pub fn is_ready(&self) -> bool {
        matches!(self.phase, Phase::Loaded | Phase::Running | Phase::Finished)
    }

    /// Whether systemd has the unit, and says that it is not running.
    pub fn is_down(&self) -> bool {
        matches!(self.active_state(), Some("inactive" | "failed"))
    }

    /// systemd's `ActiveState` for the unit, if it is installed.
    pub(super) fn active_state(&self) -> Option<&str> {
        let (_, state) = self.installed.as_ref()?;
        Some(&state.active)
    }

    /// Whether the machine holds a unit that it has not been asked to, and cannot be rid of it.
    pub fn is_stuck(&self) -> bool {
        self.installed.is_some() && self.phase == Phase::Failed && self.request == Nonce::NONE
    }

    /// The machine's refusal, if that is what the status says.
    pub fn refusal(&self) -> Option<Refusal> {
        let Phase::Refused(kind) = self.phase else {
            let detail = self.move_request.clone()?;
            return Some(Refusal { kind: RefusalKind::KeepsFailing, detail });
        };
        Some(Refusal { kind, detail: self.detail.clone() })
    }
}

impl fmt::Display for UnitStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.phase.word())?;
        if !self.detail.is_empty() {
            write!(f, ": {}", self.detail)?;
        }
        Ok(())
    }
}

/// systemd's own words, passed on as they are: each of its releases may add some.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SystemdState {
    pub load: String,
    pub active: String,
    pub sub: String,
}

/// Which version of a oneshot has finished, and for which `start` or `restart`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FinishedRun {
    pub hash: Version,
    pub run: Nonce,
}

impl FinishedRun {
    /// The run that the unit's intent asks for.
    pub fn of(unit: &Unit) -> Self {
        Self { hash: unit.spec.file.version_without_secrets(), run: unit.intent.run }
    }
}
