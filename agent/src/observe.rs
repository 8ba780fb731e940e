//! Keeping `Local` true to systemd, and putting its failures into words.

use std::collections::BTreeSet;
use std::time::Instant;

use fleet_model::UnitName;

use crate::driver::Driver;
use crate::local::{Installed, JobKind, Seen, Start};
use crate::signals::{STARTED, Signal};
use crate::systemd::{BusError, Systemd};

/// How a process ended, as in `waitid(2)`.
const EXITED: i32 = 1;

impl Driver<'_> {
    pub async fn observe_all(&mut self) -> Result<(), BusError> {
        let names: Vec<_> = self.local.installed.keys().cloned().collect();
        self.observe(&names).await
    }

    pub async fn observe(&mut self, names: &[UnitName]) -> Result<(), BusError> {
        for (name, mut seen) in names.iter().zip(self.systemd.look_up(names).await?) {
            let Some(unit) = self.local.installed.get_mut(name) else { continue };
            if seen.trouble.is_none() {
                seen.trouble = trouble(self.systemd, name, &seen).await?;
            }
            // The first look at a unit that was found running is no change.
            if seen.state.active != unit.seen.state.active && unit.seen != Seen::default() {
                unit.changed_at = Some(Instant::now());
            }
            if !seen.is_active() {
                unit.started = None;
            }
            if seen.is_active() && unit.started.is_none() {
                unit.started = unless_refused(self.systemd.property(name, "Unit", STARTED).await)?;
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
        let skipped = pinned && kind == JobKind::Start && was_skipped(self.systemd, name).await?;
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

/// For a call that only adds detail or tidies up, and so may be refused without harm.
pub(crate) fn unless_refused<T>(outcome: Result<T, BusError>) -> Result<Option<T>, BusError> {
    match outcome {
        Err(BusError::Refused(why)) => {
            tracing::debug!("systemd refused a call: {why}");
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}

async fn was_skipped(systemd: &Systemd, name: &UnitName) -> Result<bool, BusError> {
    let met = unless_refused(systemd.property(name, "Unit", "ConditionResult").await)?;
    let checked =
        unless_refused(systemd.property::<u64>(name, "Unit", "ConditionTimestamp").await)?;
    let result = result_of(systemd, name).await?.unwrap_or_default();
    Ok((met == Some(false) && checked != Some(0)) || result.ends_with("-condition"))
}

async fn result_of(systemd: &Systemd, name: &UnitName) -> Result<Option<String>, BusError> {
    let (initial, rest) = name.unit_type().split_at(1);
    unless_refused(systemd.property(name, &(initial.to_uppercase() + rest), "Result").await)
}

async fn trouble(
    systemd: &Systemd,
    name: &UnitName,
    seen: &Seen,
) -> Result<Option<String>, BusError> {
    if seen.state.load != "loaded" {
        let error = unless_refused(systemd.property(name, "Unit", "LoadError").await)?;
        let (_, message): (String, String) = error.unwrap_or_default();
        return Ok(Some(format!("systemd rejects the file ({}): {message}", seen.state.load)));
    }
    let restarting = seen.state.sub.starts_with("auto-restart");
    if !seen.is_failed() && !restarting {
        return Ok(None);
    }
    let result = result_of(systemd, name).await?.unwrap_or_else(|| "failed".into());
    let number = async |property| unless_refused(systemd.property(name, "Service", property).await);
    let (code, status) = (number("ExecMainCode").await?, number("ExecMainStatus").await?);
    let cause = describe(&result, code.zip(status).unwrap_or_default());
    Ok(Some(if restarting { format!("{cause}, and systemd is restarting it") } else { cause }))
}

fn describe(result: &str, main_process: (i32, i32)) -> String {
    match (result, main_process) {
        (_, (EXITED, 203)) => "its program could not be executed (status 203/EXEC)".into(),
        ("exit-code" | "success" | "start-limit-hit", (EXITED, status))
            if status != 0 || result == "success" =>
        {
            format!("its process exited with status {status}")
        }
        ("signal" | "core-dump", (code, signal)) if code > EXITED => {
            format!("its process was killed by signal {signal}")
        }
        ("exit-code" | "signal" | "core-dump", _) => {
            format!("a command such as ExecStartPre= failed ({result})")
        }
        ("timeout", _) => "it timed out".into(),
        _ => format!("systemd gives the result {result:?}"),
    }
}
