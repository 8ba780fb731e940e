//! What the agent needs of systemd, as a trait. Tests and the scale benchmark simulate it.
//!
//! Everything here speaks of units by their [`SystemdName`], and knows nothing of fleet names.

use std::collections::BTreeSet;
use std::path::PathBuf;

use fleet_model::{ProcessExit, SystemdName, SystemdState};
use tokio::sync::mpsc;

/// One connection to systemd's service manager.
pub trait Manager: Send + Sync {
    /// The units' states, in the same order. systemd loads any that it does not have in memory.
    fn look_up(&self, names: &[SystemdName]) -> impl Reply<Vec<ObservedState>>;

    /// Whether systemd holds a definition of any of these units in memory. Asking loads none.
    fn has_any_in_memory(&self, names: &[SystemdName]) -> impl Reply<bool>;

    /// Makes systemd read all unit files again, as `systemctl daemon-reload` does.
    fn reload(&self) -> impl Reply<()>;

    /// Queues a job, and does not wait for it. [`Signal::JobEnded`] tells how it went.
    fn enqueue(&self, name: &SystemdName, kind: JobKind) -> impl Reply<Enqueued>;

    /// Clears a unit's failed state, and the count of starts that `StartLimitBurst=` limits.
    fn reset_failed(&self, name: &SystemdName) -> impl Reply<()>;

    /// Keeps the unit in memory, with the record of its last start, even while it is inactive.
    fn pin(&self, name: &SystemdName) -> impl Reply<()>;

    /// Undoes [`pin`](Self::pin).
    fn unpin(&self, name: &SystemdName) -> impl Reply<()>;

    /// The file that the unit's definition came from, if any.
    fn fragment_path(&self, name: &SystemdName) -> impl Reply<Option<PathBuf>>;

    /// When the unit last became active, by systemd's monotonic clock.
    fn active_since(&self, name: &SystemdName) -> impl Reply<u64>;

    /// When the unit last began to start, in microseconds since 1970.
    fn start_began_at(&self, name: &SystemdName) -> impl Reply<u64>;

    /// How often `Restart=` has restarted a service since its last ordinary start.
    fn restart_count(&self, name: &SystemdName) -> impl Reply<u32>;

    /// What is wrong with a unit in this state, if anything is.
    fn failure_cause(
        &self,
        name: &SystemdName,
        observed: &ObservedState,
    ) -> impl Reply<Option<String>>;

    /// How a service's main process last ended, if systemd still knows.
    fn main_exit(&self, name: &SystemdName) -> impl Reply<Option<ProcessExit>>;

    /// Whether a condition kept the unit's last start from happening.
    fn was_skipped(&self, name: &SystemdName) -> impl Reply<bool>;

    /// Whether systemd will start this daemon again as soon as it has exited.
    fn will_restart_us(&self) -> impl Reply<bool>;

    /// The units whose jobs systemd runs only once this daemon has exited.
    fn ordered_after_us(&self) -> impl Reply<BTreeSet<SystemdName>>;
}

/// The answer to a call to systemd.
pub trait Reply<T>: Future<Output = Result<T, BusError>> + Send {}

impl<T, F: Future<Output = Result<T, BusError>> + Send> Reply<T> for F {}

/// Why a call to systemd failed.
#[derive(Debug, thiserror::Error)]
pub enum BusError {
    /// systemd has answered with an error, which concerns only this call.
    #[error("{0}")]
    Refused(String),
    /// systemd has not answered, so the state of every unit is in doubt.
    #[error("cannot reach systemd over D-Bus: {0}")]
    Lost(String),
}

/// Turns a refusal into `None`, for a call that only adds detail or tidies up.
pub(crate) fn unless_refused<T>(outcome: Result<T, BusError>) -> Result<Option<T>, BusError> {
    match outcome {
        Err(BusError::Refused(why)) => {
            tracing::debug!("systemd refused a call: {why}");
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}

/// This is systemd's own word for a unit that it has yet to load.
const STUB: &str = "stub";

/// What systemd said of a unit when it was last asked. The default stands for "not asked yet".
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ObservedState {
    /// The load state, active state and sub-state.
    pub state: SystemdState,
    /// The job that is queued or running for the unit.
    pub job: Option<Job>,
    /// Why the unit has failed, if it has.
    pub failure_cause: Option<String>,
}

impl ObservedState {
    /// Whether systemd has not been asked about the unit yet.
    pub fn is_unknown(&self) -> bool {
        *self == Self::default()
    }

    /// The state of a unit that was down when its file was written, and that systemd has yet to load.
    pub fn stub() -> Self {
        let state =
            SystemdState { load: STUB.into(), active: "inactive".into(), sub: "dead".into() };
        Self { state, ..Self::default() }
    }

    pub fn is_stub(&self) -> bool {
        self.state.load == STUB
    }

    /// Whether the unit is certain not to be running, and no job is about to change that.
    pub fn is_down(&self) -> bool {
        self.job.is_none() && matches!(self.state.active.as_str(), "inactive" | "failed")
    }

    /// Whether the unit has finished starting, and has not begun to stop.
    pub fn is_active(&self) -> bool {
        self.state.active == "active" || is_reload(&self.state.active)
    }

    /// Whether a change to this active state only begins or ends a reload, so the process goes on.
    pub fn is_reload_with(&self, next: &str) -> bool {
        (self.is_active() && is_reload(next)) || (is_reload(&self.state.active) && next == "active")
    }

    /// Why systemd cannot use the unit's file, if it cannot.
    pub fn load_error(&self) -> Option<String> {
        self.failure_cause.clone().filter(|_| !self.is_loaded())
    }

    /// Whether systemd has the unit in its failed state.
    pub fn is_failed(&self) -> bool {
        self.state.active == "failed"
    }

    /// Whether systemd has any definition under the name, even a masked or invalid one.
    pub fn is_found(&self) -> bool {
        self.state.load != "not-found"
    }

    /// Whether systemd has a valid definition under the name.
    pub fn is_loaded(&self) -> bool {
        self.state.load == "loaded"
    }
}

fn is_reload(active_state: &str) -> bool {
    matches!(active_state, "reloading" | "refreshing")
}

/// One of systemd's jobs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Job {
    /// systemd's number for the job.
    pub id: u32,
    /// What the job does.
    pub kind: JobKind,
}

/// What a job does to its unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobKind {
    /// It starts or restarts the unit.
    Start,
    /// It stops the unit.
    Stop,
    /// It tells the unit's process to read its files again.
    Reload,
    /// It does something else. The agent queues no such job.
    Other,
}

/// The result of queueing a job.
pub struct Enqueued {
    /// The job that was asked for.
    pub job: Job,
    /// The jobs that systemd added for other units, to satisfy dependencies.
    pub others: Vec<(SystemdName, Job)>,
}

/// An event that systemd has announced.
pub enum Signal {
    /// A unit's state has changed. This is only a hint to look again: it can be late, and several
    /// changes can arrive as one.
    StateChanged {
        /// The unit that has changed.
        unit: SystemdName,
        /// Its new active state.
        active: String,
        /// Its new sub-state.
        sub: String,
        /// When it last became active, by systemd's monotonic clock.
        active_since: Option<u64>,
    },
    /// A job has ended, whoever queued it.
    JobEnded {
        /// The unit that the job was for.
        unit: SystemdName,
        /// systemd's number for the job.
        id: u32,
        /// systemd's word for how it went, such as `done`, `failed` or `canceled`.
        result: String,
    },
    /// systemd has finished reading its unit files again.
    Reloaded,
}

/// One connection's signals. The channel closes when the bus goes or systemd re-executes, because
/// either of those can lose signals.
pub type Signals = mpsc::UnboundedReceiver<Signal>;
