//! What the agent knows of this machine, as plain values.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fleet_model::{Nonce, Phase, Unit, UnitName, UnitSpec, Version};
use serde::{Deserialize, Serialize};

use crate::crashes::Crashes;
use crate::fence::Fences;
use crate::manager::{Job, JobKind, Seen};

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
    pub fences: Fences,
    /// The templates that are installed for sockets with `Accept=yes`.
    pub templates: BTreeMap<UnitName, Arc<UnitSpec>>,
    /// Files from before this boot, until systemd has been asked whether it runs any of them.
    pub unlinked: Vec<Arc<UnitSpec>>,
    pub is_disk_full: bool,
}

/// For each unit that a socket, timer or path of ours starts, those units.
pub(crate) type Triggers<'a> = BTreeMap<UnitName, Vec<&'a UnitSpec>>;

/// How a unit has fared since the agent last started or stopped it.
#[derive(Debug, Default)]
pub(crate) struct Runs {
    pub crashes: Crashes,
    /// Why its last run failed. It stands through the next run, until that has ended well.
    pub last_failure: Option<String>,
    /// It has been started, and has then ended well at least once.
    pub has_idled: bool,
    /// The request for which systemd has failed to stop it. It is `Nonce::NONE` for a removal.
    pub failed_stop: Option<Nonce>,
    /// It is a socket that systemd calls active, but has closed because its file was masked.
    pub has_lost_listener: bool,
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
    /// When it became active, by systemd's clock. It is asked for if no signal has told it.
    pub started: Option<u64>,
    /// The same for all units stopped in one batch.
    pub stopped_at: Option<Instant>,
    /// How often it has been stopped for its file to go, and been started again by something else.
    pub stops: u8,
    pub health: Health,
    pub runs: Runs,
    /// When a `Persistent=true` timer last fired, in microseconds since 1970.
    pub last_trigger: Option<u64>,
}

/// What its health checks have shown since it became active.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Health {
    Unknown,
    Passing,
    Failing(String),
}

/// What systemd forgets and the agent must not, even when it restarts. This is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Memory {
    /// Absent for a unit that was found running, which belongs to whichever run is asked for.
    pub run: Option<Nonce>,
    /// The last request acted on.
    pub request: Nonce,
    pub start: Start,
    /// The start has been queued, and its result is not in.
    pub pending: bool,
    /// How often the fence had tripped when it was started.
    pub trips: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Start {
    #[default]
    NotYet,
    Made,
    Failed(String),
    /// It went down with this unit, which we stopped while it had this run.
    StoppedWith(UnitName, Option<Nonce>),
}

/// A step that failed. It is not tried again until there is reason to think it could succeed.
#[derive(Debug)]
pub(crate) struct Setback {
    /// The request that the step served. Absent when the unit was being removed.
    pub request: Option<Nonce>,
    pub phase: Phase,
    pub detail: String,
    pub retry: bool,
}

impl Installed {
    pub fn new(spec: Arc<UnitSpec>, memory: Memory, seen: Seen) -> Self {
        Self {
            spec,
            memory,
            seen,
            awaited: None,
            changed_at: None,
            started: None,
            stopped_at: None,
            stops: 0,
            health: Health::Unknown,
            runs: Runs::default(),
            last_trigger: None,
        }
    }

    pub fn has_job(&self, kind: JobKind) -> bool {
        self.seen.job.iter().chain(&self.awaited).any(|job| job.kind == kind)
    }

    pub fn is_stopping(&self) -> bool {
        self.has_job(JobKind::Stop) || self.seen.state.active == "deactivating"
    }

    /// The memory, with what the latest look has shown that systemd may forget.
    pub fn learn(&self, before: &Seen) -> Memory {
        let Self { seen, memory, spec, .. } = self;
        let pending = memory.pending && self.awaited.is_some();
        let may_not_have_run =
            || spec.has_conditions() || spec.is_fenced() || !spec.requires().is_empty();
        let start = match (&memory.start, &seen.trouble) {
            (Start::Made, Some(why)) if seen.is_failed() && !pending => Start::Failed(why.clone()),
            (Start::Made, _)
                if memory.pending && !pending && seen.is_down() && may_not_have_run() =>
            {
                Start::Failed(
                    "its start ended while fleetd was away, and it may not have run".into(),
                )
            }
            (Start::Failed(_), _) if before.is_down() && !seen.is_down() => Start::Made,
            (Start::Failed(_), _) if !before.is_active() && seen.is_active() => Start::Made,
            (start, _) => start.clone(),
        };
        Memory { start, pending, ..*memory }
    }

    /// Notes what the latest look has shown of how its runs end.
    pub fn note_outcome(&mut self) {
        let Self { seen, runs, memory, spec, .. } = self;
        let is_closed = runs.has_lost_listener || seen.state.load != "loaded";
        runs.has_lost_listener = spec.name.unit_type() == "socket" && seen.is_active() && is_closed;
        match &seen.trouble {
            _ if seen.state.load != "loaded" => {}
            Some(why) if seen.is_failed() => runs.last_failure = Some(why.clone()),
            Some(why) => runs.crashes.cause = Some(why.clone()),
            None if seen.is_down() => {
                runs.last_failure = None;
                runs.has_idled |= memory.start == Start::Made && self.awaited.is_none();
            }
            None => {}
        }
    }

    pub fn is_settled(&self, now: Instant) -> bool {
        self.changed_at.is_none_or(|at| now >= at + SETTLE)
    }
}

impl Local {
    /// The setback that concerns what is now asked of the unit.
    pub fn setback(&self, name: &UnitName, request: Option<Nonce>) -> Option<&Setback> {
        self.setbacks.get(name).filter(|setback| setback.request == request)
    }

    /// The units that an earlier fleet left here, and that no order has claimed yet.
    pub fn found(&self) -> BTreeSet<UnitName> {
        let found = self.installed.iter().filter(|(_, unit)| unit.memory.run.is_none());
        found.map(|(name, _)| name.clone()).collect()
    }

    /// Our sockets, timers and paths that are active, and that start the unit.
    pub fn triggers_of(&self, name: &UnitName) -> Vec<UnitName> {
        let triggers = self
            .installed
            .iter()
            .filter(|(_, unit)| unit.seen.is_active() && unit.spec.triggers().contains(name));
        triggers.map(|(name, _)| name.clone()).collect()
    }

    pub fn triggers(&self) -> Triggers<'_> {
        let mut triggers = Triggers::new();
        for unit in self.installed.values() {
            for target in unit.spec.triggers() {
                triggers.entry(target).or_default().push(&unit.spec);
            }
        }
        triggers
    }

    /// Gives their text back to units whose file was removed while no daemon ran. One that has
    /// served the request that still stands was started from that text, and needs no restart.
    pub fn recognise(&mut self, wanted: &BTreeMap<UnitName, Unit>) {
        for (name, unit) in self.installed.iter_mut() {
            let has_lost_its_file = unit.spec.file.options().is_empty();
            if let Some(wanted) = wanted.get(name).filter(|_| has_lost_its_file)
                && wanted.intent.request == unit.memory.request
            {
                unit.spec = wanted.spec.clone();
            }
        }
    }

    pub fn hashes(&self) -> impl Iterator<Item = (&UnitName, Version)> {
        self.installed.iter().map(|(name, unit)| (name, unit.spec.version()))
    }

    pub fn allow_retries(&mut self) {
        self.setbacks.values_mut().for_each(|setback| setback.retry = true);
    }

    /// When the passing of time alone next changes a decision.
    pub fn next_deadline(&self, after: Instant) -> Option<Instant> {
        let deadlines = self.installed.values().flat_map(|unit| {
            let settled = unit.changed_at.map(|at| at + SETTLE);
            let lingered = unit.stopped_at.map(|at| at + LINGER);
            [settled, lingered, unit.runs.crashes.loop_ends()]
        });
        deadlines.flatten().filter(|deadline| *deadline > after).min()
    }
}
