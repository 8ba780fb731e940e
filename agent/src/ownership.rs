//! Telling the cluster's units from the host's own, on a host that people and tools have touched.
//!
//! Two mistakes are possible. To stop or replace a unit of the host's harms it. To let go of a
//! process that the agent has started leaves it running beside its replacement.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fleet_model::{Nonce, UnitName, UnitSpec};

use crate::disk::{DiskError, log_failure};
use crate::driver::{Driver, Failure};
use crate::fence::GUARD;
use crate::files::{Files, Found};
use crate::local::{Installed, Local, Memory};
use crate::manager::{BusError, Manager, Seen, unless_refused};
use crate::store::Store;

/// What an earlier daemon has left installed. A unit that was installed during this boot is ours
/// even if someone has since removed its link or its file.
pub(crate) fn adopt(files: &Files, store: &Store) -> Result<Local, DiskError> {
    let mut local = Local::default();
    let mut remembered = store.remembered()?;
    let mut specs = Vec::new();
    for Found { spec, is_linked } in files.list()? {
        if spec.name.is_template() {
            local.templates.extend(is_linked.then(|| (spec.name.clone(), Arc::new(spec))));
        } else if remembered.remove(&spec.name) || is_linked {
            specs.push(spec);
        } else {
            local.unlinked.push(Arc::new(spec));
        }
    }
    specs.extend(remembered.into_iter().map(|name| UnitSpec::best_effort(name, "")));
    for spec in specs {
        let memory = store.recall(&spec.name).inspect_err(|error| tracing::warn!("{error}"));
        let unit = Installed::new(Arc::new(spec), memory.unwrap_or_default(), Seen::default());
        local.installed.insert(unit.spec.name.clone(), unit);
    }
    if store.is_reload_due() {
        local.outdated.extend(local.installed.keys().cloned());
    }
    Ok(local)
}

impl<M: Manager> Driver<'_, M> {
    /// Fails if what systemd knows under the name is anything but our file.
    pub async fn claim(&self, name: &UnitName, seen: &Seen) -> Result<(), Failure> {
        let taken = |what: String| Err(Failure::NameTaken(name.clone(), what));
        if name.as_str() == GUARD {
            return taken("fleetd keeps the name for its fence".into());
        }
        if let Some(path) = self.foreign_file(name, seen).await? {
            return taken(path.display().to_string());
        }
        let is_stranger = !seen.is_down() && !self.local.installed.contains_key(name);
        if is_stranger && self.systemd.fragment(name).await?.is_none() {
            return taken("it is running".into());
        }
        Ok(())
    }

    /// The host's own file that defines the unit, if there is one.
    async fn foreign_file(
        &self,
        name: &UnitName,
        seen: &Seen,
    ) -> Result<Option<PathBuf>, BusError> {
        if let Some(path) = self.files.foreign_link(name) {
            return Ok(Some(path));
        }
        if !seen.is_found() && seen.is_down() {
            return Ok(None);
        }
        Ok(self.systemd.fragment(name).await?.filter(|path| !self.files.owns(name, path)))
    }

    /// Before a start: lets go of a unit whose name the host has taken over since it was installed.
    pub async fn confirm_file_is_ours(&mut self, name: &UnitName) -> Result<(), Failure> {
        let Some(unit) = self.local.installed.get(name) else { return Ok(()) };
        let outcome = self.claim(name, &unit.seen).await;
        if matches!(outcome, Err(Failure::NameTaken(..))) {
            self.uninstall(name)?;
        }
        outcome
    }

    /// Before a stop: lets go of the unit only if the host has also started it from its own file.
    /// Masking or overriding a unit that runs does not make the process the host's.
    pub async fn confirm_process_is_ours(&mut self, name: &UnitName) -> Result<(), Failure> {
        let Some(unit) = self.local.installed.get(name) else { return Ok(()) };
        let Some(file) = self.foreign_file(name, &unit.seen).await? else { return Ok(()) };
        // A fenced unit's lock is let go with it, so nothing may be left under its name.
        if unit.spec.is_fenced() || unit.seen.state.load != "loaded" || is_copy_of_fleet_unit(&file)
        {
            return Ok(());
        }
        let restarts = unless_refused(self.systemd.restarts(name).await)?.unwrap_or_default();
        let began = self.systemd.began(name).await?;
        if restarts > 0 || changed_at(&file).is_none_or(|file_appeared| began < file_appeared) {
            return Ok(());
        }
        self.uninstall(name)?;
        Err(Failure::NameTaken(name.clone(), file.display().to_string()))
    }

    /// Puts back the unit's files if someone has removed or changed them.
    pub fn repair(&mut self, name: &UnitName) {
        let Some(Installed { spec, memory, .. }) = self.local.installed.get(name) else { return };
        // To remove its link is the way to be rid of a unit that was found and never claimed.
        if memory.run.is_none() || spec.file.options().is_empty() || self.files.is_intact(spec) {
            return;
        }
        tracing::warn!(unit = %name, "the files of {name} were changed here; putting them back");
        log_failure(self.store.remember(name, memory));
        log_failure(self.files.install(spec).and_then(|()| self.files.announce_changes()));
        self.local.outdated.insert(name.clone());
    }

    /// Takes charge of units that systemd runs from our files, though no daemon of this boot has
    /// started them. That follows `systemctl enable`, if `units_directory` outlasts a reboot.
    pub async fn adopt_unlinked(&mut self) -> Result<(), BusError> {
        let names: Vec<_> = self.local.unlinked.iter().map(|spec| spec.name.clone()).collect();
        let states = self.systemd.look_up(&names).await?;
        let candidates: Vec<Arc<UnitSpec>> = self.local.unlinked.clone();
        for (spec, seen) in candidates.into_iter().zip(states).filter(|(_, seen)| !seen.is_down()) {
            let fragment = unless_refused(self.systemd.fragment(&spec.name).await)?.flatten();
            if fragment.is_some_and(|path| self.files.owns(&spec.name, &path)) {
                // It belongs to no run, so it is stopped, and started afresh if it is wanted here.
                let memory = Memory { run: Some(Nonce::NONE), ..Memory::default() };
                self.local.installed.insert(spec.name.clone(), Installed::new(spec, memory, seen));
            }
        }
        self.local.unlinked.clear();
        Ok(())
    }
}

/// `systemctl edit --full` copies our file to `/etc`, with the section that only fleet units have.
fn is_copy_of_fleet_unit(file: &Path) -> bool {
    std::fs::read_to_string(file)
        .is_ok_and(|text| text.lines().any(|line| line.trim() == "[X-Fleet]"))
}

/// When the file was put there or last changed, in microseconds since 1970.
fn changed_at(file: &Path) -> Option<u64> {
    let metadata = file.symlink_metadata().ok()?;
    (metadata.ctime() * 1_000_000 + metadata.ctime_nsec() / 1_000).try_into().ok()
}
