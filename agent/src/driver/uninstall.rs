//! Letting go of a unit: removing its files and all that the agent keeps about it.

use fleet_model::{UnitName, UnitSpec};

use super::context::Driver;
use super::reload::linked_units;
use crate::placement::PlacementFacts;
use crate::state::{Predecessor, can_take_over_links};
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

    /// Whether the unit's next version can take over its file and its links.
    pub(super) fn is_replaced_in_place(&self, name: &UnitName) -> bool {
        let versions = self.host.installed.get(name).zip(self.desired.wanted.get(name));
        versions.is_some_and(|(old, new)| can_take_over_links(&old.spec, &new.spec))
    }

    /// Removes a unit that is down, but leaves its file, its links and its checkpoint for now.
    pub(super) fn retire(&mut self, name: &UnitName) -> Result<(), DiskError> {
        let Some(unit) = self.host.installed.get(name) else { return Ok(()) };
        if unit.spec.has_inputs() {
            self.inputs.uninstall(name)?;
        }
        let predecessor = Predecessor {
            spec: unit.spec.clone(),
            observed: unit.observed.clone(),
            preloaded: unit.preloaded,
        };
        self.host.predecessors.insert(name.clone(), predecessor);
        self.host.installed.remove(name);
        Ok(())
    }

    /// Removes what all predecessors have left.
    pub(super) fn clear_away_predecessors(&mut self) {
        for predecessor in std::mem::take(&mut self.host.predecessors).into_values() {
            log_failure(self.clear_away(&predecessor.spec));
        }
    }

    /// Removes what predecessors have left, unless a wanted version can take it over.
    pub(super) fn clear_away_unfit_predecessors(&mut self) {
        for (name, predecessor) in std::mem::take(&mut self.host.predecessors) {
            let wanted = self.desired.wanted.get(&name);
            if wanted.is_some_and(|wanted| can_take_over_links(&predecessor.spec, &wanted.spec)) {
                self.host.predecessors.insert(name, predecessor);
            } else {
                log_failure(self.clear_away(&predecessor.spec));
            }
        }
    }

    fn clear_away(&mut self, spec: &UnitSpec) -> Result<(), DiskError> {
        self.host.outdated.extend(linked_units(spec));
        self.host.outdated.insert(spec.name.in_systemd());
        self.files.remove(spec)?;
        self.files.announce_changes()?;
        self.store.remove_checkpoint(&spec.name)
    }
}
