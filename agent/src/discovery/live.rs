//! One task for each installed unit that has live files: it renders, validates, replaces and reloads.

use std::collections::{BTreeMap, BTreeSet};
use std::future::pending;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, io};

use fleet_model::{LiveFilesReport, NotRendered, OfferState, Texts, UnitName, UnitSpec};
use tokio::sync::{Notify, watch};
use tokio::task::AbortHandle;
use tokio::time::{sleep, sleep_until, timeout};

use super::catalog::changed;
use super::renderer::{LiveContext, Renderer, Rendering};
use crate::inputs::error::InputError;
use crate::inputs::layout::Layout;
use crate::inputs::live_files;
use crate::settings::SystemdScope;
use crate::state::{HostState, InstalledUnit, LiveFilesState};
use crate::storage::disk::{self, DiskContext, DiskError};
use crate::systemd::tools::systemctl;

/// The changes that come within this time of an update go into the next one together.
const MIN_UPDATE_INTERVAL: Duration = Duration::from_secs(1);
const MAX_RETRY_PAUSE: Duration = Duration::from_secs(30);
/// A process that has just started may die of the signal to reload. But one may also need its new
/// files in order to get ready, so it is given this long.
const TIME_TO_GET_READY: Duration = Duration::from_secs(5);

/// What the unit's process is doing.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Process {
    Down,
    /// systemd is starting or stopping it.
    Changing,
    Active,
    Ready,
}

/// Why the live files are not in force.
#[derive(Debug, thiserror::Error)]
enum LiveError {
    #[error("its live files are left as they were: {0}")]
    NotReplaced(#[from] InputError),
    #[error("it has new live files, and its reload has failed: {0}")]
    NotReloaded(io::Error),
}

impl From<DiskError> for LiveError {
    fn from(error: DiskError) -> Self {
        Self::NotReplaced(error.into())
    }
}

/// The tasks of all units.
pub(super) struct LiveTasks {
    context: LiveContext,
    layout: Layout,
    scope: SystemdScope,
    running: BTreeMap<UnitName, Task>,
    pub changes: Arc<Notify>,
    /// Each change has the tasks look at their files again.
    rechecks: watch::Sender<()>,
}

/// Dropping this ends the task.
struct Task {
    spec: Arc<UnitSpec>,
    process: watch::Sender<Process>,
    state: watch::Receiver<LiveFilesState>,
    task: AbortHandle,
}

impl Drop for Task {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl LiveTasks {
    pub fn new(context: LiveContext, layout: Layout, scope: SystemdScope) -> Self {
        Self {
            context,
            layout,
            scope,
            running: BTreeMap::new(),
            changes: Arc::default(),
            rechecks: watch::Sender::default(),
        }
    }

    /// Gives each installed version its task, and notes how far each has come.
    pub fn exchange(&mut self, host: &mut HostState, now: Instant) {
        let mut earlier = std::mem::take(&mut self.running);
        host.discovery.live_files.clear();
        let has_files = |unit: &&InstalledUnit| {
            !unit.spec.discovery().live_files.is_empty() && !unit.lacks_inputs
        };
        for unit in host.installed.values().filter(has_files) {
            let name = &unit.spec.name;
            let process = process_of(unit, host, now);
            let known = earlier.remove(name).filter(|task| Arc::ptr_eq(&task.spec, &unit.spec));
            let task = known.unwrap_or_else(|| self.start(unit.spec.clone(), process));
            task.process.send_if_modified(|told| std::mem::replace(told, process) != process);
            host.discovery.live_files.insert(name.clone(), task.state.borrow().clone());
            self.running.insert(name.clone(), task);
        }
    }

    /// Asks every task to put right any file that someone has changed or removed.
    pub fn recheck_files(&self) {
        self.rechecks.send_replace(());
    }

    /// Has every unit's files rendered afresh.
    pub fn restart_all(&mut self) {
        self.running.clear();
    }

    fn start(&self, spec: Arc<UnitSpec>, process: Process) -> Task {
        let process = watch::Sender::new(process);
        let (sender, state) = watch::channel(LiveFilesState::default());
        let updater = Updater {
            context: self.context.clone(),
            scope: self.scope,
            link: self.layout.link_of(&spec.name),
            reload_mark: self.layout.reload_mark_of(&spec.name),
            spec: spec.clone(),
            process: process.subscribe(),
            state: sender,
            changes: self.changes.clone(),
            rechecks: self.rechecks.subscribe(),
            next_update_at: Instant::now(),
        };
        Task { spec, process, state, task: tokio::spawn(updater.run()).abort_handle() }
    }
}

fn process_of(unit: &InstalledUnit, host: &HostState, now: Instant) -> Process {
    if unit.observed.is_down() {
        Process::Down
    } else if !unit.observed.is_active() || unit.is_stopping() {
        Process::Changing
    } else if host.ability_to_serve(unit, now) == OfferState::Ready {
        Process::Ready
    } else {
        Process::Active
    }
}

/// The task of one version of one unit.
struct Updater {
    context: LiveContext,
    scope: SystemdScope,
    spec: Arc<UnitSpec>,
    link: PathBuf,
    /// This file exists from before the live files change until the process has been told, so that
    /// the next daemon finishes what this one has begun.
    reload_mark: PathBuf,
    process: watch::Receiver<Process>,
    state: watch::Sender<LiveFilesState>,
    changes: Arc<Notify>,
    rechecks: watch::Receiver<()>,
    next_update_at: Instant,
}

impl Updater {
    async fn run(mut self) {
        let (folder, mut renderer) = loop {
            match self.open() {
                Ok(opened) => break opened,
                Err(error) => self.publish(LiveFilesReport {
                    error: Some(error.to_string()),
                    ..Default::default()
                }),
            }
            sleep(MAX_RETRY_PAUSE).await;
        };
        let mut retry_pause = MIN_UPDATE_INTERVAL;
        let mut released = BTreeSet::new();
        loop {
            let Rendering { outcome, withdrawn } = renderer.render().await;
            let updated = self.update(&folder, outcome).await;
            let is_in_force = matches!(updated, Ok(true));
            released.retain(|token| withdrawn.contains(token));
            if is_in_force || *self.process.borrow() == Process::Down {
                released = withdrawn;
            }
            let error = updated.err().map(|error| error.to_string());
            let retry_after = error.is_some().then_some(retry_pause);
            retry_pause = retry_after.map_or(MIN_UPDATE_INTERVAL, |it| MAX_RETRY_PAUSE.min(it * 2));
            self.publish(LiveFilesReport {
                services: Some(renderer.services()),
                released: released.clone(),
                error,
            });

            tokio::select! {
                () = renderer.changed() => {}
                () = changed(&mut self.rechecks) => {}
                () = changed(&mut self.process), if !is_in_force => {}
                () = sleep_if_some(retry_after) => {}
            }
            sleep_until(self.next_update_at.into()).await;
        }
    }

    /// The link is followed once, so that this task can never write into a later version's folder.
    fn open(&self) -> Result<(PathBuf, Renderer), LiveError> {
        let folder = fs::read_link(&self.link).context("read", &self.link)?;
        let renderer = self.context.renderer(&self.spec, &folder)?;
        Ok((folder, renderer))
    }

    /// Returns whether the process now goes by the files of this rendering.
    async fn update(
        &mut self,
        folder: &Path,
        outcome: Result<Texts, NotRendered>,
    ) -> Result<bool, LiveError> {
        let texts = match outcome {
            Ok(texts) => texts,
            Err(NotRendered::Waiting(_)) => return Ok(false),
            Err(NotRendered::Failed(why)) => return Err(InputError::NotRendered(why).into()),
        };
        if !live_files::are_in_place(&texts, folder) {
            self.next_update_at = Instant::now() + MIN_UPDATE_INTERVAL;
            let ports = self.context.ports(&self.spec);
            self.context.validator.validate_live_files(&self.spec, &ports, folder, &texts).await?;
            if self.spec.file.is_reloadable() {
                disk::write_atomically(&self.reload_mark, b"")?;
            }
            live_files::write(&texts, folder)?;
        }
        if self.reload_mark.exists() {
            if !self.reload().await? {
                return Ok(false);
            }
            disk::remove_if_present(&self.reload_mark)?;
        }
        Ok(true)
    }

    /// Returns whether the process has the files. If not, that is tried again when it next changes.
    async fn reload(&mut self) -> Result<bool, LiveError> {
        let has_settled = self.process.wait_for(|process| *process != Process::Active);
        // A process that does not get ready in time is reloaded as it is.
        drop(timeout(TIME_TO_GET_READY, has_settled).await);
        let process = *self.process.borrow_and_update();
        match process {
            // The agent starts no unit before its first update. Later, a start may be on its way.
            Process::Down => return Ok(!self.state.borrow().is_settled),
            Process::Changing => return Ok(false),
            Process::Active | Process::Ready => {}
        }
        let name = self.spec.name.in_systemd();
        tracing::info!(unit = %self.spec.name, "reloading {name} for its live files");
        // In the default mode, the reload would cancel a stop.
        let reloaded =
            systemctl(self.scope, &["reload", "--job-mode=fail", "--", name.as_str()]).await;
        self.next_update_at = Instant::now() + MIN_UPDATE_INTERVAL;
        match reloaded {
            Ok(_) => Ok(true),
            Err(_) if matches!(*self.process.borrow(), Process::Down | Process::Changing) => {
                Ok(false)
            }
            Err(error) => Err(LiveError::NotReloaded(error)),
        }
    }

    fn publish(&self, report: LiveFilesReport) {
        let latest = LiveFilesState { report, is_settled: true };
        if *self.state.borrow() == latest {
            return;
        }
        if let Some(error) = &latest.report.error {
            tracing::warn!(unit = %self.spec.name, "{}: {error}", self.spec.name);
        }
        self.state.send_replace(latest);
        self.changes.notify_one();
    }
}

async fn sleep_if_some(pause: Option<Duration>) {
    match pause {
        Some(pause) => sleep(pause).await,
        None => pending().await,
    }
}
