//! The agent's loop: wait for news, diff, act, report.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fleet_model::{Machine, MachineId, Presence, Trouble};
use fleet_registry::{Member, Registry, Reports, Standing};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, sleep_until};

use crate::desired::Desired;
use crate::diff::{Next, Step, diff};
use crate::driver::{Driver, log_failure};
use crate::fence::{self, Fences};
use crate::files::{DiskError, Files};
use crate::health::Probes;
use crate::local::{Installed, Local};
use crate::manager::{BusError, Manager, Reply, Seen, Signals, unless_refused};
use crate::orders::{Delivery, Progress, read_orders};
use crate::report::{report, without_systemd};
use crate::store::Store;

const LEAVING: &str = "the machine is leaving the cluster";
const RECONNECT_PAUSE: Duration = Duration::from_millis(250);

#[derive(Clone, Debug)]
pub struct Settings {
    pub machine: MachineId,
    pub units_directory: PathBuf,
    pub state_directory: PathBuf,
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
    local: Local,
    presence: Presence,
    probes: Probes,
    /// `None` until orders have been read whole. Not knowing is no reason to touch a unit.
    desired: Option<Desired>,
    /// Every unit is being stopped, whatever the orders say.
    leaving: bool,
    /// Why the latest orders are not followed.
    objection: Option<Trouble>,
    progress: watch::Sender<Progress>,
    reports: watch::Sender<Option<Reports>>,
    fences: watch::Sender<Fences>,
}

struct Inputs {
    orders: watch::Receiver<Option<Delivery>>,
    exit: watch::Receiver<Option<Exit>>,
    fences: watch::Receiver<Fences>,
}

impl Agent {
    /// Adopts whatever an earlier daemon left installed.
    pub fn open(
        settings: Settings,
        reports: watch::Sender<Option<Reports>>,
    ) -> Result<Self, DiskError> {
        let store = Store::open(&settings.state_directory)?;
        let files = open_files(&settings, &store)?;
        let mut local = Local::default();
        for spec in files.installed()? {
            let name = spec.name.clone();
            let memory = store.recall(&name).inspect_err(|error| tracing::warn!("{error}"));
            let unit = Installed::new(Arc::new(spec), memory.unwrap_or_default(), Seen::default());
            local.installed.insert(name, unit);
        }
        if store.is_reload_due() {
            local.outdated.extend(local.installed.keys().cloned());
        }
        let progress = store.progress().inspect_err(|error| tracing::warn!("{error}"));
        let progress = watch::Sender::new(progress.unwrap_or_default());
        let fences = watch::Sender::default();
        fence::exchange(&fences, &Desired::default(), &mut local);
        let (presence, probes) = Default::default();
        Ok(Self {
            settings,
            files,
            store,
            local,
            presence,
            probes,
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

    pub async fn run<M: Manager, F: Reply<(M, Signals)>>(
        mut self,
        connect: impl Fn() -> F + Send,
        registry: Registry,
        member: Member,
        standing: watch::Receiver<Standing>,
        exit: watch::Receiver<Option<Exit>>,
    ) -> Departure {
        let (orders_sender, orders) = watch::channel(None);
        let (machine, reports) = (self.settings.machine.clone(), self.reports.subscribe());
        let (found, progress) = (self.local.found(), self.progress.subscribe());
        self.presence = member.presence.clone();
        // The fence has a task of its own: nothing that holds up the agent may trip it.
        let mut keeper = JoinSet::new();
        let folder = fence::folder(&self.settings);
        keeper.spawn(fence::keep(
            registry.clone(),
            member,
            standing.clone(),
            self.fences.clone(),
            folder,
        ));
        // Only a registered machine takes orders: one with a duplicate ID must not.
        let link = Standing::while_member(standing, |lease| {
            let reporting = registry.keep_reporting(&machine, lease, reports.clone());
            let reading =
                read_orders(&registry, &machine, found.clone(), progress.clone(), &orders_sender);
            async {
                tokio::select! { never = reporting => never, never = reading => never }
            }
        });
        let mut inputs = Inputs { orders, exit, fences: self.fences.subscribe() };
        tokio::select! {
            departure = self.stay_connected(connect, &mut inputs) => departure,
            never = link => match never {},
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
                    self.reports.send_replace(
                        self.desired.as_ref().map(|d| without_systemd(d, &self.local)),
                    );
                    if inputs.exit.borrow().is_some() {
                        return Departure::UnitsKept;
                    }
                    error
                }
            };
            if std::mem::replace(&mut last_error, error.to_string()) != last_error {
                tracing::warn!("{error}; units keep running while fleetd connects again");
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
        // The results of jobs from an earlier connection will never come, nor word of restarts.
        self.local
            .installed
            .values_mut()
            .for_each(|unit| (unit.awaited, unit.started) = (None, None));
        self.with_driver(systemd, async |driver| driver.refresh_systemd().await).await?;
        self.with_driver(systemd, async |driver| driver.observe_all().await).await?;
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
            let at_rest = self.reconcile(systemd, as_of).await?;
            if self.leaving && at_rest {
                // Leaving would free the lock of a fenced unit that could not be stopped.
                let locked = !self.local.fences.in_use.is_empty();
                return Ok(if locked { Departure::UnitsKept } else { Departure::UnitsStopped });
            }
            let deadline = self.local.next_deadline(as_of).map_or(resync, |at| at.min(resync));
            let mut received = Vec::new();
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
            as_of = Instant::now();
            self.take_orders(inputs);
            self.with_driver(systemd, async |driver| driver.take_in(received).await).await?;
            if Instant::now() >= resync {
                self.resync(systemd).await?;
                resync = Instant::now() + self.settings.resync_interval;
            }
        }
    }

    async fn with_driver<M: Manager, T>(
        &mut self,
        systemd: &M,
        work: impl AsyncFnOnce(&mut Driver<M>) -> T,
    ) -> T {
        let Self { files, store, local, desired, .. } = self;
        let nothing = Desired::default();
        let desired = desired.as_ref().unwrap_or(&nothing);
        work(&mut Driver { systemd, files, store, desired, local }).await
    }

    async fn resync(&mut self, systemd: &impl Manager) -> Result<(), BusError> {
        tracing::debug!("resync: looking at every unit again");
        for unit in self.local.installed.values_mut().filter(|unit| unit.seen.job.is_none()) {
            unit.awaited = None;
        }
        self.local.allow_retries();
        self.with_driver(systemd, async |driver| driver.refresh_systemd().await).await?;
        self.with_driver(systemd, async |driver| driver.observe_all().await).await
    }

    fn take_orders(&mut self, inputs: &mut Inputs) {
        if inputs.orders.has_changed().unwrap_or(false) {
            match &*inputs.orders.borrow_and_update() {
                Some(delivery) => self.accept(delivery),
                None => _ = self.objection.get_or_insert(Trouble::NoOrders),
            }
        }
    }

    /// Says whether the orders are to be followed, and notes how far they have come.
    fn trusts(&mut self, delivery: &Delivery) -> Result<bool, DiskError> {
        let (ours, progress) = (self.store.cluster()?, self.progress.borrow().clone());
        let objection = ours.as_ref().and_then(|ours| delivery.objection(ours, &progress));
        // An empty machine may change clusters. After a rewind, it would start units that have moved.
        let objection = objection
            .filter(|trouble| *trouble == Trouble::Rewound || !self.local.installed.is_empty());
        match (std::mem::replace(&mut self.objection, objection), objection) {
            (before, Some(now)) if before != objection => {
                tracing::error!("this machine takes no orders: {now}. {}", now.advice())
            }
            (Some(_), None) => tracing::info!("this machine takes orders again"),
            _ => {}
        }
        let next = match objection {
            None => Progress { bookmark: delivery.orders.bookmark.clone(), rewound: false },
            Some(trouble) => {
                Progress { rewound: progress.rewound || trouble == Trouble::Rewound, ..progress }
            }
        };
        if self.progress.send_replace(next.clone()) != next {
            log_failure(self.store.set_progress(&next));
        }
        if objection.is_none() && ours.as_ref() != Some(&delivery.orders.cluster) {
            log_failure(self.store.set_cluster(&delivery.orders.cluster));
        }
        Ok(objection.is_none())
    }

    fn accept(&mut self, delivery: &Delivery) {
        match self.trusts(delivery) {
            Ok(true) => {}
            Ok(false) => {
                // A daemon that has had no orders yet must still report what it has found.
                let unreadable = self.local.installed.keys().cloned().collect();
                self.desired.get_or_insert(Desired {
                    unreadable,
                    is_unordered: true,
                    ..Desired::default()
                });
                return;
            }
            Err(error) => return tracing::error!("{error}; units are left as they are"),
        }
        let orders = &delivery.orders;
        let machine =
            Machine::new(self.settings.machine.clone(), &self.presence, orders.settings.as_ref());
        let wanted = self.desired.iter().flat_map(|desired| desired.wanted.values());
        // A unit that is on its way out has given up its room.
        let is_staying =
            |name| self.desired.as_ref().is_none_or(|desired| desired.leaves_alone(name));
        let staying = self.local.installed.iter().filter(|(name, _)| is_staying(name));
        let present = staying.map(|(_, unit)| &*unit.spec).chain(wanted.map(|unit| &*unit.spec));
        let mut desired = Desired::new(&machine, orders, present);
        desired.spare(self.local.found(), orders);
        let Local { setbacks, installed, .. } = &mut self.local;
        setbacks
            .retain(|name, _| desired.wanted.contains_key(name) || installed.contains_key(name));
        self.desired = Some(if self.leaving { desired.giving_up(LEAVING) } else { desired });
    }

    /// Takes steps until none is due. Says whether nothing is pending either.
    async fn reconcile(&mut self, systemd: &impl Manager, now: Instant) -> Result<bool, BusError> {
        let Self { files, store, local, desired, reports, fences, probes, objection, .. } = self;
        let Some(desired) = desired else { return Ok(true) };
        let mut driver = Driver { systemd, files, store, desired, local };
        let mut files_changed = false;
        loop {
            let trips = driver.local.fences.trips;
            fence::exchange(fences, desired, driver.local);
            if driver.local.fences.trips != trips {
                driver.observe_all().await?;
            }
            let agenda = diff(desired, driver.local, now);
            let due = agenda.values().filter_map(|next| match next {
                Next::Take(step) => Some(*step),
                _ => None,
            });
            let step = due.min();
            if step.is_none_or(|step| step > Step::Install) {
                if std::mem::take(&mut files_changed) {
                    driver.refresh_systemd().await?;
                    continue;
                }
                probes.exchange(driver.local);
                // Also before starts, so that no unit runs without a status for `destroy` to follow.
                let latest = Some(Reports {
                    trouble: *objection,
                    ..report(desired, driver.local, &agenda, now)
                });
                reports.send_if_modified(|last| std::mem::replace(last, latest) != *last);
            }
            let Some(step) = step else { return Ok(agenda.is_empty()) };
            let names = agenda.into_iter().filter(|(_, next)| *next == Next::Take(step));
            driver.take(step, names.map(|(name, _)| name).collect()).await?;
            files_changed |= matches!(step, Step::Remove | Step::Install);
        }
    }
}

/// Moving to a new folder would lose track of the units in the old one, so it waits for none.
fn open_files(settings: &Settings, store: &Store) -> Result<Files, DiskError> {
    let open = |units| Files::open(units, &settings.links_directory, fence::guard_unit(settings));
    let earlier = store.units_directory()?;
    if let Some(earlier) = earlier.as_ref().filter(|dir| **dir != settings.units_directory) {
        let files = open(earlier)?;
        if !files.installed()?.is_empty() {
            tracing::warn!(
                "units stay in {} until fleet is stopped and started",
                earlier.display()
            );
            return Ok(files);
        }
    }
    store.set_units_directory(&settings.units_directory)?;
    open(&settings.units_directory)
}
