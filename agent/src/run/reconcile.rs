//! One pass of the loop: take every step that is due, and report.

use std::time::Instant;

use fleet_link::Reports;
use fleet_model::{MachineCondition, UnitName};

use super::agent::Agent;
use super::inputs::Inputs;
use crate::diff::{Action, Actions, Step, diff};
use crate::driver::StepError;
use crate::fence;
use crate::manager::{BusError, Manager};
use crate::report::report;
use crate::state::DesiredUnits;
use crate::storage::disk::log_failure;

/// A pass that has taken this many batches of steps on the same assignments is going in circles.
const MAX_BATCHES: usize = 100;

impl Agent {
    /// Takes batches of steps until none is due, and returns what the units are left waiting for.
    ///
    /// `now` is when signals were last read. With a later time, a unit could count as having stayed
    /// up for long enough, although the signal that it has ended is waiting to be read.
    pub(super) async fn reconcile(
        &mut self,
        systemd: &impl Manager,
        inputs: &mut Inputs,
        now: Instant,
    ) -> Result<Actions, BusError> {
        self.check_disk();
        let mut have_files_changed = false;
        let mut batch_count = 0;
        loop {
            // After a slow step, a unit that was about to be started may have gone elsewhere.
            if inputs.has_new_delivery() {
                self.take_delivery(inputs);
                batch_count = 0;
            }
            let Some(actions) = self.next_actions(systemd, now).await? else {
                return Ok(Actions::new());
            };
            // `Step` sorts in the order in which steps are taken, so this is the earliest that is due.
            let step = actions.values().filter_map(Action::step).min();

            let are_files_in_place = step.is_none_or(|step| step > Step::Install);
            if are_files_in_place {
                if have_files_changed {
                    have_files_changed = false;
                    self.driver(systemd).refresh_systemd().await?;
                    continue;
                }
                let stubs = self.stubs_that_are_not_starting(&actions);
                if !stubs.is_empty() {
                    self.driver(systemd).observe(&stubs).await?;
                    continue;
                }
                self.driver(systemd).sync_templates().await?;
                // This comes before the starts, so that no unit runs without a status for
                // `destroy` to follow.
                self.publish(&actions, now);
            }

            let Some(step) = step else { return Ok(actions) };
            // A start could cancel the shutdown that has just told the daemon to stop.
            if step == Step::Start && !self.is_leaving && inputs.is_exit_requested() {
                return Ok(actions);
            }
            let names = units_due_for(step, actions);
            batch_count += 1;
            // Failing the units that never converge lets the others go on.
            if batch_count % MAX_BATCHES == 0 {
                for name in &names {
                    self.driver(systemd).record_outcome(name, Err(StepError::NoProgress))?;
                }
                continue;
            }
            self.driver(systemd).take_step(step, names).await?;
            have_files_changed |= step.changes_files();
        }
    }

    /// Takes in what the tasks beside the loop have done, and diffs. There are no actions
    /// before the first assignments.
    async fn next_actions(
        &mut self,
        systemd: &impl Manager,
        now: Instant,
    ) -> Result<Option<Actions>, BusError> {
        loop {
            let Some(desired) = &self.desired else { return Ok(None) };
            let earlier_trips = self.host.fences.trips;
            fence::exchange(&self.fences, desired, &mut self.host);
            if self.host.fences.trips == earlier_trips {
                break;
            }
            // The fence has stopped units, and their signals may not have been read yet.
            self.driver(systemd).observe_all().await?;
        }
        self.driver(systemd).sync_preparations()?;
        self.driver(systemd).close_ended_runs().await?;
        let Some(desired) = &self.desired else { return Ok(None) };
        self.discovery.provide_ports(desired, &mut self.host, self.is_leaving);
        self.probes.exchange(&mut self.host, now);
        self.discovery.exchange(desired, &mut self.host, now);
        let actions = diff(desired, &self.host, now);
        self.discovery.follow_actions(&actions, &mut self.host, now);
        Ok(Some(actions))
    }

    /// To look at a unit makes systemd load it, and drop it again. A start loads it anyway, so a unit
    /// that is about to be started is looked at only afterwards.
    fn stubs_that_are_not_starting(&self, actions: &Actions) -> Vec<UnitName> {
        let stubs = self.host.installed.iter().filter(|(_, unit)| unit.observed.is_stub());
        let names = stubs.map(|(name, _)| name);
        names
            .filter(|name| actions.get(name) != Some(&Action::Take(Step::Start)))
            .cloned()
            .collect()
    }

    fn check_disk(&mut self) {
        let is_full = self.files.is_full();
        if is_full == self.host.is_disk_full {
            return;
        }
        self.host.is_disk_full = is_full;
        if is_full {
            tracing::error!("this machine takes no new units: {}", MachineCondition::DiskFull);
        } else {
            tracing::info!("there is room for unit files again");
            log_failure(self.store.save_instance());
            self.host.allow_retries();
        }
    }

    fn publish(&mut self, actions: &Actions, now: Instant) {
        let Some(desired) = &self.desired else { return };
        let full_disk = self.host.is_disk_full.then_some(MachineCondition::DiskFull);
        let latest = Some(Reports {
            condition: self.objection.or(full_disk),
            ..report(desired, &self.host, actions, now)
        });
        self.watchdog.feed();
        self.reports.send_if_modified(|published| {
            let has_changed = *published != latest;
            *published = latest;
            has_changed
        });
    }

    /// Assumes that events have been missed, and that failed steps may now succeed.
    pub(super) async fn resync(&mut self, systemd: &impl Manager) -> Result<(), BusError> {
        tracing::debug!("resync: looking at every unit again");
        for unit in self.host.installed.values_mut() {
            if unit.observed.job.is_none() {
                unit.awaited_job = None;
            }
        }
        self.host.allow_retries();
        log_failure(self.store.save_instance());
        self.collect_inputs();
        self.discovery.recheck_files();
        self.repair_and_observe(systemd).await
    }

    /// A machine that is shutting down wants nothing, but will need all of it again at the next boot.
    fn collect_inputs(&mut self) {
        let is_certain =
            |desired: &&DesiredUnits| !desired.is_unknown && desired.unreadable.is_empty();
        let Some(desired) = self.desired.as_ref().filter(is_certain) else { return };
        if self.is_leaving {
            return;
        }
        self.runs.collect(&mut self.host, |name| desired.is_assigned(name));

        let installed = self.host.installed.values().map(|unit| &*unit.spec);
        let present: Vec<_> =
            installed.chain(desired.wanted.values().map(|unit| &*unit.spec)).collect();
        self.collector.collect(&present, Instant::now());
        self.discovery.collect(&present);
    }

    /// Brings the files, systemd and what the agent knows of both back in line.
    pub(super) async fn repair_and_observe(
        &mut self,
        systemd: &impl Manager,
    ) -> Result<(), BusError> {
        let mut driver = self.driver(systemd);
        driver.repair_all();
        driver.refresh_systemd().await?;
        driver.observe_all().await
    }
}

fn units_due_for(step: Step, actions: Actions) -> Vec<UnitName> {
    let due = actions.into_iter().filter(|(_, action)| action.step() == Some(step));
    due.map(|(name, _)| name).collect()
}
