//! Giving systemd a unit's next version before the old one stops, so that the reload does not fall in
//! the time that the unit is down.

use fleet_model::{DesiredState, Nonce, UnitName, UnitSpec};

use super::context::Driver;
use crate::manager::{BusError, Manager, unless_refused};
use crate::state::{InstalledUnit, PreparationState, UnitCheckpoint, can_preload};
use crate::storage::disk::{DiskError, log_failure};

impl<M: Manager> Driver<'_, M> {
    /// Preloads those of the units that need a reload and can have it now. They are stopped next.
    pub(super) async fn preload(&mut self, names: &[UnitName]) -> Result<(), BusError> {
        let mut overwritten = Vec::new();
        for unit in names.iter().filter_map(|name| self.host.installed.get(name)) {
            let Some(next) = self.version_to_preload(unit) else { continue };
            let outcome = self.overwrite(unit, next);
            if outcome.is_ok() {
                overwritten.push((next.name.clone(), next.version()));
            }
            log_failure(outcome);
        }
        if overwritten.is_empty() {
            return Ok(());
        }
        tracing::info!("reloading systemd");
        // Without the reload, the units are replaced in the usual way.
        if unless_refused(self.systemd.reload().await)?.is_none() {
            return Ok(());
        }
        for (name, version) in overwritten {
            if let Some(unit) = self.host.installed.get_mut(&name) {
                unit.preloaded = Some(version);
            }
        }
        Ok(())
    }

    fn version_to_preload(&self, unit: &InstalledUnit) -> Option<&UnitSpec> {
        let name = &unit.spec.name;
        let wanted = self.desired.wanted.get(name)?;
        let is_being_replaced = wanted.intent.state == DesiredState::Launched
            && unit.observed.is_active()
            && unit.stop_attempts == 0
            && !unit.has_version_of(&wanted.spec)
            && self.host.preparations.get(name) == Some(&PreparationState::Ready);
        let is_worth_it = is_being_replaced && self.needs_reload_to_replace(name);
        let has_room = || self.files.has_room_to_reload() && !self.files.is_full();
        (is_worth_it && can_preload(&unit.spec, &wanted.spec) && has_room()).then_some(&wanted.spec)
    }

    /// If the daemon ends before the stop, the next one finds the new text over the old process. So
    /// the stored checkpoint first says that the process belongs to no run, which has it stopped.
    fn overwrite(&self, unit: &InstalledUnit, next: &UnitSpec) -> Result<(), DiskError> {
        let of_no_run = UnitCheckpoint { run: Some(Nonce::NONE), ..unit.checkpoint.clone() };
        self.store.save_checkpoint(&unit.spec, &of_no_run)?;
        self.store.set_reload_due()?;
        self.files.overwrite(next)
    }
}
