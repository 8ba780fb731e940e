//! Letting go of a unit: removing its files and all that the agent keeps about it.

use fleet_model::UnitName;

use super::context::Driver;
use super::reload::linked_units;
use crate::placement::PlacementFacts;
use crate::storage::disk::{DiskError, log_failure};

impl<M> Driver<'_, M> {
    /// Removes the unit without stopping it. The caller knows that it is down, or is the host's.
    pub(super) fn uninstall(&mut self, name: &UnitName) -> Result<(), DiskError> {
        let Some(unit) = self.host.installed.get(name) else { return Ok(()) };
        let spec = &unit.spec;
        self.host.outdated.extend(linked_units(spec));
        self.host.outdated.insert(name.in_systemd());
        self.files.remove(spec)?;
        // A unit whose file was removed by hand may have had inputs, whatever is known of it now.
        if spec.has_inputs() || unit.has_lost_its_text() {
            self.inputs.uninstall(name)?;
        }

        // The cluster keeps a regular timer's last trigger, and a stamp left here would grow stale.
        let is_leaving_machine = !self.desired.is_assigned(name);
        if spec.is_persistent_timer() && !spec.is_global() && is_leaving_machine {
            log_failure(self.timer_stamps.remove(name));
        }
        self.host.installed.remove(name);
        self.store.remove_checkpoint(name)
    }
}
