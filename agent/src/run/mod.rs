//! The agent's loop: wait for news, diff, act, report.

mod intake;

use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use fleet_link::{ClusterLink, Registration, Reports, SessionState};
use fleet_model::{MachineCondition, MachineId, Presence};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, sleep_until};

use crate::desired::Desired;
use crate::diff::{Agenda, Next, Step, diff};
use crate::disk::{DiskError, log_failure};
use crate::driver::{Driver, Failure};
use crate::fence::{self, Fences};
use crate::files::Files;
use crate::health::Probes;
use crate::last_orders::{self, LastOrders};
use crate::local::Local;
use crate::manager::{BusError, Manager, Reply, Signals, unless_refused};
use crate::ownership::adopt;
use crate::report::{report, unobserved};
use crate::store::Store;
use crate::timers::Stamps;
use crate::watchdog::Watchdog;
use fleet_link::{Delivery, Progress};

const LEAVING: &str = "the machine is leaving the cluster";
const RECONNECT_PAUSE: Duration = Duration::from_millis(250);
/// Nothing tells the agent that space has been freed.
const LOOK_AT_FULL_DISK_EVERY: Duration = Duration::from_secs(1);
/// A pass that has taken this many batches of steps on the same orders is going round in circles.
const MOST_BATCHES: usize = 100;

#[derive(Clone, Debug)]
pub struct Settings {
    pub machine: MachineId,
    pub units_directory: PathBuf,
    pub state_directory: PathBuf,
    /// For the little that must outlast a reboot.
    pub lasting_directory: PathBuf,
    /// Where systemd looks for runtime units.
    pub links_directory: PathBuf,
    /// This program, which the fence runs.
    pub program: PathBuf,
    pub systemd_user: bool,
    pub resync_interval: Duration,
}

/// Why the agent is asked to end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Reload,
    Terminate,
}

/// How it ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Departure {
    UnitsKept,
    UnitsStopped,
}

pub struct Agent {
    settings: Settings,
    files: Files,
    store: Store,
    stamps: Stamps,
    watchdog: Watchdog,
    local: Local,
    presence: Presence,
    probes: Probes,
    /// `None` until orders have been read whole. Not knowing is no reason to touch a unit.
    desired: Option<Desired>,
    /// Every unit is being stopped, whatever the orders say.
    leaving: bool,
    /// Why the latest orders are not followed.
    objection: Option<MachineCondition>,
    progress: watch::Sender<Progress>,
    last_orders: watch::Sender<LastOrders>,
    reports: watch::Sender<Option<Reports>>,
    fences: watch::Sender<Fences>,
}

struct Inputs {
    orders: watch::Receiver<Option<Delivery>>,
    exit: watch::Receiver<Option<Exit>>,
    fences: watch::Receiver<Fences>,
}

impl Inputs {
    fn has_new_orders(&self) -> bool {
        self.orders.has_changed().unwrap_or(false)
    }
}

impl Agent {
    /// Adopts whatever an earlier daemon left installed.
    pub fn open(
        settings: Settings,
        reports: watch::Sender<Option<Reports>>,
    ) -> Result<Self, DiskError> {
        let store = Store::open(&settings.state_directory)?;
        let files = open_files(&settings, &store)?;
        let mut local = adopt(&files, &store)?;
        log_failure(last_orders::restore(&settings.lasting_directory, &store));
        let progress = store.progress().inspect_err(|error| tracing::warn!("{error}"));
        let progress = watch::Sender::new(progress.unwrap_or_default());
        let fences = watch::Sender::default();
        fence::exchange(&fences, &Desired::default(), &mut local);
        log_failure(store.save_instance());
        Ok(Self {
            stamps: Stamps::new(settings.systemd_user),
            watchdog: Watchdog::default(),
            probes: Probes::new(settings.systemd_user),
            presence: Presence::default(),
            last_orders: watch::Sender::default(),
            settings,
            files,
            store,
            local,
            desired: None,
            leaving: false,
            objection: None,
            progress,
            reports,
            fences,
        })
    }

    /// What tells this host from another with the same machine ID.
    pub fn instance(&self) -> Result<String, DiskError> {
        self.store.instance()
    }

    /// Whether this host has ever taken a cluster's orders.
    pub fn has_had_orders(&self) -> Result<bool, DiskError> {
        Ok(self.store.cluster()?.is_some())
    }

    pub async fn run<M: Manager, F: Reply<(M, Signals)>>(
        mut self,
        connect: impl Fn() -> F + Send,
        link: impl ClusterLink,
        member: Registration,
        exit: watch::Receiver<Option<Exit>>,
    ) -> Departure {
        let (orders_sender, orders) = watch::channel(None);
        let reports = self.reports.subscribe();
        let (found, progress) = (self.local.found(), self.progress.subscribe());
        self.presence = member.presence.clone();
        // The fence has a task of its own: nothing that holds up the agent may trip it.
        let mut tasks = JoinSet::new();
        let folder = fence::folder(&self.settings);
        tasks.spawn(fence::keep(link.clone(), member.ttl, self.fences.clone(), folder));
        let adopted =
            unobserved(MachineCondition::Stalled, self.local.hashes(), std::iter::empty());
        let watchdog = self.watchdog.clone().run(orders.clone(), self.reports.clone(), adopted);
        tasks.spawn(async { match watchdog.await {} });
        let folder = self.settings.lasting_directory.clone();
        let saving = last_orders::keep_saving(folder, self.last_orders.subscribe());
        tasks.spawn(async { match saving.await {} });
        // Only a registered machine takes orders: one with a duplicate ID must not.
        tasks.spawn(async move {
            let exchange = SessionState::in_each_session(link.session(), |session| {
                let reporting = link.publish_reports(session, reports.clone());
                let reading =
                    link.watch_assignments(found.clone(), progress.clone(), &orders_sender);
                async {
                    tokio::select! { never = reporting => never, never = reading => never }
                }
            });
            match exchange.await {}
        });
        let mut inputs = Inputs { orders, exit, fences: self.fences.subscribe() };
        tokio::select! {
            departure = self.stay_connected(connect, &mut inputs) => departure,
            // These tasks end only by a panic, and the daemon must not go on without them.
            Some(Err(crash)) = tasks.join_next() => std::panic::resume_unwind(crash.into_panic()),
        }
    }

    async fn stay_connected<M: Manager, F: Reply<(M, Signals)>>(
        &mut self,
        connect: impl Fn() -> F + Send,
        inputs: &mut Inputs,
    ) -> Departure {
        let mut last_error = String::new();
        loop {
            let error = match connect().await {
                Ok((systemd, signals)) => match self.drive(&systemd, signals, inputs).await {
                    Ok(departure) => return departure,
                    Err(error) => error,
                },
                Err(error) => {
                    self.take_orders(inputs);
                    self.watchdog.disarm();
                    self.reports.send_replace(self.desired.as_ref().map(|desired| {
                        unobserved(
                            MachineCondition::NoSystemd,
                            self.local.hashes(),
                            desired.wanted.values(),
                        )
                    }));
                    error
                }
            };
            if std::mem::replace(&mut last_error, error.to_string()) != last_error {
                tracing::warn!("{error}; units keep running while fleetd connects again");
            } else if inputs.exit.borrow().is_some() {
                return Departure::UnitsKept;
            }
            sleep(RECONNECT_PAUSE).await;
        }
    }

    async fn drive(
        &mut self,
        systemd: &impl Manager,
        mut signals: Signals,
        inputs: &mut Inputs,
    ) -> Result<Departure, BusError> {
        self.watchdog.arm();
        // The results of jobs from an earlier connection will never come, nor word of restarts.
        self.local
            .installed
            .values_mut()
            .for_each(|unit| (unit.awaited, unit.started) = (None, None));
        self.driver(systemd).adopt_unlinked().await?;
        self.look_afresh(systemd).await?;
        let mut resync = Instant::now() + self.settings.resync_interval;
        // When signals were last read. A unit has not settled if its end may be waiting unread.
        let mut as_of = Instant::now();
        loop {
            let exit = *inputs.exit.borrow_and_update();
            if let Some(exit) = exit.filter(|_| !self.leaving) {
                let restarting = async || unless_refused(systemd.will_restart_us().await);
                if exit == Exit::Reload || restarting().await? == Some(true) {
                    return Ok(Departure::UnitsKept);
                }
                tracing::info!("stopping all units, and then leaving the cluster");
                self.leaving = true;
                self.desired = Some(self.desired.take().unwrap_or_default().giving_up(LEAVING));
            }
            let agenda = self.reconcile(systemd, inputs, as_of).await?;
            if self.leaving
                && let Some(departure) = self.departure(systemd, &agenda).await?
            {
                return Ok(departure);
            }
            let disk_check =
                self.local.is_disk_full.then(|| Instant::now() + LOOK_AT_FULL_DISK_EVERY);
            let deadlines = self.local.next_deadline(as_of).into_iter().chain(disk_check);
            let deadline = deadlines.fold(resync, Instant::min);
            let mut received = Vec::new();
            self.watchdog.disarm();
            tokio::select! {
                biased;
                count = signals.recv_many(&mut received, usize::MAX) => if count == 0 {
                    return Err(BusError::Lost("the connection was reset".into()));
                },
                Ok(()) = inputs.orders.changed() => inputs.orders.mark_changed(),
                Ok(()) = inputs.exit.changed() => {}
                Ok(()) = inputs.fences.changed() => {}
                () = self.probes.changed() => {}
                () = sleep_until(deadline.into()) => {}
            }
            self.watchdog.arm();
            as_of = Instant::now();
            self.take_orders(inputs);
            self.driver(systemd).take_in(received).await?;
            if Instant::now() >= resync {
                self.resync(systemd).await?;
                resync = Instant::now() + self.settings.resync_interval;
            }
        }
    }

    /// How a daemon that is stopping its units ends, once there is nothing more to wait for.
    async fn departure(
        &self,
        systemd: &impl Manager,
        agenda: &Agenda,
    ) -> Result<Option<Departure>, BusError> {
        // At shutdown, systemd stops sockets, timers and mounts only after this daemon has exited.
        if !agenda.is_empty() {
            let later = unless_refused(systemd.ordered_after_us().await)?.unwrap_or_default();
            let can_wait = |(name, next)| later.contains(name) && next == &Next::FinishStopping;
            if !agenda.iter().all(can_wait) {
                return Ok(None);
            }
        }
        // To leave would free a fenced unit's lock, and start a second copy of a service at once.
        let is_locked = !self.local.fences.in_use.is_empty();
        let has_processes = agenda.keys().any(|name| name.unit_type() == "service");
        Ok(Some(if is_locked || has_processes {
            Departure::UnitsKept
        } else {
            Departure::UnitsStopped
        }))
    }

    fn driver<'a, M: Manager>(&'a mut self, systemd: &'a M) -> Driver<'a, M> {
        static NO_ORDERS: LazyLock<Desired> = LazyLock::new(Desired::default);
        let Self { files, store, stamps, watchdog, local, desired, .. } = self;
        let desired = desired.as_ref().unwrap_or(&NO_ORDERS);
        Driver { systemd, files, store, stamps, watchdog, desired, local }
    }

    async fn resync(&mut self, systemd: &impl Manager) -> Result<(), BusError> {
        tracing::debug!("resync: looking at every unit again");
        for unit in self.local.installed.values_mut().filter(|unit| unit.seen.job.is_none()) {
            unit.awaited = None;
        }
        self.local.allow_retries();
        log_failure(self.store.save_instance());
        self.look_afresh(systemd).await
    }

    /// Brings the files, systemd and what the agent knows of both back in line.
    async fn look_afresh(&mut self, systemd: &impl Manager) -> Result<(), BusError> {
        let mut driver = self.driver(systemd);
        let names: Vec<_> = driver.local.installed.keys().cloned().collect();
        names.iter().for_each(|name| driver.repair(name));
        driver.refresh_systemd().await?;
        driver.observe_all().await
    }

    fn check_disk(&mut self) {
        let is_full = self.files.is_full();
        match (std::mem::replace(&mut self.local.is_disk_full, is_full), is_full) {
            (false, true) => {
                tracing::error!("this machine takes no new units: {}", MachineCondition::DiskFull)
            }
            (true, false) => {
                tracing::info!("there is room for unit files again");
                log_failure(self.store.save_instance());
                self.local.allow_retries();
            }
            _ => {}
        }
    }

    /// Takes steps until none is due, and gives what is left to wait for.
    async fn reconcile(
        &mut self,
        systemd: &impl Manager,
        inputs: &mut Inputs,
        now: Instant,
    ) -> Result<Agenda, BusError> {
        self.check_disk();
        let mut files_changed = false;
        let mut batches = 0;
        loop {
            // After a slow step, a unit that was about to be started may have gone elsewhere.
            if inputs.has_new_orders() {
                self.take_orders(inputs);
                batches = 0;
            }
            let Some(desired) = &self.desired else { return Ok(Agenda::new()) };
            let trips = self.local.fences.trips;
            fence::exchange(&self.fences, desired, &mut self.local);
            if self.local.fences.trips != trips {
                self.driver(systemd).observe_all().await?;
                continue;
            }
            let agenda = diff(desired, &self.local, now);
            let due = agenda.values().filter_map(|next| match next {
                Next::Take(step) => Some(*step),
                _ => None,
            });
            let step = due.min();
            if step.is_none_or(|step| step > Step::Install) {
                if std::mem::take(&mut files_changed) {
                    self.driver(systemd).refresh_systemd().await?;
                    continue;
                }
                self.driver(systemd).sync_templates().await?;
                // Also before starts, so that no unit runs without a status for `destroy` to follow.
                self.publish(&agenda, now);
            }
            let Some(step) = step else { return Ok(agenda) };
            // A start could cancel the shutdown that has just told the daemon to stop.
            if step == Step::Start && !self.leaving && inputs.exit.borrow().is_some() {
                return Ok(agenda);
            }
            let names = agenda.into_iter().filter(|(_, next)| *next == Next::Take(step));
            let names: Vec<_> = names.map(|(name, _)| name).collect();
            batches += 1;
            if batches % MOST_BATCHES == 0 {
                for name in &names {
                    self.driver(systemd).note(name, Err(Failure::NoProgress))?;
                }
                continue;
            }
            self.driver(systemd).take(step, names).await?;
            files_changed |= matches!(step, Step::Remove | Step::Install);
        }
    }

    fn publish(&mut self, agenda: &Agenda, now: Instant) {
        let Some(desired) = &self.desired else { return };
        self.probes.exchange(&mut self.local);
        let trouble =
            self.objection.or(self.local.is_disk_full.then_some(MachineCondition::DiskFull));
        let latest = Some(Reports { trouble, ..report(desired, &self.local, agenda, now) });
        self.watchdog.feed();
        self.reports.send_if_modified(|last| std::mem::replace(last, latest) != *last);
    }
}

/// Moving to a new folder would lose track of the units in the old one, so it waits for none.
fn open_files(settings: &Settings, store: &Store) -> Result<Files, DiskError> {
    let open = |units| Files::open(units, &settings.links_directory, fence::guard_unit(settings));
    let earlier = store.units_directory()?;
    if let Some(earlier) = earlier.as_ref().filter(|dir| **dir != settings.units_directory) {
        let files = open(earlier)?;
        if files.list()?.iter().any(|found| found.is_linked) {
            tracing::warn!(
                "units stay in {} until fleet is stopped and started",
                earlier.display()
            );
            return Ok(files);
        }
    }
    log_failure(store.set_units_directory(&settings.units_directory));
    open(&settings.units_directory)
}
