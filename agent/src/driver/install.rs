//! The install and remove steps, which change a unit's files while it is not running.

use std::time::Instant;

use fleet_model::{Container, Nonce, Unit, UnitName, UnitSpec};

use super::context::Driver;
use super::error::StepError;
use super::reload::linked_units;
use crate::manager::{BusError, Manager, ObservedState, unless_refused};
use crate::names;
use crate::prepare::Prepared;
use crate::state::{InstalledUnit, UnitCheckpoint};
use crate::storage::disk::{DiskError, log_failure};

impl<M: Manager> Driver<'_, M> {
    /// Installs the wanted version. `before` is what systemd has under its name beforehand.
    pub(super) async fn install(
        &mut self,
        wanted: &Unit,
        before: &ObservedState,
    ) -> Result<(), StepError> {
        let spec = &wanted.spec;
        let name = &spec.name;
        self.check_name_is_free(name, before).await?;
        let is_in_place = self.host.predecessors.contains_key(name);
        if !is_in_place {
            self.check_aliases_are_free(spec).await?;
        }
        self.check_podman_name_is_free(spec)?;
        tracing::info!(unit = %name, "loading {name}");

        // If the unit was started just as its old file went, that process belongs to no run of this
        // version, and the diff will stop it.
        let has_old_process = !before.is_down() && self.is_outdated(name);
        let run = if has_old_process { Nonce::NONE } else { wanted.intent.run };
        let checkpoint = UnitCheckpoint { run: Some(run), ..UnitCheckpoint::default() };
        // The checkpoint comes before the files, because it marks them as the cluster's.
        self.store.save_checkpoint(spec, &checkpoint)?;
        if before.is_failed() {
            unless_refused(self.systemd.reset_failed(name).await)?;
        }

        if !is_in_place {
            self.host.outdated.extend(linked_units(spec));
        }
        let preloaded = self.host.predecessors.remove(name).and_then(|old| old.preloaded);
        if (before.is_found() || is_in_place) && preloaded != Some(spec.version()) {
            self.host.outdated.insert(name.in_systemd());
        }

        if let Err(error) = self.place_files(spec) {
            self.host.outdated.extend(linked_units(spec).chain([name.in_systemd()]));
            let removed = self.files.remove(spec).and_then(|()| self.inputs.uninstall(name));
            log_failure(removed.and_then(|()| self.store.remove_checkpoint(name)));
            return Err(error.into());
        }
        let is_stub = before.is_down() && names::is_service(name);
        let observed = if is_stub { ObservedState::stub() } else { ObservedState::default() };
        let mut unit = InstalledUnit::new(spec.clone(), checkpoint, observed);
        unit.prepared_at = Some(Instant::now());
        self.host.installed.insert(unit);
        Ok(())
    }

    /// Something such as a socket may have started the old version again just before its file was
    /// overwritten. Such a process belongs to no run of the new version, and the diff will stop it.
    pub(super) async fn disown_early_processes(
        &mut self,
        replaced: &[UnitName],
    ) -> Result<(), BusError> {
        for (name, observed) in replaced.iter().zip(self.systemd.look_up(replaced).await?) {
            if let Some(unit) = self.host.installed.get_mut(name).filter(|_| !observed.is_down()) {
                unit.observed = ObservedState::default();
                self.update_checkpoint(name, |checkpoint| checkpoint.run = Some(Nonce::NONE));
            }
        }
        Ok(())
    }

    /// The inputs come first, because a socket or a timer may start the unit once its own file is there.
    fn place_files(&mut self, spec: &UnitSpec) -> Result<(), DiskError> {
        let Some(Prepared { file, inputs }) = self.preparations.take_prepared(&spec.name) else {
            return self.files.install(spec, None);
        };
        if spec.has_inputs() {
            self.inputs.install(spec, inputs)?;
            self.collector.note_installed(spec);
        }
        self.files.install(spec, Some(file))
    }

    /// Podman's start removes whatever has the name, so two units that share one would end each other.
    fn check_podman_name_is_free(&self, spec: &UnitSpec) -> Result<(), StepError> {
        let podman_name = |it: &UnitSpec| Container::of(&it.name, &it.file).map(Container::name);
        let Some(name) = podman_name(spec) else { return Ok(()) };
        let mut others = self.host.installed.values().map(|unit| &*unit.spec);
        let is_rival = |other: &&UnitSpec| {
            other.name != spec.name
                && other.name.quadlet_kind() == spec.name.quadlet_kind()
                && podman_name(other).as_ref() == Some(&name)
        };
        match others.find(is_rival) {
            Some(other) => {
                Err(StepError::name_taken(&other.name, format!("also {name} in Podman")))
            }
            None => Ok(()),
        }
    }

    async fn check_aliases_are_free(&self, spec: &UnitSpec) -> Result<(), StepError> {
        let aliases: Vec<_> = spec.install.aliases.iter().cloned().collect();
        let states = self.systemd.look_up(&aliases).await?;
        for (alias, observed) in aliases.iter().zip(states) {
            // An outdated alias is one that the agent has just removed, with the old version.
            if observed.is_found() && !self.is_outdated(alias) {
                return Err(StepError::name_taken(alias, "named in Alias="));
            }
        }
        Ok(())
    }

    /// Removes a unit that has stopped. If it has come up again, the next diff will stop it.
    pub(super) async fn remove(&mut self, name: &UnitName) -> Result<(), StepError> {
        let Some(unit) = self.host.installed.get(name) else { return Ok(()) };
        if unit.is_up() {
            return Ok(());
        }
        tracing::info!(unit = %name, "unloading {name}");
        // systemd keeps a failed unit in its lists even when the file has gone.
        if unit.observed.is_failed() {
            self.confirm_file_is_ours(name).await?;
            unless_refused(self.systemd.reset_failed(name).await)?;
        }
        Ok(if self.is_replaced_in_place(name) { self.retire(name) } else { self.uninstall(name) }?)
    }
}
