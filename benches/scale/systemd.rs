//! A systemd that runs nothing. Every job succeeds at once, and each start is printed.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use fleet_agent::manager::{BusError, Job, JobKind, Manager, Queued, Seen, Signal, Signals};
use fleet_model::{MachineId, SystemdState, UnitName};
use tokio::sync::mpsc;

pub const STARTED: &str = "started";

pub struct Simulated {
    machine: MachineId,
    links: PathBuf,
    signals: mpsc::UnboundedSender<Signal>,
    jobs: Mutex<Jobs>,
}

#[derive(Default)]
struct Jobs {
    last: u32,
    /// Each with the job that started it, which stands for the time.
    active: HashMap<UnitName, u32>,
}

fn states(is_active: bool) -> [String; 2] {
    if is_active { ["active", "running"] } else { ["inactive", "dead"] }.map(String::from)
}

impl Simulated {
    pub fn connect(machine: MachineId, links: PathBuf) -> (Self, Signals) {
        let (signals, received) = mpsc::unbounded_channel();
        (Self { machine, links, signals, jobs: Mutex::default() }, received)
    }

    fn jobs(&self) -> MutexGuard<'_, Jobs> {
        self.jobs.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn link(&self, name: &UnitName) -> Option<PathBuf> {
        Some(self.links.join(name.as_str())).filter(|link| link.is_symlink())
    }
}

impl Manager for Simulated {
    async fn look_up(&self, names: &[UnitName]) -> Result<Vec<Seen>, BusError> {
        let seen = |name| {
            let is_active = self.jobs().active.contains_key(name);
            let load = if is_active || self.link(name).is_some() { "loaded" } else { "not-found" };
            let [active, sub] = states(is_active);
            Seen { state: SystemdState { load: load.into(), active, sub }, ..Seen::default() }
        };
        Ok(names.iter().map(seen).collect())
    }

    async fn remembers_any(&self, names: &[UnitName]) -> Result<bool, BusError> {
        Ok(names.iter().any(|name| self.jobs().active.contains_key(name)))
    }

    async fn reload(&self) -> Result<(), BusError> {
        Ok(())
    }

    async fn queue(&self, name: &UnitName, kind: JobKind) -> Result<Queued, BusError> {
        let mut jobs = self.jobs();
        jobs.last += 1;
        let (id, starts) = (jobs.last, kind == JobKind::Start);
        if !starts {
            jobs.active.remove(name);
        } else if jobs.active.insert(name.clone(), id).is_none() {
            println!("{STARTED} {name} {}", self.machine);
        }
        let [active, sub] = states(starts);
        for signal in [
            Signal::State { unit: name.clone(), active, sub, started: Some(id.into()) },
            Signal::JobEnded { unit: name.clone(), id, result: "done".into() },
        ] {
            self.signals.send(signal).map_err(|error| BusError::Lost(error.to_string()))?;
        }
        Ok(Queued { job: Job { id, kind }, others: Vec::new() })
    }

    async fn reset_failed(&self, _: &UnitName) -> Result<(), BusError> {
        Ok(())
    }

    async fn pin(&self, _: &UnitName, _: bool) -> Result<(), BusError> {
        Ok(())
    }

    async fn fragment(&self, name: &UnitName) -> Result<Option<PathBuf>, BusError> {
        Ok(self.link(name))
    }

    async fn started(&self, name: &UnitName) -> Result<u64, BusError> {
        Ok(self.jobs().active.get(name).map_or(0, |&job| job.into()))
    }

    async fn began(&self, name: &UnitName) -> Result<u64, BusError> {
        self.started(name).await
    }

    async fn restarts(&self, _: &UnitName) -> Result<u32, BusError> {
        Ok(0)
    }

    async fn ordered_after_us(&self) -> Result<BTreeSet<UnitName>, BusError> {
        Ok(BTreeSet::new())
    }

    async fn trouble(&self, _: &UnitName, _: &Seen) -> Result<Option<String>, BusError> {
        Ok(None)
    }

    async fn was_skipped(&self, _: &UnitName) -> Result<bool, BusError> {
        Ok(false)
    }

    async fn will_restart_us(&self) -> Result<bool, BusError> {
        Ok(false)
    }
}
