//! Acting on systemd's signals: noting how jobs have ended, and looking again at what has changed.

use std::collections::BTreeSet;
use std::time::Instant;

use fleet_model::{Nonce, SystemdName, UnitName};

use super::context::Driver;
use crate::manager::{BusError, JobKind, Manager, Signal, unless_refused};
use crate::names;
use crate::state::StartState;

/// The installed units that a batch of signals concerns.
#[derive(Default)]
struct Affected {
    /// The units that must be looked at again.
    stale: BTreeSet<UnitName>,
    /// The units that have had a job which the agent did not queue.
    with_foreign_job: BTreeSet<UnitName>,
}

impl<M: Manager> Driver<'_, M> {
    /// Brings the host's state up to date with a batch of signals.
    pub async fn handle_signals(&mut self, signals: Vec<Signal>) -> Result<(), BusError> {
        let mut affected = Affected::default();
        for signal in signals {
            self.handle_signal(signal, &mut affected).await?;
        }
        let Affected { mut stale, with_foreign_job } = affected;
        if stale.is_empty() {
            return Ok(());
        }

        let triggered = self.add_trigger_partners(&mut stale);
        self.observe(&Vec::from_iter(stale)).await?;
        for name in with_foreign_job {
            self.count_crashes(&name).await?;
            // What a trigger starts may end at any time.
            if !triggered.contains(&name.in_systemd()) {
                self.check_for_outside_stop(&name);
            }
        }
        Ok(())
    }

    async fn handle_signal(
        &mut self,
        signal: Signal,
        affected: &mut Affected,
    ) -> Result<(), BusError> {
        let installed = &mut self.host.installed;
        match signal {
            Signal::StateChanged { unit, active, sub, active_since } => {
                let Some(name) = installed.fleet_name(&unit) else { return Ok(()) };
                let Some(unit) = installed.get_mut(&name) else { return Ok(()) };
                // Looking at an inactive unit loads it, which itself can send this signal.
                let known = &unit.observed.state;
                if active != known.active || sub != known.sub {
                    if !unit.observed.is_reload_with(&active) {
                        unit.changed_at = Some(Instant::now());
                        unit.active_since = None;
                    }
                    affected.stale.insert(name);
                }
                if active == "active" && active_since.is_some() {
                    unit.active_since = active_since;
                }
            }
            Signal::JobEnded { unit, id, result } => {
                let Some(name) = installed.fleet_name(&unit) else { return Ok(()) };
                let Some(unit) = installed.get_mut(&name) else { return Ok(()) };
                if let Some(job) = unit.awaited_job.take_if(|job| job.id == id) {
                    self.own_job_ended(&name, job.kind, &result).await?;
                } else {
                    affected.with_foreign_job.insert(name.clone());
                }
                affected.stale.insert(name);
            }
            // A reload can close a socket with no change of state.
            Signal::Reloaded => {
                let sockets = installed.keys().filter(|name| names::is_socket(name));
                affected.stale.extend(sockets.cloned());
            }
        }
        Ok(())
    }

    /// Makes a trigger and what it starts stale together, so that no report has a timer ahead of
    /// its job or behind it. Returns all the units that a trigger starts.
    fn add_trigger_partners(&self, stale: &mut BTreeSet<UnitName>) -> BTreeSet<SystemdName> {
        let mut triggered = BTreeSet::new();
        for (target, triggers) in self.host.triggers_by_target() {
            let installed_target = self.host.installed.fleet_name(&target);
            let partners = triggers.iter().map(|trigger| &trigger.name).chain(&installed_target);
            if partners.clone().any(|name| stale.contains(name)) {
                stale.extend(partners.cloned());
            }
            triggered.insert(target);
        }
        triggered
    }

    /// Each automatic restart is a job, so this sees one however briefly the service was down.
    async fn count_crashes(&mut self, name: &UnitName) -> Result<(), BusError> {
        if !names::is_service(name) {
            return Ok(());
        }
        if let Some(restart_count) = unless_refused(self.systemd.restart_count(name).await)?
            && let Some(unit) = self.host.installed.get_mut(name)
        {
            let earlier = unit.runs.crashes.count();
            unit.runs.crashes.record(restart_count, Instant::now());
            unit.note_restarts(unit.runs.crashes.count() - earlier, Instant::now());
        }
        Ok(())
    }

    /// A unit that is down after someone else's job was stopped, which is not the same as finished.
    fn check_for_outside_stop(&mut self, name: &UnitName) {
        let Some(unit) = self.host.installed.get(name) else { return };
        let has_started = unit.is_started() && !unit.checkpoint.is_start_pending;
        if has_started && unit.observed.is_down() && !unit.spec.runs_to_completion() {
            let cause = "it was stopped on its machine, by hand or with a unit that it is bound to";
            self.mark_failed(name, cause.into());
        }
    }

    async fn own_job_ended(
        &mut self,
        name: &UnitName,
        kind: JobKind,
        result: &str,
    ) -> Result<(), BusError> {
        let Some(unit) = self.host.installed.get(name) else { return Ok(()) };
        let is_started = unit.is_started();
        let mut was_skipped = false;
        // A unit with conditions was pinned at its start, so that systemd still knows of a skip.
        if unit.spec.has_conditions() {
            was_skipped = kind == JobKind::Start && self.systemd.was_skipped(name).await?;
            unless_refused(self.systemd.unpin(name).await)?;
        }
        self.update_checkpoint(name, |checkpoint| checkpoint.is_start_pending = false);

        match kind {
            // The agent has since stopped the unit, or already knows what became of it.
            JobKind::Start if !is_started => {}
            JobKind::Start if was_skipped => {
                self.mark_failed(name, "systemd skipped it, as a condition is not met".into());
            }
            JobKind::Start => {
                if let Some(cause) = start_failure(result) {
                    self.mark_failed(name, cause);
                }
            }
            JobKind::Stop => self.stop_job_ended(name, result).await?,
            JobKind::Reload => self.reload_job_ended(name, result),
            // The agent awaits no other job.
            JobKind::Other => {}
        }
        Ok(())
    }

    async fn stop_job_ended(&mut self, name: &UnitName, result: &str) -> Result<(), BusError> {
        match result {
            "done" => self.reset_run_history(name).await?,
            "failed" => {
                if let Some(unit) = self.host.installed.get_mut(name) {
                    unit.runs.failed_stop = Some(self.desired.request(name).unwrap_or(Nonce::NONE));
                }
            }
            "canceled" if self.desired.is_only_loaded(name) => {
                self.mark_failed(name, "something started it again".into());
            }
            _ => {}
        }
        Ok(())
    }

    fn mark_failed(&mut self, name: &UnitName, cause: String) {
        self.update_checkpoint(name, |checkpoint| checkpoint.start = StartState::Failed(cause));
    }
}

/// Why a start job with this result has failed, if it has.
fn start_failure(result: &str) -> Option<String> {
    match result {
        "done" => None,
        "dependency" => Some(StartState::DEPENDENCY_FAILED.into()),
        "assert" => Some("an Assert…= option does not hold".into()),
        _ => Some(format!("systemd ended its start with the result {result:?}")),
    }
}
