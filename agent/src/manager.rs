//! What the agent needs of systemd. The scale benchmark supplies a simulated one.

use std::collections::BTreeSet;
use std::path::PathBuf;

use fleet_model::{SystemdState, UnitName};
use tokio::sync::mpsc;

pub trait Manager: Send + Sync {
    /// The units' states, in the same order. It loads any that systemd does not have in memory.
    fn look_up(&self, names: &[UnitName]) -> impl Reply<Vec<Seen>>;

    /// Whether systemd holds a definition of any of these units. Asking loads none.
    fn remembers_any(&self, names: &[UnitName]) -> impl Reply<bool>;

    fn reload(&self) -> impl Reply<()>;

    fn queue(&self, name: &UnitName, kind: JobKind) -> impl Reply<Queued>;

    /// Clears a unit's failed state, and the count of starts that `StartLimitBurst=` limits.
    fn reset_failed(&self, name: &UnitName) -> impl Reply<()>;

    /// Keeps the unit in memory, with the record of its last start, even while it is inactive.
    fn pin(&self, name: &UnitName, pinned: bool) -> impl Reply<()>;

    /// The file that the unit's definition came from, if any.
    fn fragment(&self, name: &UnitName) -> impl Reply<Option<PathBuf>>;

    /// When the unit last became active.
    fn started(&self, name: &UnitName) -> impl Reply<u64>;

    /// When the unit last began to start, in microseconds since 1970.
    fn began(&self, name: &UnitName) -> impl Reply<u64>;

    /// How often `Restart=` has restarted a service since its last ordinary start.
    fn restarts(&self, name: &UnitName) -> impl Reply<u32>;

    /// What is wrong with a unit in this state, if anything is.
    fn trouble(&self, name: &UnitName, seen: &Seen) -> impl Reply<Option<String>>;

    /// Whether a condition kept its last start from happening.
    fn was_skipped(&self, name: &UnitName) -> impl Reply<bool>;

    /// Whether systemd will start this daemon again as soon as it has exited.
    fn will_restart_us(&self) -> impl Reply<bool>;

    /// The units whose jobs systemd runs only once this daemon has exited.
    fn ordered_after_us(&self) -> impl Reply<BTreeSet<UnitName>>;
}

pub trait Reply<T>: Future<Output = Result<T, BusError>> + Send {}

impl<T, F: Future<Output = Result<T, BusError>> + Send> Reply<T> for F {}

#[derive(Debug, thiserror::Error)]
pub enum BusError {
    /// systemd's answer about one unit.
    #[error("{0}")]
    Refused(String),
    /// No answer, so the state of every unit is in doubt.
    #[error("cannot reach systemd over D-Bus: {0}")]
    Lost(String),
}

/// For a call that only adds detail or tidies up, and so may be refused without harm.
pub(crate) fn unless_refused<T>(outcome: Result<T, BusError>) -> Result<Option<T>, BusError> {
    match outcome {
        Err(BusError::Refused(why)) => {
            tracing::debug!("systemd refused a call: {why}");
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Seen {
    pub state: SystemdState,
    pub job: Option<Job>,
    /// Why it has failed, if it has.
    pub trouble: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Job {
    pub id: u32,
    pub kind: JobKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobKind {
    Start,
    Stop,
    Other,
}

impl Seen {
    pub fn is_down(&self) -> bool {
        self.job.is_none() && matches!(self.state.active.as_str(), "inactive" | "failed")
    }

    pub fn is_active(&self) -> bool {
        matches!(self.state.active.as_str(), "active" | "reloading" | "refreshing")
    }

    pub fn is_failed(&self) -> bool {
        self.state.active == "failed"
    }

    pub fn is_found(&self) -> bool {
        self.state.load != "not-found"
    }
}

/// A job, and the jobs that systemd added for other units to satisfy it.
pub struct Queued {
    pub job: Job,
    pub others: Vec<(UnitName, Job)>,
}

pub enum Signal {
    /// A hint to look again: these can be late, and several changes can arrive as one.
    State {
        unit: UnitName,
        active: String,
        sub: String,
        /// When it last became active.
        started: Option<u64>,
    },
    JobEnded {
        unit: UnitName,
        id: u32,
        result: String,
    },
    Reloaded,
}

/// It ends when the bus goes or systemd re-executes, either of which can lose signals.
pub type Signals = mpsc::UnboundedReceiver<Signal>;
