//! Keeping `Local` true to systemd.

use std::collections::BTreeSet;
use std::time::Instant;

use fleet_model::UnitName;

use crate::driver::Driver;
use crate::local::{Installed, Start};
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
            let learnt = unit.learn(&before);
            if learnt != unit.memory {
                self.amend(name, |memory| *memory = learnt);
            }
        }
        Ok(())
    }

    pub async fn take_in(&mut self, signals: Vec<Signal>) -> Result<(), BusError> {
        let mut stale = BTreeSet::new();
        let mut meddled_with = Vec::new();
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
                Signal::JobEnded { unit: name, id, result } => {
                    let Some(unit) = self.local.installed.get_mut(&name) else { continue };
                    if let Some(job) = unit.awaited.take_if(|job| job.id == id) {
                        self.job_ended(&name, job.kind, &result).await?;
                    } else if !unit.spec.runs_to_completion() {
                        meddled_with.push(name.clone());
                    }
                    stale.insert(name);
                }
            }
        }
        self.observe(&Vec::from_iter(stale)).await?;
        // Down after a job that was not ours is stopped, which is not the same as finished.
        for name in meddled_with {
            let stopped = |unit: &Installed| {
                unit.seen.is_down() && unit.memory.start == Start::Made && !unit.memory.pending
            };
            if self.local.installed.get(&name).is_some_and(stopped) {
                let why =
                    "it was stopped on its machine, by hand or with a unit that it is bound to";
                self.amend(&name, |memory| memory.start = Start::Failed(why.into()));
            }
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
