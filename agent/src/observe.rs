//! Keeping `Local` true to systemd.

use std::collections::BTreeSet;
use std::time::Instant;

use fleet_model::{Nonce, UnitName};

use crate::driver::Driver;
use crate::local::{Installed, Runs, Start};
use crate::manager::{BusError, JobKind, Manager, Seen, Signal, unless_refused};

impl<M: Manager> Driver<'_, M> {
    pub async fn observe_all(&mut self) -> Result<(), BusError> {
        let names: Vec<_> = self.local.installed.keys().cloned().collect();
        self.observe(&names).await
    }

    pub async fn observe(&mut self, names: &[UnitName]) -> Result<(), BusError> {
        for (name, mut seen) in names.iter().zip(self.systemd.look_up(names).await?) {
            let Some(unit) = self.local.installed.get_mut(name) else { continue };
            if seen.trouble.is_none() {
                seen.trouble = self.systemd.trouble(name, &seen).await?;
            }
            // The first look at a unit that was found running is no change.
            if seen.state.active != unit.seen.state.active && unit.seen != Seen::default() {
                unit.changed_at = Some(Instant::now());
            }
            if !seen.is_active() {
                unit.started = None;
            }
            if seen.is_active() && unit.started.is_none() {
                unit.started = unless_refused(self.systemd.started(name).await)?;
            }
            if let Some(setback) = self.local.setbacks.get_mut(name) {
                setback.retry |= seen.state != unit.seen.state;
            }
            let before = std::mem::replace(&mut unit.seen, seen);
            if unit.memory.pending && unit.awaited.is_none() {
                unit.awaited = unit.seen.job.filter(|job| job.kind == JobKind::Start);
            }
            if unit.spec.is_persistent_timer() {
                unit.last_trigger = self.stamps.last_trigger(name);
            }
            unit.note_outcome();
            let learnt = unit.learn(&before);
            if learnt != unit.memory {
                self.amend(name, |memory| *memory = learnt);
            }
        }
        Ok(())
    }

    pub async fn take_in(&mut self, signals: Vec<Signal>) -> Result<(), BusError> {
        let mut stale = BTreeSet::new();
        // The units that have had a job which the agent did not queue.
        let mut acted_on = BTreeSet::new();
        for signal in signals {
            match signal {
                Signal::State { unit: name, active, sub, started } => {
                    let Some(unit) = self.local.installed.get_mut(&name) else { continue };
                    // Looking at an inactive unit loads it, which itself can send this signal.
                    if (&active, &sub) != (&unit.seen.state.active, &unit.seen.state.sub) {
                        (unit.changed_at, unit.started) = (Some(Instant::now()), None);
                        stale.insert(name);
                    }
                    unit.started = started.filter(|_| active == "active").or(unit.started);
                }
                // A reload can close a socket with no change of state.
                Signal::Reloaded => {
                    let names = self.local.installed.keys();
                    stale.extend(names.filter(|name| name.unit_type() == "socket").cloned());
                }
                Signal::JobEnded { unit: name, id, result } => {
                    let Some(unit) = self.local.installed.get_mut(&name) else { continue };
                    if let Some(job) = unit.awaited.take_if(|job| job.id == id) {
                        self.job_ended(&name, job.kind, &result).await?;
                    } else {
                        acted_on.insert(name.clone());
                    }
                    stale.insert(name);
                }
            }
        }
        if stale.is_empty() {
            return Ok(());
        }
        // A timer and its job are looked at together, so that no report has one ahead of the other.
        let mut on_demand = BTreeSet::new();
        for (target, triggers) in self.local.triggers() {
            let names = triggers.iter().map(|trigger| &trigger.name).chain([&target]);
            if names.clone().any(|name| stale.contains(name)) {
                stale.extend(names.filter(|name| self.local.installed.contains_key(name)).cloned());
            }
            on_demand.insert(target.clone());
        }
        self.observe(&Vec::from_iter(stale)).await?;
        for name in acted_on {
            self.count_crashes(&name).await?;
            // Down after a job that was not ours is stopped, which is not the same as finished.
            let stopped = |unit: &Installed| {
                let may_end = unit.spec.runs_to_completion() || on_demand.contains(&name);
                let has_started = unit.memory.start == Start::Made && !unit.memory.pending;
                unit.seen.is_down() && has_started && !may_end
            };
            if self.local.installed.get(&name).is_some_and(stopped) {
                let why =
                    "it was stopped on its machine, by hand or with a unit that it is bound to";
                self.amend(&name, |memory| memory.start = Start::Failed(why.into()));
            }
        }
        Ok(())
    }

    /// After a stop that was asked for, neither the way in which the unit ended nor the number of
    /// its starts says anything about its next run. `StartLimitBurst=` is there for crashes.
    pub async fn forget_runs(&mut self, name: &UnitName) -> Result<(), BusError> {
        unless_refused(self.systemd.reset_failed(name).await)?;
        if let Some(unit) = self.local.installed.get_mut(name) {
            unit.runs = Runs::default();
        }
        Ok(())
    }

    /// Each automatic restart is a job, so this sees one however briefly the service was down.
    async fn count_crashes(&mut self, name: &UnitName) -> Result<(), BusError> {
        if name.unit_type() == "service"
            && let Some(reading) = unless_refused(self.systemd.restarts(name).await)?
            && let Some(unit) = self.local.installed.get_mut(name)
        {
            unit.runs.crashes.note(reading, Instant::now());
        }
        Ok(())
    }

    async fn job_ended(
        &mut self,
        name: &UnitName,
        kind: JobKind,
        result: &str,
    ) -> Result<(), BusError> {
        let Some(unit) = self.local.installed.get(name) else { return Ok(()) };
        let (pinned, start) = (unit.spec.has_conditions(), unit.memory.start.clone());
        let skipped = pinned && kind == JobKind::Start && self.systemd.was_skipped(name).await?;
        if pinned {
            unless_refused(self.systemd.pin(name, false).await)?;
        }
        self.amend(name, |memory| memory.pending = false);
        if (kind, result) == (JobKind::Stop, "done") {
            self.forget_runs(name).await?;
        }
        if (kind, result) == (JobKind::Stop, "failed")
            && let Some(unit) = self.local.installed.get_mut(name)
        {
            unit.runs.failed_stop = Some(self.desired.request(name).unwrap_or(Nonce::NONE));
        }
        let failure = match (kind, result) {
            (JobKind::Start, _) if start != Start::Made => return Ok(()),
            (JobKind::Start, _) if skipped => {
                "systemd skipped it, as a condition is not met".into()
            }
            (_, "done") => return Ok(()),
            (JobKind::Start, "dependency") => "a unit that it requires failed to start".into(),
            (JobKind::Start, "assert") => "an Assert…= option does not hold".into(),
            (JobKind::Start, _) => format!("systemd ended its start with the result {result:?}"),
            (_, "canceled") if self.is_only_loaded(name) => "something started it again".into(),
            _ => return Ok(()),
        };
        self.amend(name, |memory| memory.start = Start::Failed(failure));
        Ok(())
    }
}
