//! The switch and reload steps, which change a unit's files while its process goes on.

use std::sync::Arc;
use std::time::Instant;

use fleet_model::{Unit, UnitName};

use super::context::Driver;
use super::error::StepError;
use crate::manager::{JobKind, Manager};
use crate::state::ReloadState;

impl<M: Manager> Driver<'_, M> {
    /// Makes the installed unit the wanted version, or puts back the inputs that it has lost.
    pub(super) fn switch(&mut self, wanted: &Unit) -> Result<(), StepError> {
        let name = &wanted.spec.name;
        let Some(prepared) = self.preparations.take_prepared(name) else { return Ok(()) };
        let Some(unit) = self.host.installed.get_mut(name) else { return Ok(()) };
        // systemd may have been reloaded while the generated service was missing.
        if self.inputs.service_of(name).is_some_and(|service| !service.exists()) {
            self.host.outdated.insert(name.in_systemd());
        }
        if unit.is_recheck_due && !unit.is_up() {
            // No process has the old folder open, and one would be left at every start.
            self.inputs.install(&wanted.spec, prepared.inputs)?;
        } else {
            self.inputs.switch(&wanted.spec, prepared.inputs)?;
        }
        unit.lacks_inputs = false;
        unit.is_recheck_due = false;
        unit.prepared_at = Some(Instant::now());
        if unit.has_version_of(&wanted.spec) {
            return Ok(());
        }

        tracing::info!(unit = %name, "switching the files of {name}");
        // The unit's own file stays. It can differ only in its comments.
        unit.spec = Arc::new(unit.spec.with_manifest(wanted.spec.file.manifest().clone()));
        unit.mark_switched(Instant::now());
        let reload =
            if unit.spec.file.is_reloadable() { ReloadState::Due } else { ReloadState::Done };
        self.update_checkpoint(name, |checkpoint| checkpoint.reload = reload);
        Ok(())
    }

    /// Queues the reload. If the daemon ends before the result is in, the next one reloads again.
    pub(super) async fn reload_unit(&mut self, wanted: &Unit) -> Result<(), StepError> {
        let name = &wanted.spec.name;
        tracing::info!(unit = %name, "reloading {name}");
        let enqueued = self.systemd.enqueue(name, JobKind::Reload).await?;
        self.await_job(name, enqueued.job);
        self.update_checkpoint(name, |checkpoint| checkpoint.reload = ReloadState::Due);
        self.acknowledge(name, &wanted.intent);
        Ok(())
    }

    pub(super) fn reload_job_ended(&mut self, name: &UnitName, result: &str) {
        if let Some(unit) = self.host.installed.get_mut(name) {
            unit.mark_switched(Instant::now());
        }
        let reload = if result == "done" { ReloadState::Done } else { ReloadState::Failed };
        self.update_checkpoint(name, |checkpoint| checkpoint.reload = reload);
    }
}
