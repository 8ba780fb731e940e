//! Telling the cluster's units from the host's own, on a host that people and tools have touched.
//!
//! Two mistakes are possible. To stop or replace a unit of the host's harms it. To let go of a
//! process that the agent has started leaves it running beside its replacement.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use fleet_model::{Nonce, UnitName};

use super::context::Driver;
use super::error::StepError;
use crate::fence::unit_text::GUARD_UNIT;
use crate::manager::{BusError, Manager, ObservedState, unless_refused};
use crate::state::{InstalledUnit, UnitCheckpoint};
use crate::storage::disk::log_failure;

impl<M: Manager> Driver<'_, M> {
    /// Fails if what systemd knows under the name is anything but the agent's file.
    pub(super) async fn check_name_is_free(
        &self,
        name: &UnitName,
        observed: &ObservedState,
    ) -> Result<(), StepError> {
        if name.in_systemd().as_str() == GUARD_UNIT {
            return Err(StepError::name_taken(name, "fleetd keeps the name for its fence"));
        }
        if let Some(path) = self.foreign_file(name, observed).await? {
            return Err(StepError::name_taken(name, path.display()));
        }
        let is_unknown_and_up = !observed.is_down() && !self.host.installed.contains_key(name);
        if is_unknown_and_up && self.systemd.fragment_path(name).await?.is_none() {
            return Err(StepError::name_taken(name, "it is running"));
        }
        Ok(())
    }

    /// The host's own file that defines the unit, if there is one.
    async fn foreign_file(
        &self,
        name: &UnitName,
        observed: &ObservedState,
    ) -> Result<Option<PathBuf>, BusError> {
        if let Some(path) = self.files.foreign_link(name) {
            return Ok(Some(path));
        }
        // The name of a stub has been checked a moment ago, when it was installed.
        if (!observed.is_found() || observed.is_stub()) && observed.is_down() {
            return Ok(None);
        }
        let fragment = self.systemd.fragment_path(name).await?;
        Ok(fragment.filter(|path| !self.files.owns(name, path)))
    }

    /// The check before a start. It lets go of a unit whose name the host has taken over since the
    /// unit was installed, and then fails.
    pub(super) async fn confirm_file_is_ours(&mut self, name: &UnitName) -> Result<(), StepError> {
        let Some(unit) = self.host.installed.get(name) else { return Ok(()) };
        let outcome = self.check_name_is_free(name, &unit.observed).await;
        if matches!(outcome, Err(StepError::NameTaken { .. })) {
            self.uninstall(name)?;
        }
        outcome
    }

    /// The check before a stop. It lets go of the unit, and fails, only if the host has also
    /// started it from its own file. Masking or overriding a unit that runs does not make the
    /// process the host's.
    pub(super) async fn confirm_process_is_ours(
        &mut self,
        name: &UnitName,
    ) -> Result<(), StepError> {
        let Some(unit) = self.host.installed.get(name) else { return Ok(()) };
        let Some(file) = self.foreign_file(name, &unit.observed).await? else { return Ok(()) };
        // A fenced unit's lock is let go with it, so nothing may be left under its name.
        if unit.spec.is_fenced() || !unit.observed.is_loaded() || is_copy_of_fleet_unit(&file) {
            return Ok(());
        }

        let restart_count = unless_refused(self.systemd.restart_count(name).await)?;
        let start_began_at = self.systemd.start_began_at(name).await?;
        // After an automatic restart, the process still stems from the agent's start.
        let was_restarted_by_systemd = restart_count.is_some_and(|count| count > 0);
        let is_older_than_file = changed_at(&file).is_none_or(|time| start_began_at < time);
        if was_restarted_by_systemd || is_older_than_file {
            return Ok(());
        }
        self.uninstall(name)?;
        Err(StepError::name_taken(name, file.display()))
    }

    /// Puts back the files of every unit for which someone has removed or changed them.
    pub fn repair_all(&mut self) {
        for name in self.host.installed.names() {
            self.repair(&name);
        }
    }

    /// Puts back the unit's files if someone has removed or changed them.
    pub(super) fn repair(&mut self, name: &UnitName) {
        let Some(unit) = self.host.installed.get_mut(name) else { return };
        // Its inputs take a preparation to put back, which the diff calls for.
        unit.lacks_inputs = unit.is_recheck_due || !self.inputs.is_intact(&unit.spec);
        // To remove its link is the way to be rid of a unit that was found and never claimed.
        let is_unclaimed = unit.checkpoint.run.is_none();
        if is_unclaimed || unit.has_lost_its_text() || self.files.is_intact(&unit.spec) {
            return;
        }
        // The stop that was to follow a preload may be slow, or may not have come.
        if unit.preloaded.take().is_none() {
            tracing::warn!(unit = %name, "the files of {name} were changed here; putting them back");
        }
        log_failure(self.store.save_checkpoint(&unit.spec, &unit.checkpoint));
        let installed = self.files.install(&unit.spec, None);
        log_failure(installed.and_then(|()| self.files.announce_changes()));
        self.host.outdated.insert(name.in_systemd());
    }

    /// Takes charge of units that systemd runs from the agent's files, though no daemon of this
    /// boot has started them. That follows `systemctl enable`, if `units_directory` outlasts a
    /// reboot.
    pub async fn adopt_unlinked(&mut self) -> Result<(), BusError> {
        // The list is cleared only at the end, so that a lost connection loses none of it.
        let candidates = self.host.unlinked.clone();
        let names: Vec<_> = candidates.iter().map(|spec| spec.name.clone()).collect();
        let states = self.systemd.look_up(&names).await?;
        for (spec, observed) in candidates.into_iter().zip(states) {
            if observed.is_down() {
                continue;
            }
            let fragment = unless_refused(self.systemd.fragment_path(&spec.name).await)?.flatten();
            if fragment.is_some_and(|path| self.files.owns(&spec.name, &path)) {
                // It belongs to no run, so it is stopped, and started afresh if it is wanted here.
                let checkpoint =
                    UnitCheckpoint { run: Some(Nonce::NONE), ..UnitCheckpoint::default() };
                self.host.installed.insert(InstalledUnit::new(spec, checkpoint, observed));
            }
        }
        self.host.unlinked.clear();
        Ok(())
    }
}

/// `systemctl edit --full` copies the agent's file to `/etc`, with the section that only fleet
/// units have.
fn is_copy_of_fleet_unit(file: &Path) -> bool {
    let Ok(text) = std::fs::read_to_string(file) else { return false };
    text.lines().any(|line| line.trim() == "[X-Fleet]")
}

/// When the file was put there or last changed, in microseconds since 1970.
fn changed_at(file: &Path) -> Option<u64> {
    let metadata = file.symlink_metadata().ok()?;
    let microseconds = metadata.ctime() * 1_000_000 + metadata.ctime_nsec() / 1_000;
    microseconds.try_into().ok()
}
