//! Taking one kind of step for a batch of units.

use std::cmp::Reverse;
use std::time::Instant;

use fleet_model::UnitName;

use super::context::Driver;
use super::error::StepError;
use crate::diff::Step;
use crate::manager::{BusError, Manager};
use crate::names;
use crate::storage::disk::log_failure;

impl<M: Manager> Driver<'_, M> {
    /// Takes the step for each of the units. One unit's failure is recorded, and holds up no other.
    pub async fn take_step(&mut self, step: Step, names: Vec<UnitName>) -> Result<(), BusError> {
        match step {
            Step::Prepare => {
                self.prepare_batch(&names).await;
                Ok(())
            }
            Step::Stop => self.stop_batch(&names).await,
            Step::Remove => self.remove_batch(&names).await,
            Step::Install => self.install_batch(&names).await,
            Step::Switch | Step::Reload => self.switch_or_reload_batch(step, &names).await,
            Step::Acknowledge => self.acknowledge_batch(&names),
            Step::Start => self.start_batch(names).await,
        }
    }

    /// The outcomes are recorded later, by [`sync_preparations`](Self::sync_preparations).
    async fn prepare_batch(&mut self, names: &[UnitName]) {
        for name in names {
            log_step(Step::Prepare, name);
        }
        let wanted = names.iter().filter_map(|name| self.desired.wanted.get(name));
        self.preparations.start_batch(wanted.map(|unit| &unit.spec));
        self.preparations.wait_for_batch().await;
        self.watchdog.feed();
    }

    async fn stop_batch(&mut self, names: &[UnitName]) -> Result<(), BusError> {
        self.preload(names).await?;
        let batch_time = Instant::now();
        self.observe(names).await?;
        for name in names {
            log_step(Step::Stop, name);
            let outcome = self.stop(name, batch_time).await;
            self.finish_step(name, outcome)?;
        }
        Ok(())
    }

    async fn remove_batch(&mut self, names: &[UnitName]) -> Result<(), BusError> {
        // Those that are replaced in place are looked at once their new file is there.
        let mut leaving = names.to_vec();
        leaving.retain(|name| !self.is_replaced_in_place(name));
        self.observe(&leaving).await?;
        log_failure(self.store.set_reload_due());
        for name in names {
            log_step(Step::Remove, name);
            let outcome = self.remove(name).await;
            self.finish_step(name, outcome)?;
        }
        if !leaving.is_empty() {
            log_failure(self.files.announce_changes());
        }
        Ok(())
    }

    async fn install_batch(&mut self, names: &[UnitName]) -> Result<(), BusError> {
        // The wanted version may have changed again since the old one was removed.
        self.clear_away_unfit_predecessors();
        let (in_place, new_names): (Vec<_>, Vec<_>) =
            names.iter().cloned().partition(|name| self.host.predecessors.contains_key(name));
        let mut states_before = self.systemd.look_up(&new_names).await?.into_iter();
        log_failure(self.store.set_reload_due());
        let mut has_installed_any = false;
        for name in names {
            let state_before = match self.host.predecessors.get(name) {
                Some(predecessor) => predecessor.observed.clone(),
                None => states_before.next().unwrap_or_default(),
            };
            let Some(wanted) = self.desired.wanted.get(name) else { continue };
            log_step(Step::Install, name);
            let outcome = self.install(wanted, &state_before).await;
            has_installed_any |= outcome.is_ok();
            self.finish_step(name, outcome)?;
        }
        if !new_names.is_empty() {
            log_failure(self.files.announce_changes());
        }
        self.disown_early_processes(&in_place).await?;
        // What was missing for a start may be here now.
        if has_installed_any {
            self.host.allow_retries();
        }
        Ok(())
    }

    async fn switch_or_reload_batch(
        &mut self,
        step: Step,
        names: &[UnitName],
    ) -> Result<(), BusError> {
        for name in names {
            let Some(wanted) = self.desired.wanted.get(name) else { continue };
            log_step(step, name);
            let outcome = match step {
                Step::Switch => self.switch(wanted),
                _ => self.reload_unit(wanted).await,
            };
            self.finish_step(name, outcome)?;
        }
        // A switch may have put back a service that Podman had generated.
        if names.iter().any(|name| self.is_outdated(name)) {
            log_failure(self.files.announce_changes());
            self.refresh_systemd().await?;
            self.observe(names).await?;
        }
        Ok(())
    }

    fn acknowledge_batch(&mut self, names: &[UnitName]) -> Result<(), BusError> {
        for name in names {
            let Some(wanted) = self.desired.wanted.get(name) else { continue };
            log_step(Step::Acknowledge, name);
            self.acknowledge(name, &wanted.intent);
            self.finish_step(name, Ok(()))?;
        }
        Ok(())
    }

    async fn start_batch(&mut self, mut names: Vec<UnitName>) -> Result<(), BusError> {
        // Sockets go first, because a socket cannot start once its service has. Then dependents go
        // before their dependencies, so that a quick oneshot which they pull in runs only once.
        names.sort_by_cached_key(|name| {
            let wanted = self.desired.wanted.get(name);
            let dependency_count = wanted.map(|unit| unit.spec.pulls_in().len());
            (Reverse(names::is_socket(name)), Reverse(dependency_count))
        });
        for name in &names {
            let Some(wanted) = self.desired.wanted.get(name) else { continue };
            log_step(Step::Start, name);
            let outcome = if wanted.spec.is_job() {
                self.start_run(wanted).await
            } else {
                self.start(wanted).await
            };
            self.finish_step(name, outcome)?;
        }
        Ok(())
    }

    fn finish_step(
        &mut self,
        name: &UnitName,
        outcome: Result<(), StepError>,
    ) -> Result<(), BusError> {
        self.record_outcome(name, outcome)?;
        self.watchdog.feed();
        Ok(())
    }
}

fn log_step(step: Step, name: &UnitName) {
    tracing::debug!("{step:?} {name}");
}
