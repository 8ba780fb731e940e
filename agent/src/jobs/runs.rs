//! Keeps each job's latest run, so that neither a new daemon nor a reboot starts it again.
//!
//! The beginning is on disk before the process starts. The end is only in `/run`, which saves a second
//! sync. A reboot can then lose an end that the leader has yet to hear of, and that run counts as lost.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fleet_model::{Nonce, RunEnd, RunReport, UnitName, UnitSpec, WallTime};
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use super::history::{self, Witness};
use super::output::read_output;
use crate::inputs::credentials::installed_values;
use crate::inputs::layout::Layout;
use crate::settings::{AgentSettings, SystemdScope};
use crate::state::HostState;
use crate::storage::disk::{self, DiskError, log_failure};
use crate::storage::versioned;

const FOLDER: &str = "runs";

/// How many runs' output is read at once. Each takes a process.
const MAX_READERS: usize = 4;

/// What a job's file holds, in either folder. This is a stored format.
#[derive(Default, Serialize, Deserialize)]
struct Saved {
    run: Option<RunReport>,
}

pub(crate) struct Runs {
    beginnings: PathBuf,
    ends: PathBuf,
    layout: Layout,
    scope: SystemdScope,
    /// The jobs whose open run this daemon has started.
    witnessed: BTreeSet<UnitName>,
    /// The jobs whose run has ended, and whose output is being read.
    closing: BTreeSet<UnitName>,
    readers: JoinSet<(UnitName, RunReport)>,
    turns: Arc<Semaphore>,
}

impl Runs {
    pub fn new(settings: &AgentSettings) -> Self {
        Self {
            beginnings: settings.lasting_directory.join(FOLDER),
            ends: settings.state_directory.join(FOLDER),
            layout: Layout::new(settings),
            scope: settings.systemd_scope,
            witnessed: BTreeSet::new(),
            closing: BTreeSet::new(),
            readers: JoinSet::new(),
            turns: Arc::new(Semaphore::new(MAX_READERS)),
        }
    }

    /// Reads what earlier daemons have noted.
    pub fn load(&self) -> BTreeMap<UnitName, RunReport> {
        let mut runs = read_folder(&self.beginnings);
        for (name, ended) in read_folder(&self.ends) {
            if runs.get(&name).is_none_or(|begun| begun.nonce <= ended.nonce) {
                runs.insert(name, ended);
            }
        }
        runs
    }

    /// Notes a run that is about to start. If this fails, it must not.
    pub fn begin(
        &mut self,
        host: &mut HostState,
        name: &UnitName,
        nonce: Nonce,
    ) -> Result<(), DiskError> {
        self.witnessed.insert(name.clone());
        let run = RunReport { nonce, started: WallTime::now(), end: None };
        host.runs.insert(name.clone(), run.clone());
        versioned::write_lasting(&self.beginnings.join(name.as_str()), &Saved { run: Some(run) })
    }

    pub fn is_closing(&self, name: &UnitName) -> bool {
        self.closing.contains(name)
    }

    /// Reads the output of a run that has ended, beside the loop. The end is reported together with it.
    pub fn close(&mut self, name: &UnitName, spec: Option<&UnitSpec>, run: RunReport, end: RunEnd) {
        let secrets = spec.map(|spec| installed_values(&self.layout, spec)).unwrap_or_default();
        let (name, scope, turns) = (name.clone(), self.scope, self.turns.clone());
        self.closing.insert(name.clone());
        let witness =
            if self.witnessed.remove(&name) { Witness::ThisDaemon } else { Witness::Nobody };
        self.readers.spawn(async move {
            // The semaphore is never closed, so this always holds a permit.
            let _turn = turns.acquire().await;
            let (output, at) = read_output(&name, scope, run.started, &secrets).await;
            let end = history::checked(&name, scope, run.started, witness, end).await;
            (name, RunReport { end: Some(RunEnd { output, at, ..end }), ..run })
        });
    }

    /// Waits until a run's output has been read, and notes its end. This is cancel safe.
    pub async fn finish_next(&mut self, host: &mut HostState) {
        match self.readers.join_next().await {
            Some(Ok((name, run))) => {
                self.closing.remove(&name);
                self.end(host, &name, run);
            }
            Some(Err(crash)) => std::panic::resume_unwind(crash.into_panic()),
            None => std::future::pending().await,
        }
    }

    /// Notes a run that has ended, unless a later one has begun since.
    pub fn end(&self, host: &mut HostState, name: &UnitName, run: RunReport) {
        if host.runs.get(name).is_none_or(|latest| latest.nonce <= run.nonce) {
            host.runs.insert(name.clone(), run.clone());
            // The output is for those who may read the job's logs, and not for every user of the host.
            log_failure(versioned::write_lasting(
                &self.ends.join(name.as_str()),
                &Saved { run: Some(run) },
            ));
        }
    }

    /// Forgets the runs of the jobs that have left the machine.
    pub fn collect(&self, host: &mut HostState, is_assigned: impl Fn(&UnitName) -> bool) {
        let is_gone = |name: &&UnitName| !is_assigned(name) && !host.installed.contains_key(*name);
        for name in Vec::from_iter(host.runs.keys().filter(is_gone).cloned()) {
            host.runs.remove(&name);
            log_failure(disk::remove_if_present(&self.ends.join(name.as_str())));
            log_failure(disk::remove_if_present(&self.beginnings.join(name.as_str())));
        }
    }
}

/// A file that cannot be read is logged, and keeps no other from being used.
fn read_folder(folder: &Path) -> BTreeMap<UnitName, RunReport> {
    let mut runs = BTreeMap::new();
    if !folder.exists() {
        return runs;
    }
    let paths = disk::list(folder).inspect_err(|error| tracing::warn!("{error}"));
    for path in paths.unwrap_or_default() {
        let Some(Ok(name)) = disk::file_name(&path).map(str::parse) else { continue };
        match versioned::read(&path) {
            Ok(Saved { run }) => runs.extend(run.map(|run| (name, run))),
            Err(error) => tracing::warn!("{error}"),
        }
    }
    runs
}
