//! What the agent knows of this machine, as plain values.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fleet_model::{Phase, SystemdState, Token, UnitName, UnitSpec};
use serde::{Deserialize, Serialize};

/// systemd calls a simple service active before its program has even been found. So a unit
/// counts as running only when it has been active this long.
pub(crate) const SETTLE: Duration = Duration::from_millis(200);
/// How long a stopped unit's file waits for those stopped with it, so that they share a reload.
pub(crate) const LINGER: Duration = Duration::from_millis(500);

#[derive(Debug, Default)]
pub(crate) struct Local {
    pub installed: BTreeMap<UnitName, Installed>,
    pub setbacks: BTreeMap<UnitName, Setback>,
    /// Units whose definition has changed on disk, and which systemd may have in memory.
    pub outdated: BTreeSet<UnitName>,
}

#[derive(Debug)]
pub(crate) struct Installed {
    /// The file on disk.
    pub spec: Arc<UnitSpec>,
    pub memory: Memory,
    pub seen: Seen,
    /// Our job, until its result is in. systemd shows a job gone before it tells how it went.
    pub awaited: Option<Job>,
    pub changed_at: Option<Instant>,
    /// The same for all units stopped in one batch.
    pub stopped_at: Option<Instant>,
}

/// What systemd forgets and the agent must not, even when it restarts. This is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Memory {
    /// Absent for a unit that was found running, which belongs to whichever run is asked for.
    pub run: Option<Token>,
    /// The last request acted on.
    pub request: Token,
    pub start: Start,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Start {
    #[default]
    NotYet,
    Made,
    Failed(String),
    /// systemd stopped it because it depends on this unit, which we stopped.
    StoppedWith(UnitName),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Seen {
    pub state: SystemdState,
    pub job: Option<JobKind>,
    /// Why it has failed, if it has.
    pub trouble: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Job {
    pub id: u32,
    pub kind: JobKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum JobKind {
    Start,
    Stop,
    Other,
}

/// A step that failed. It is not tried again until there is reason to think it could succeed.
#[derive(Debug)]
pub(crate) struct Setback {
    /// The request that the step served. Absent when the unit was being removed.
    pub request: Option<Token>,
    pub phase: Phase,
    pub detail: String,
    pub retry: bool,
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

impl Installed {
    pub fn new(spec: Arc<UnitSpec>, memory: Memory, seen: Seen) -> Self {
        Self { spec, memory, seen, awaited: None, changed_at: None, stopped_at: None }
    }

    pub fn has_job(&self, kind: JobKind) -> bool {
        self.seen.job == Some(kind) || self.awaited.as_ref().is_some_and(|job| job.kind == kind)
    }

    pub fn is_stopping(&self) -> bool {
        self.has_job(JobKind::Stop) || self.seen.state.active == "deactivating"
    }

    pub fn is_settled(&self, now: Instant) -> bool {
        self.changed_at.is_none_or(|at| now >= at + SETTLE)
    }
}

impl Local {
    /// The setback that concerns what is now asked of the unit.
    pub fn setback(&self, name: &UnitName, request: Option<Token>) -> Option<&Setback> {
        self.setbacks.get(name).filter(|setback| setback.request == request)
    }

    pub fn allow_retries(&mut self) {
        self.setbacks.values_mut().for_each(|setback| setback.retry = true);
    }

    /// When the passing of time alone next changes a decision.
    pub fn next_deadline(&self, after: Instant) -> Option<Instant> {
        let deadlines = self.installed.values().flat_map(|unit| {
            [unit.changed_at.map(|at| at + SETTLE), unit.stopped_at.map(|at| at + LINGER)]
        });
        deadlines.flatten().filter(|deadline| *deadline > after).min()
    }
}
