//! What the agent knows of this machine.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use fleet_model::{
    Nonce, OfferState, Phase, RunReport, SystemdName, Unit, UnitName, UnitSpec, Version,
};

use super::discovery::{DiscoveryState, Withdrawal};
use super::fences::FenceState;
use super::installed_units::InstalledUnits;
use super::unit::InstalledUnit;
use crate::names;
use crate::state::Predecessor;

/// The actual state of the machine, which the diff compares with the desired one.
#[derive(Debug, Default)]
pub(crate) struct HostState {
    pub installed: InstalledUnits,
    /// These last only from a batch of removals until the files are in place again.
    pub predecessors: BTreeMap<UnitName, Predecessor>,
    /// How far the wanted version of a unit has been prepared. Most units have no entry.
    pub preparations: BTreeMap<UnitName, PreparationState>,
    /// The last step of each unit, if it failed.
    pub step_failures: BTreeMap<UnitName, StepFailure>,
    /// The units whose definition has changed on disk, and which systemd may have in memory.
    pub outdated: BTreeSet<SystemdName>,
    pub fences: FenceState,
    pub discovery: DiscoveryState,
    /// The latest run of each job. It outlasts the unit, and a reboot.
    pub runs: BTreeMap<UnitName, RunReport>,
    /// The templates that are installed for sockets with `Accept=yes`.
    pub templates: BTreeMap<UnitName, Arc<UnitSpec>>,
    /// The files from before this boot, until systemd has been asked whether it runs any of them.
    pub unlinked: Vec<Arc<UnitSpec>>,
    pub is_disk_full: bool,
}

/// How far a preparation has come. One that has failed is a [`StepFailure`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum PreparationState {
    /// It holds a few words on what is being done, or none.
    Running(String),
    Ready,
}

/// A step that failed. It is not tried again until there is reason to think that it could succeed.
#[derive(Debug)]
pub(crate) struct StepFailure {
    /// The request that the step served. A unit that was being removed has none.
    pub request: Option<Nonce>,
    /// The phase to report.
    pub phase: Phase,
    pub detail: String,
    /// Whether something has changed since, so that the step is worth another try.
    pub may_retry: bool,
    /// Whether only a new request is reason enough, because each try costs a whole download.
    pub is_final: bool,
}

impl HostState {
    /// The unit's step failure, if it concerns this request. A new request starts afresh.
    pub fn step_failure(&self, name: &UnitName, request: Option<Nonce>) -> Option<&StepFailure> {
        self.step_failures.get(name).filter(|failure| failure.request == request)
    }

    /// Lets every failed step be tried once more, unless its failure is final.
    pub fn allow_retries(&mut self) {
        for failure in self.step_failures.values_mut() {
            failure.may_retry = !failure.is_final;
        }
    }

    /// Whether the unit is installed and may have processes.
    pub fn is_up(&self, name: &UnitName) -> bool {
        self.installed.get(name).is_some_and(InstalledUnit::is_up)
    }

    /// Whether the unit is fenced, and another machine holds its lock. It must then go at once.
    pub fn is_locked_out(&self, unit: &InstalledUnit) -> bool {
        unit.spec.is_fenced() && self.fences.denied.contains_key(&unit.spec.name)
    }

    /// The units that an earlier fleet left here, and that no assignment has claimed yet.
    pub fn unclaimed(&self) -> BTreeSet<UnitName> {
        let unclaimed = self.installed.values().filter(|unit| unit.checkpoint.run.is_none());
        unclaimed.map(|unit| unit.spec.name.clone()).collect()
    }

    /// The installed sockets, timers and paths that are active, and that start the unit.
    pub fn active_triggers_of(&self, name: &UnitName) -> Vec<UnitName> {
        self.installed
            .values()
            .filter(|unit| unit.observed.is_active())
            .filter(|unit| names::refers_to(&unit.spec.triggers(), name))
            .map(|unit| unit.spec.name.clone())
            .collect()
    }

    /// The installed sockets that are active, and that start the unit.
    pub fn listening_sockets_of(&self, name: &UnitName) -> Vec<UnitName> {
        let active = self.installed.values().filter(|unit| unit.observed.is_active());
        let sockets = active.map(|unit| &unit.spec).filter(|spec| names::is_socket(&spec.name));
        sockets
            .filter(|spec| names::refers_to(&spec.triggers(), name))
            .map(|spec| spec.name.clone())
            .collect()
    }

    /// Whether the unit could answer a request. An idle service can, for as long as its socket listens.
    pub fn ability_to_serve(&self, unit: &InstalledUnit, now: Instant) -> OfferState {
        let is_idle = !unit.observed.is_active() && unit.observed.failure_cause.is_none();
        if is_idle && !self.listening_sockets_of(&unit.spec.name).is_empty() {
            return OfferState::Ready;
        }
        unit.ability_to_serve(now)
    }

    /// For each unit that installed sockets, timers or paths start, those triggers.
    pub fn triggers_by_target(&self) -> BTreeMap<SystemdName, Vec<&UnitSpec>> {
        let mut triggers = BTreeMap::<_, Vec<&UnitSpec>>::new();
        for unit in self.installed.values() {
            for target in unit.spec.triggers() {
                triggers.entry(target.in_systemd()).or_default().push(&unit.spec);
            }
        }
        triggers
    }

    /// Gives their text back to units whose file was removed while no daemon ran. One that has
    /// served the request that still stands was started from that text, and needs no restart.
    pub fn recover_lost_texts(&mut self, wanted: &BTreeMap<UnitName, Unit>) {
        for unit in self.installed.values_mut().filter(|unit| unit.has_lost_its_text()) {
            if let Some(wanted) = wanted.get(&unit.spec.name)
                && wanted.intent.request == unit.checkpoint.request
                && wanted.spec.file.manifest() == unit.spec.file.manifest()
            {
                unit.spec = wanted.spec.clone();
            }
        }
    }

    /// The version of each installed unit.
    pub fn versions(&self) -> impl Iterator<Item = (&UnitName, Version)> {
        self.installed.iter().map(|(name, unit)| (name, unit.spec.version()))
    }

    /// When the passing of time alone next changes a decision.
    pub fn next_deadline(&self, after: Instant) -> Option<Instant> {
        let deadlines = self.installed.values().flat_map(InstalledUnit::deadlines);
        let withdrawals = self.discovery.withdrawals.values().map(Withdrawal::deadline);
        deadlines.chain(withdrawals).filter(|deadline| *deadline > after).min()
    }
}
