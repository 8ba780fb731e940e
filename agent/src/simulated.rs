//! A systemd that runs nothing, for tests of the loop and for benchmarks of thousands of machines.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use fleet_model::{ProcessExit, SystemdName, SystemdState};
use tokio::sync::mpsc;

use crate::manager::{BusError, Enqueued, Job, JobKind, Manager, ObservedState, Signal, Signals};

/// Every job succeeds at once. Clones share the units, which so outlive an agent.
#[derive(Clone)]
pub struct SimulatedSystemd {
    links: PathBuf,
    on_change: Arc<OnChange>,
    state: Arc<Mutex<State>>,
}

type OnChange = dyn Fn(JobKind, &SystemdName) + Send + Sync;

#[derive(Default)]
struct State {
    last_job_id: u32,
    /// The active units, each with the ID of the job that started it. That stands for the time.
    active: HashMap<SystemdName, u32>,
    /// The signals of the latest connection.
    signals: Option<mpsc::UnboundedSender<Signal>>,
}

impl SimulatedSystemd {
    /// It looks for units in `links`, and calls `on_change` for each job that starts or stops one.
    pub fn new(
        links: PathBuf,
        on_change: impl Fn(JobKind, &SystemdName) + Send + Sync + 'static,
    ) -> Self {
        Self { links, on_change: Arc::new(on_change), state: Arc::default() }
    }

    /// Opens a connection, and ends any earlier one.
    pub fn connect(&self) -> (Self, Signals) {
        let (sender, signals) = mpsc::unbounded_channel();
        self.state().signals = Some(sender);
        (self.clone(), signals)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn link(&self, name: &SystemdName) -> Option<PathBuf> {
        Some(self.links.join(name.as_str())).filter(|link| link.is_symlink())
    }

    fn state_of(&self, name: &SystemdName) -> SystemdState {
        if self.state().active.contains_key(name) {
            return SystemdState {
                load: "loaded".into(),
                active: "active".into(),
                sub: "running".into(),
            };
        }
        let load = if self.link(name).is_some() { "loaded" } else { "not-found" };
        SystemdState { load: load.into(), active: "inactive".into(), sub: "dead".into() }
    }

    fn run_job(&self, name: &SystemdName, kind: JobKind) -> Job {
        let mut state = self.state();
        state.last_job_id += 1;
        let id = state.last_job_id;
        let has_changed = match kind {
            JobKind::Start => state.active.insert(name.clone(), id).is_none(),
            JobKind::Reload => true,
            JobKind::Stop | JobKind::Other => state.active.remove(name).is_some(),
        };
        if has_changed {
            (self.on_change)(kind, name);
        }
        Job { id, kind }
    }

    fn send(&self, signal: Signal) -> Result<(), BusError> {
        let sent = self.state().signals.as_ref().and_then(|signals| signals.send(signal).ok());
        sent.ok_or_else(|| BusError::Lost("nobody is connected".into()))
    }
}

impl Manager for SimulatedSystemd {
    async fn look_up(&self, names: &[SystemdName]) -> Result<Vec<ObservedState>, BusError> {
        let observe = |name| ObservedState { state: self.state_of(name), ..Default::default() };
        Ok(names.iter().map(observe).collect())
    }

    async fn has_any_in_memory(&self, names: &[SystemdName]) -> Result<bool, BusError> {
        Ok(names.iter().any(|name| self.state().active.contains_key(name)))
    }

    async fn reload(&self) -> Result<(), BusError> {
        Ok(())
    }

    async fn enqueue(&self, name: &SystemdName, kind: JobKind) -> Result<Enqueued, BusError> {
        let job = self.run_job(name, kind);
        let SystemdState { active, sub, .. } = self.state_of(name);
        let active_since = Some(job.id.into());
        self.send(Signal::StateChanged { unit: name.clone(), active, sub, active_since })?;
        self.send(Signal::JobEnded { unit: name.clone(), id: job.id, result: "done".into() })?;
        Ok(Enqueued { job, others: Vec::new() })
    }

    async fn reset_failed(&self, _: &SystemdName) -> Result<(), BusError> {
        Ok(())
    }

    async fn pin(&self, _: &SystemdName) -> Result<(), BusError> {
        Ok(())
    }

    async fn unpin(&self, _: &SystemdName) -> Result<(), BusError> {
        Ok(())
    }

    async fn fragment_path(&self, name: &SystemdName) -> Result<Option<PathBuf>, BusError> {
        Ok(self.link(name))
    }

    async fn active_since(&self, name: &SystemdName) -> Result<u64, BusError> {
        Ok(self.state().active.get(name).map_or(0, |&job_id| job_id.into()))
    }

    async fn start_began_at(&self, name: &SystemdName) -> Result<u64, BusError> {
        self.active_since(name).await
    }

    async fn restart_count(&self, _: &SystemdName) -> Result<u32, BusError> {
        Ok(0)
    }

    async fn failure_cause(
        &self,
        _: &SystemdName,
        _: &ObservedState,
    ) -> Result<Option<String>, BusError> {
        Ok(None)
    }

    async fn main_exit(&self, _: &SystemdName) -> Result<Option<ProcessExit>, BusError> {
        Ok(None)
    }

    async fn was_skipped(&self, _: &SystemdName) -> Result<bool, BusError> {
        Ok(false)
    }

    async fn will_restart_us(&self) -> Result<bool, BusError> {
        Ok(false)
    }

    async fn ordered_after_us(&self) -> Result<BTreeSet<SystemdName>, BusError> {
        Ok(BTreeSet::new())
    }
}
