//! Keeping systemd's definitions in line with the files, with as few reloads as possible.
//!
//! systemd finds a new file by itself. It needs a reload only when it holds an outdated definition
//! in memory, and a reload takes seconds on a full host.

use fleet_model::{SystemdName, UnitName, UnitSpec};

use super::context::Driver;
use crate::manager::{BusError, Manager};
use crate::storage::disk::log_failure;

impl<M: Manager> Driver<'_, M> {
    /// Ends a batch of file changes: reloads if that is needed, and looks at the new units.
    pub async fn refresh_systemd(&mut self) -> Result<(), BusError> {
        self.clear_away_predecessors();
        match self.reload_if_outdated().await {
            // This holds up only the starts that need the reload, each of which tries again.
            Err(BusError::Refused(why)) => tracing::warn!("{why}"),
            outcome => outcome?,
        }
        let new_units = self.host.installed.values().filter(|unit| unit.observed.is_unknown());
        let names: Vec<_> = new_units.map(|unit| unit.spec.name.clone()).collect();
        self.observe(&names).await
    }

    pub(super) async fn reload_if_outdated(&mut self) -> Result<(), BusError> {
        if self.systemd.has_any_in_memory(&self.host.outdated).await? {
            tracing::info!("reloading systemd");
            self.systemd.reload().await?;
        }
        self.host.outdated.clear();
        log_failure(self.store.clear_reload_due());
        Ok(())
    }

    /// Whether systemd may hold a definition under this name that has since changed on disk.
    pub(super) fn is_outdated(&self, name: &UnitName) -> bool {
        self.host.outdated.contains(&name.in_systemd())
    }
}

/// The other units whose definition the unit's `[Install]` links alter.
pub(super) fn linked_units(spec: &UnitSpec) -> impl Iterator<Item = SystemdName> {
    let dependents = spec.install.dependents.iter().map(|(dependent, _)| dependent);
    dependents.chain(&spec.install.aliases).map(UnitName::in_systemd)
}
