//! The boundary at which fleet names become systemd's names.
//!
//! Every call about a unit passes through here. The way back, from a name in a signal or a job to
//! one of the agent's units, is `InstalledUnits::fleet_name`.

use std::collections::BTreeSet;
use std::path::PathBuf;

use fleet_model::{ProcessExit, SystemdName, UnitName};

use crate::manager::{BusError, Enqueued, JobKind, Manager, ObservedState};

/// A [`Manager`] that takes fleet names. That trait documents the calls.
pub(crate) struct SystemdClient<'a, M>(pub &'a M);

impl<M: Manager> SystemdClient<'_, M> {
    pub async fn look_up(&self, names: &[UnitName]) -> Result<Vec<ObservedState>, BusError> {
        let names: Vec<_> = names.iter().map(UnitName::in_systemd).collect();
        self.0.look_up(&names).await
    }

    pub async fn has_any_in_memory(&self, names: &BTreeSet<SystemdName>) -> Result<bool, BusError> {
        let names: Vec<_> = names.iter().cloned().collect();
        self.0.has_any_in_memory(&names).await
    }

    pub async fn reload(&self) -> Result<(), BusError> {
        self.0.reload().await
    }

    pub async fn enqueue(&self, name: &UnitName, kind: JobKind) -> Result<Enqueued, BusError> {
        self.0.enqueue(&name.in_systemd(), kind).await
    }

    pub async fn reset_failed(&self, name: &UnitName) -> Result<(), BusError> {
        self.0.reset_failed(&name.in_systemd()).await
    }

    pub async fn pin(&self, name: &UnitName) -> Result<(), BusError> {
        self.0.pin(&name.in_systemd()).await
    }

    pub async fn unpin(&self, name: &UnitName) -> Result<(), BusError> {
        self.0.unpin(&name.in_systemd()).await
    }

    pub async fn fragment_path(&self, name: &UnitName) -> Result<Option<PathBuf>, BusError> {
        self.0.fragment_path(&name.in_systemd()).await
    }

    pub async fn active_since(&self, name: &UnitName) -> Result<u64, BusError> {
        self.0.active_since(&name.in_systemd()).await
    }

    pub async fn start_began_at(&self, name: &UnitName) -> Result<u64, BusError> {
        self.0.start_began_at(&name.in_systemd()).await
    }

    pub async fn restart_count(&self, name: &UnitName) -> Result<u32, BusError> {
        self.0.restart_count(&name.in_systemd()).await
    }

    pub async fn failure_cause(
        &self,
        name: &UnitName,
        observed: &ObservedState,
    ) -> Result<Option<String>, BusError> {
        self.0.failure_cause(&name.in_systemd(), observed).await
    }

    pub async fn main_exit(&self, name: &UnitName) -> Result<Option<ProcessExit>, BusError> {
        self.0.main_exit(&name.in_systemd()).await
    }

    pub async fn was_skipped(&self, name: &UnitName) -> Result<bool, BusError> {
        self.0.was_skipped(&name.in_systemd()).await
    }
}
