//! Carries out the diff's steps. It queues jobs and never waits for one.

use std::cmp::Reverse;
use std::time::Instant;

use fleet_model::{DesiredState, Intent, Nonce, Phase, RefusalKind, Unit, UnitName, UnitSpec};

use crate::desired::Desired;
use crate::diff::Step;
use crate::disk::{DiskError, log_failure};
use crate::files::Files;
use crate::local::{Installed, Local, Memory, Setback, Start};
use crate::manager::{BusError, Job, JobKind, Manager, Seen, unless_refused};
use crate::store::Store;
use crate::timers::Stamps;
use crate::watchdog::Watchdog;

/// After this many stops in a row, fighting whatever starts the unit only harms it.
const MOST_STOPS: u8 = 3;

pub(crate) struct Driver<'a, M> {
    pub systemd: &'a M,
    pub files: &'a Files,
    pub store: &'a Store,
    pub stamps: &'a Stamps,
    pub watchdog: &'a Watchdog,
    pub desired: &'a Desired,
    pub local: &'a mut Local,
}

/// Why one unit's step failed.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error(transparent)]
    Bus(#[from] BusError),
    #[error(transparent)]
    Disk(#[from] DiskError),
    #[error("the host has its own unit {0} ({1}); choose another name")]
    NameTaken(UnitName, String),
    #[error("something on the machine starts it again each time that it is stopped")]
    KeepsStarting,
    #[error("systemd cannot stop it, as with a mount that is in use; see its journal")]
    WillNotStop,
    #[error("the machine undoes each step as soon as it is taken")]
    NoProgress,
    #[error("it has Accept=yes, so it needs the template {0}; submit that")]
    NoTemplate(UnitName),
    #[error("the old version is left running, as there is no room to write the new one")]
    NoRoomToReplace,
    #[error(
        "the old version is left running, as systemd refuses to reload with under 16 MiB free in /run"
    )]
    NoRoomToReload,
}

impl<M: Manager> Driver<'_, M> {
    /// One unit's failure becomes its setback and holds up no other.
    pub async fn take(&mut self, step: Step, mut names: Vec<UnitName>) -> Result<(), BusError> {
        let batch = Instant::now();
        let mut before = Vec::new();
        match step {
            Step::Stop | Step::Remove => self.observe(&names).await?,
            Step::Install => before = self.systemd.look_up(&names).await?,
            // A socket cannot start once its service has. Then dependents go first, so that a quick
            // oneshot which they pull in runs only once.
            Step::Start => names.sort_by_cached_key(|name| {
                let pulled_in =
                    self.desired.wanted.get(name).map(|unit| unit.spec.pulls_in().len());
                (name.unit_type() != "socket", Reverse(pulled_in))
            }),
            Step::Acknowledge => {}
        }
        let changes_files = matches!(step, Step::Remove | Step::Install);
        if changes_files {
            log_failure(self.store.set_reload_due(true));
        }
        let mut before = before.into_iter();
        let mut any_succeeded = false;
        for name in &names {
            tracing::debug!("{step:?} {name}");
            let outcome = match (step, self.desired.wanted.get(name)) {
                (Step::Stop, _) => self.stop(name, batch).await,
                (Step::Remove, _) => self.remove(name).await,
                (Step::Install, Some(unit)) => {
                    self.install(unit, before.next().unwrap_or_default()).await
                }
                (Step::Acknowledge, Some(unit)) => {
                    self.serve(name, &unit.intent);
                    Ok(())
                }
                (Step::Start, Some(unit)) => self.start(unit).await,
                (_, None) => Ok(()),
            };
            any_succeeded |= self.note(name, outcome)?;
            self.watchdog.feed();
        }
        if changes_files {
            log_failure(self.files.announce_changes());
        }
        // What was missing for a start may be here now.
        if step == Step::Install && any_succeeded {
            self.local.allow_retries();
        }
        Ok(())
    }

    /// Says whether the step succeeded.
    pub fn note(
        &mut self,
        name: &UnitName,
        outcome: Result<(), Failure>,
    ) -> Result<bool, BusError> {
        let earlier = self.local.setbacks.remove(name);
        let (phase, detail) = match outcome {
            Ok(()) => return Ok(true),
            Err(Failure::Bus(lost @ BusError::Lost(_))) => return Err(lost),
            Err(taken @ Failure::NameTaken(..)) => {
                (Phase::Refused(RefusalKind::NameTaken), taken.to_string())
            }
            // The fault is this machine's, so the engine is asked to find another.
            Err(Failure::Disk(error)) if self.could_go_elsewhere(name) => {
                (Phase::Refused(RefusalKind::NotAdmitted), error.to_string())
            }
            Err(failure) => (Phase::Failed, failure.to_string()),
        };
        if earlier.is_none_or(|earlier| earlier.detail != detail) {
            tracing::warn!(unit = %name, "{name}: {detail}");
        }
        let request = self.desired.request(name);
        self.local.setbacks.insert(name.clone(), Setback { request, phase, detail, retry: false });
        Ok(false)
    }

    fn could_go_elsewhere(&self, name: &UnitName) -> bool {
        let is_regular =
            self.desired.wanted.get(name).is_some_and(|unit| !unit.spec.placement.global);
        is_regular && !self.local.installed.contains_key(name)
    }

    /// Ends a batch of file changes, with a reload only if systemd holds something outdated.
    pub async fn refresh_systemd(&mut self) -> Result<(), BusError> {
        match self.reload_if_outdated().await {
            Err(BusError::Refused(why)) => tracing::warn!("{why}"),
            outcome => outcome?,
        }
        let unseen = self.local.installed.iter().filter(|(_, unit)| unit.seen == Seen::default());
        self.observe(&unseen.map(|(name, _)| name.clone()).collect::<Vec<_>>()).await
    }

    async fn reload_if_outdated(&mut self) -> Result<(), BusError> {
        let outdated = Vec::from_iter(self.local.outdated.iter().cloned());
        if self.systemd.remembers_any(&outdated).await? {
            tracing::info!("reloading systemd");
            self.systemd.reload().await?;
        }
        self.local.outdated.clear();
        log_failure(self.store.set_reload_due(false));
        Ok(())
    }

    async fn install(&mut self, unit: &Unit, seen: Seen) -> Result<(), Failure> {
        let spec = &unit.spec;
        self.claim(&spec.name, &seen).await?;
        let aliases = Vec::from_iter(spec.install.aliases.iter().cloned());
        for (alias, seen) in aliases.iter().zip(self.systemd.look_up(&aliases).await?) {
            if seen.is_found() && !self.local.outdated.contains(alias) {
                return Err(Failure::NameTaken(alias.clone(), "named in Alias=".into()));
            }
        }
        tracing::info!(unit = %spec.name, "loading {}", spec.name);
        // If it was started just as its old file went, that process belongs to no run of this one.
        let revived = !seen.is_down() && self.local.outdated.contains(&spec.name);
        let run = Some(if revived { Nonce::NONE } else { unit.intent.run });
        let memory = Memory { run, ..Memory::default() };
        self.store.remember(&spec.name, &memory)?;
        self.local
            .outdated
            .extend(linked_units(spec).chain(seen.is_found().then(|| spec.name.clone())));
        if seen.is_failed() {
            unless_refused(self.systemd.reset_failed(&spec.name).await)?;
        }
        if let Err(error) = self.files.install(spec) {
            log_failure(self.files.remove(spec).and_then(|()| self.store.forget(&spec.name)));
            return Err(error.into());
        }
        let installed = Installed::new(spec.clone(), memory, Seen::default());
        self.local.installed.insert(spec.name.clone(), installed);
        Ok(())
    }

    async fn remove(&mut self, name: &UnitName) -> Result<(), Failure> {
        let Some(unit) = self.local.installed.get(name).filter(|unit| unit.seen.is_down()) else {
            return Ok(());
        };
        tracing::info!(unit = %name, "unloading {name}");
        if unit.seen.is_failed() {
            self.confirm_file_is_ours(name).await?;
            unless_refused(self.systemd.reset_failed(name).await)?;
        }
        Ok(self.uninstall(name)?)
    }

    pub fn uninstall(&mut self, name: &UnitName) -> Result<(), DiskError> {
        let Some(Installed { spec, .. }) = self.local.installed.get(name) else { return Ok(()) };
        self.local.outdated.extend(linked_units(spec).chain([name.clone()]));
        self.files.remove(spec)?;
        // The cluster keeps a regular timer's last trigger, and a stamp left here would grow stale.
        let has_left =
            !self.desired.wanted.contains_key(name) && !self.desired.refused.contains_key(name);
        if spec.is_persistent_timer() && !spec.placement.global && has_left {
            log_failure(self.stamps.remove(name));
        }
        self.local.installed.remove(name);
        self.store.forget(name)
    }

    async fn stop(&mut self, name: &UnitName, batch: Instant) -> Result<(), Failure> {
        let Some(unit) = self.local.installed.get_mut(name) else { return Ok(()) };
        let wanted = self.desired.wanted.get(name);
        let (is_up, run) = (!unit.seen.is_down(), unit.memory.run);
        let file_goes = wanted.is_none_or(|wanted| wanted.spec.version() != unit.spec.version());
        let came_back = if file_goes { unit.stops } else { 0 };
        unit.stopped_at = Some(batch);
        if came_back >= MOST_STOPS {
            unit.stops = 0;
            return Err(match unit.runs.failed_stop {
                Some(_) => Failure::WillNotStop,
                None => Failure::KeepsStarting,
            });
        }
        // A stop job for a unit that is down would still stop the units that require it.
        if is_up {
            if let Some(wanted) = wanted.filter(|_| file_goes) {
                self.check_room_to_replace(&wanted.spec)?;
            }
            self.confirm_process_is_ours(name).await?;
            let triggers = if came_back > 0 { self.local.triggers_of(name) } else { Vec::new() };
            for trigger in triggers {
                let queued = self.systemd.queue(&trigger, JobKind::Stop).await?;
                self.stopped_with(&trigger, queued.job, name, run);
            }
            tracing::info!(unit = %name, "stopping {name}");
            self.queue_stop(name, run).await?;
            self.local
                .installed
                .entry(name.clone())
                .and_modify(|unit| unit.stops = came_back + u8::from(file_goes));
        } else {
            self.forget_runs(name).await?;
            self.observe(std::slice::from_ref(name)).await?;
        }
        let run = wanted.map(|unit| unit.intent.run).or(run);
        self.amend(name, |memory| {
            *memory = Memory { run, request: memory.request, ..Memory::default() }
        });
        Ok(())
    }

    /// A running unit must not be stopped for a new version that could not then be started.
    fn check_room_to_replace(&self, new: &UnitSpec) -> Result<(), Failure> {
        if self.files.is_full() {
            return Err(Failure::NoRoomToReplace);
        }
        // systemd keeps the old definition in memory for as long as another unit refers to it.
        let is_referred_to = || {
            self.local.installed.values().any(|Installed { spec, .. }| {
                match spec.name == new.name {
                    true => linked_units(spec).next().is_some(),
                    false => spec.pulls_in().contains(&new.name),
                }
            })
        };
        if !self.files.has_room_to_reload() && is_referred_to() {
            return Err(Failure::NoRoomToReload);
        }
        Ok(())
    }

    /// Queues the stop of a unit that has this run, and notes the units that it takes down.
    pub async fn queue_stop(
        &mut self,
        name: &UnitName,
        run: Option<Nonce>,
    ) -> Result<(), BusError> {
        let queued = self.systemd.queue(name, JobKind::Stop).await?;
        self.await_job(name, queued.job);
        for (other, job) in queued.others.iter().filter(|(_, job)| job.kind == JobKind::Stop) {
            self.stopped_with(other, *job, name, run);
        }
        Ok(())
    }

    fn stopped_with(&mut self, name: &UnitName, job: Job, cause: &UnitName, run: Option<Nonce>) {
        let Some(unit) = self.local.installed.get_mut(name) else { return };
        if unit.memory.start == Start::Made && !unit.seen.is_down() {
            unit.seen.job = Some(job);
            self.amend(name, |memory| memory.start = Start::StoppedWith(cause.clone(), run));
        }
    }

    async fn start(&mut self, unit: &Unit) -> Result<(), Failure> {
        let name = &unit.spec.name;
        // A socket, for one, fails to start if its service's file is missing.
        let mut needed = unit.spec.pulls_in();
        needed.insert(name.clone());
        needed.iter().for_each(|name| self.repair(name));
        if !self.local.outdated.is_disjoint(&needed) {
            self.reload_if_outdated().await?;
            self.observe(std::slice::from_ref(name)).await?;
        }
        let Some(Installed { seen, memory, .. }) = self.local.installed.get(name) else {
            return Ok(());
        };
        if memory.start == Start::Made
            && memory.request == unit.intent.request
            && memory.trips >= self.local.fences.trips
        {
            // An earlier start of this batch has pulled it in.
            return Ok(());
        }
        if let Some(why) = seen.trouble.clone().filter(|_| seen.state.load != "loaded") {
            self.confirm_file_is_ours(name).await?;
            return Err(BusError::Refused(why).into());
        }
        let has_run = seen.is_failed() || memory.start != Start::NotYet;
        self.confirm_file_is_ours(name).await?;
        if has_run {
            self.forget_runs(name).await?;
        }
        if name.unit_type() == "socket" {
            self.prepare_socket(&unit.spec).await?;
        }
        if let Some(last_trigger) = self.desired.history(name).last_trigger {
            self.stamps.advance(name, last_trigger)?;
        }
        tracing::info!(unit = %name, "starting {name}");
        let pinned = unit.spec.has_conditions();
        if pinned {
            self.systemd.pin(name, true).await?;
        }
        let queued = self.systemd.queue(name, JobKind::Start).await;
        if pinned && queued.is_err() {
            unless_refused(self.systemd.pin(name, false).await)?;
        }
        let queued = queued?;
        self.await_job(name, queued.job);
        self.serve(name, &unit.intent);
        for (other, job) in queued.others.into_iter().filter(|(_, job)| job.kind == JobKind::Start)
        {
            self.pulled_in(&other, job);
        }
        Ok(())
    }

    fn pulled_in(&mut self, name: &UnitName, job: Job) {
        let (Some(wanted), Some(unit)) =
            (self.desired.wanted.get(name), self.local.installed.get(name))
        else {
            return;
        };
        // One with conditions needs a start of its own, to learn whether they were met.
        if !self.is_only_loaded(name)
            && unit.memory.run == Some(wanted.intent.run)
            && !unit.spec.has_conditions()
        {
            self.await_job(name, job);
            self.serve(name, &wanted.intent);
        }
    }

    pub fn is_only_loaded(&self, name: &UnitName) -> bool {
        self.desired.wanted.get(name).is_some_and(|unit| unit.intent.state == DesiredState::Loaded)
    }

    fn await_job(&mut self, name: &UnitName, job: Job) {
        if let Some(unit) = self.local.installed.get_mut(name) {
            (unit.seen.job, unit.awaited) = (Some(job), Some(job));
        }
    }

    fn serve(&mut self, name: &UnitName, intent: &Intent) {
        let start =
            if intent.state == DesiredState::Launched { Start::Made } else { Start::NotYet };
        let pending = self.local.installed.get(name).is_some_and(|u| u.has_job(JobKind::Start));
        let (run, request, trips) = (Some(intent.run), intent.request, self.local.fences.trips);
        self.amend(name, |memory| {
            *memory = Memory { run, request, start, pending, trips: trips.max(memory.trips) }
        });
    }

    /// A memory that cannot be saved still holds until the daemon restarts.
    pub fn amend(&mut self, name: &UnitName, change: impl FnOnce(&mut Memory)) {
        if let Some(unit) = self.local.installed.get_mut(name) {
            change(&mut unit.memory);
            log_failure(self.store.remember(name, &unit.memory));
        }
    }
}

/// The other units whose definition the unit's `[Install]` links alter.
fn linked_units(spec: &UnitSpec) -> impl Iterator<Item = UnitName> {
    let dependents = spec.install.dependents.iter().map(|(dependent, _)| dependent);
    dependents.chain(&spec.install.aliases).cloned()
}
