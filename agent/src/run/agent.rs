//! All that the agent holds, and how it comes by that when the daemon starts.

use std::sync::LazyLock;

use fleet_link::{Progress, Reports};
use fleet_model::{MachineCondition, PodmanVersion, Presence};
use tokio::sync::watch;

use crate::discovery::Discovery;
use crate::driver::{Driver, SystemdClient};
use crate::fence;
use crate::health::Probes;
use crate::inputs::collect::Collector;
use crate::inputs::layout::Layout;
use crate::jobs::Runs;
use crate::prepare::{FileStager, Preparations};
use crate::quadlet::podman::version_to_declare;
use crate::settings::AgentSettings;
use crate::state::{BootUnits, DesiredUnits, FenceState, HostState};
use crate::storage::adoption::{adopt, open_unit_files};
use crate::storage::disk::{DiskError, log_failure};
use crate::storage::last_assignments::{self, LastAssignments};
use crate::storage::{StateStore, TimerStamps, UnitFiles};
use crate::watchdog::Watchdog;

/// The agent of one machine. Make it with [`open`](Self::open), and then [`run`](Self::run) it.
pub struct Agent {
    pub(super) settings: AgentSettings,
    /// What the machine has registered with, such as its metadata and resources.
    pub(super) presence: Presence,

    /// `None` until assignments have been read whole. Not knowing is no reason to touch a unit.
    pub(super) desired: Option<DesiredUnits>,
    pub(super) host: HostState,
    /// Whether every unit is being stopped, whatever the assignments say.
    pub(super) is_leaving: bool,
    /// Why the latest assignments are not followed, if they are not.
    pub(super) objection: Option<MachineCondition>,

    pub(super) files: UnitFiles,
    inputs: Layout,
    pub(super) collector: Collector,
    pub(super) store: StateStore,
    timer_stamps: TimerStamps,

    pub(super) preparations: Preparations,
    pub(super) discovery: Discovery,
    pub(super) probes: Probes,
    pub(super) runs: Runs,
    pub(super) watchdog: Watchdog,

    // The tasks beside the loop read these.
    pub(super) progress: watch::Sender<Progress>,
    pub(super) last_assignments: watch::Sender<LastAssignments>,
    pub(super) boot_units: watch::Sender<Option<BootUnits>>,
    pub(super) reports: watch::Sender<Option<Reports>>,
    pub(super) fences: watch::Sender<FenceState>,
}

impl Agent {
    /// Adopts whatever an earlier daemon has left installed. The agent will publish what it sees
    /// through `reports`.
    pub fn open(
        settings: AgentSettings,
        reports: watch::Sender<Option<Reports>>,
    ) -> Result<Self, DiskError> {
        let store = StateStore::open(&settings.state_directory)?;
        let files = open_unit_files(&settings, &store)?;
        let mut host = adopt(&files, &store)?;

        log_failure(last_assignments::restore(&settings.lasting_directory, &store));
        let progress = store.progress().unwrap_or_else(|error| {
            tracing::warn!("{error}");
            Progress::default()
        });
        // The keeper must know of the adopted fenced units before it renews their permit.
        let fences = watch::Sender::default();
        fence::exchange(&fences, &DesiredUnits::default(), &mut host);
        log_failure(store.save_instance());

        let discovery = Discovery::open(&settings, &mut host);
        let collector = Collector::open(&settings);
        let runs = Runs::new(&settings);
        host.runs = runs.load();
        collector.flush_adopted(host.installed.values().map(|unit| &*unit.spec));

        Ok(Self {
            presence: Presence::default(),
            desired: None,
            host,
            is_leaving: false,
            objection: None,
            timer_stamps: TimerStamps::new(&settings),
            inputs: Layout::new(&settings),
            collector,
            preparations: Preparations::new(FileStager(files.staging_area())),
            discovery,
            probes: Probes::new(&settings),
            runs,
            watchdog: Watchdog::default(),
            progress: watch::Sender::new(progress),
            last_assignments: watch::Sender::default(),
            boot_units: watch::Sender::default(),
            reports,
            fences,
            files,
            store,
            settings,
        })
    }

    /// What tells this host from another with the same machine ID.
    pub fn instance(&self) -> Result<String, DiskError> {
        self.store.instance()
    }

    /// The version of the host's Podman, if that has Quadlet.
    pub fn podman_version(&self) -> Option<PodmanVersion> {
        version_to_declare(&self.settings.state_directory)
    }

    /// Whether this host has ever accepted a cluster's assignments.
    pub fn has_had_assignments(&self) -> Result<bool, DiskError> {
        Ok(self.store.cluster()?.is_some())
    }

    pub(super) fn driver<'a, M>(&'a mut self, systemd: &'a M) -> Driver<'a, M> {
        static NOTHING: LazyLock<DesiredUnits> = LazyLock::new(DesiredUnits::default);
        Driver {
            systemd: SystemdClient(systemd),
            files: &self.files,
            inputs: &self.inputs,
            collector: &mut self.collector,
            store: &self.store,
            timer_stamps: &self.timer_stamps,
            watchdog: &self.watchdog,
            desired: self.desired.as_ref().unwrap_or(&NOTHING),
            host: &mut self.host,
            preparations: &mut self.preparations,
            runs: &mut self.runs,
        }
    }
}
