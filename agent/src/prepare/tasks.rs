//! Running preparations beside the agent's loop, and keeping their results until they are used.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fleet_model::{UnitName, UnitSpec};
use tokio::sync::{Notify, watch};
use tokio::task::{AbortHandle, Id, JoinError, JoinSet};
use tokio::time::timeout;

use super::preparer::{PrepareError, Prepared, Preparer};
use crate::state::{DesiredUnits, HostState, PreparationState};

/// How long the loop waits for the next preparation of a batch to end, before it goes on without.
///
/// Most preparations take far less. Waiting for them keeps the batch whole, so that its units share
/// one reload of systemd, and none is reported as preparing for an instant.
const GRACE: Duration = Duration::from_millis(20);
/// A batch that is this old gets no more grace, however steadily its preparations end.
const MAX_BATCH_AGE: Duration = Duration::from_millis(500);

type TaskResult = Result<Prepared, PrepareError>;

/// All of the machine's preparations. A unit has at most one. Dropping this cancels them all.
pub(crate) struct Preparations {
    preparer: Box<dyn Preparer>,
    entries: BTreeMap<UnitName, Entry>,
    tasks: JoinSet<TaskResult>,
    /// The unit of each task that is running and has not been cancelled.
    running: HashMap<Id, UnitName>,
    /// The tasks of the latest batch that are still running.
    batch: HashSet<Id>,
    batch_started_at: Instant,
    /// It is notified when a preparation has news.
    has_news: Arc<Notify>,
}

struct Entry {
    /// The version that is being prepared.
    spec: Arc<UnitSpec>,
    stage: Stage,
    /// What the preparation last said that it was doing.
    activity: watch::Receiver<String>,
}

enum Stage {
    Running(AbortHandle),
    /// The task has ended, and [`Preparations::take_outcomes`] has yet to tell of it.
    Ended(TaskResult),
    Ready(Prepared),
}

/// How one unit's preparation has ended.
pub(crate) struct Outcome {
    pub name: UnitName,
    pub result: Result<(), PrepareError>,
}

impl Preparations {
    pub fn new(preparer: impl Preparer + 'static) -> Self {
        Self {
            preparer: Box::new(preparer),
            entries: BTreeMap::new(),
            tasks: JoinSet::new(),
            running: HashMap::new(),
            batch: HashSet::new(),
            batch_started_at: Instant::now(),
            has_news: Arc::default(),
        }
    }

    /// Starts to prepare these versions, of units that have no preparation.
    pub fn start_batch<'a>(&mut self, specs: impl Iterator<Item = &'a Arc<UnitSpec>>) {
        self.batch.clear();
        for spec in specs {
            let (sender, activity) = watch::channel(String::new());
            let has_news = self.has_news.clone();
            let tell = move |news| {
                sender.send_replace(news);
                has_news.notify_one();
            };
            let task = self.tasks.spawn(self.preparer.prepare(spec.clone(), Box::new(tell)));
            self.running.insert(task.id(), spec.name.clone());
            self.batch.insert(task.id());
            let entry = Entry { spec: spec.clone(), stage: Stage::Running(task), activity };
            self.entries.insert(spec.name.clone(), entry);
        }
        self.batch_started_at = Instant::now();
    }

    /// Gives the rest of the latest batch its [`GRACE`].
    pub async fn wait_for_batch(&mut self) {
        while !self.batch.is_empty() && self.batch_started_at.elapsed() < MAX_BATCH_AGE {
            if timeout(GRACE, self.wait_for_any()).await.is_err() {
                return;
            }
        }
    }

    /// Waits until a task ends or has news, which is for ever if none is running. It is safe to cancel.
    pub async fn wait_for_any(&mut self) {
        tokio::select! {
            Some(joined) = self.tasks.join_next_with_id() => self.store_result(joined),
            () = self.has_news.notified() => {}
        }
    }

    fn store_result(&mut self, joined: Result<(Id, TaskResult), JoinError>) {
        let (id, result) = joined.unwrap_or_else(|crash| (crash.id(), Err(crash.into())));
        self.batch.remove(&id);
        // The result of a task that was cancelled is dropped here, which cleans up after it.
        if let Some(name) = self.running.remove(&id)
            && let Some(entry) = self.entries.get_mut(&name)
        {
            entry.stage = Stage::Ended(result);
        }
    }

    /// Cancels and cleans up each preparation whose version is no longer wanted, or is installed.
    pub fn discard_unwanted(&mut self, desired: &DesiredUnits, host: &HostState) {
        self.entries.retain(|_, entry| {
            if is_still_needed(&entry.spec, desired, host) {
                return true;
            }
            if let Stage::Running(task) = &entry.stage {
                task.abort();
                self.running.remove(&task.id());
                self.batch.remove(&task.id());
            }
            false
        });
    }

    /// Tells of the preparations that have ended since the last call. One that has failed is
    /// forgotten, so that it can be started again.
    pub fn take_outcomes(&mut self) -> Vec<Outcome> {
        while let Some(joined) = self.tasks.try_join_next_with_id() {
            self.store_result(joined);
        }
        let mut outcomes = Vec::new();
        for (name, Entry { spec, stage, activity }) in std::mem::take(&mut self.entries) {
            let stage = match stage {
                Stage::Ended(Ok(staged)) => {
                    outcomes.push(Outcome { name: name.clone(), result: Ok(()) });
                    Stage::Ready(staged)
                }
                Stage::Ended(Err(error)) => {
                    outcomes.push(Outcome { name, result: Err(error) });
                    continue;
                }
                unchanged => unchanged,
            };
            self.entries.insert(name, Entry { spec, stage, activity });
        }
        outcomes
    }

    /// How far each preparation has come, as plain values for the diff.
    pub fn states(&self) -> BTreeMap<UnitName, PreparationState> {
        let state = |entry: &Entry| match entry.stage {
            Stage::Running(_) | Stage::Ended(_) => {
                PreparationState::Running(entry.activity.borrow().clone())
            }
            Stage::Ready(_) => PreparationState::Ready,
        };
        self.entries.iter().map(|(name, entry)| (name.clone(), state(entry))).collect()
    }

    /// Hands over what has been prepared for the unit, if that is ready.
    pub fn take_prepared(&mut self, name: &UnitName) -> Option<Prepared> {
        let entry = self.entries.remove(name)?;
        if let Stage::Ready(staged) = entry.stage {
            return Some(staged);
        }
        self.entries.insert(name.clone(), entry);
        None
    }
}

fn is_still_needed(spec: &UnitSpec, desired: &DesiredUnits, host: &HostState) -> bool {
    let Some(wanted) = desired.wanted.get(&spec.name) else { return false };
    // Two texts that differ only in comments have one version, but not one file.
    let is_wanted =
        wanted.spec.version() == spec.version() && wanted.spec.file.id() == spec.file.id();
    let installed = host.installed.get(&spec.name);
    let is_installed =
        installed.is_some_and(|unit| unit.has_version_of(spec) && !unit.lacks_inputs);
    is_wanted && !is_installed
}
