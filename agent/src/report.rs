//! What the machine says of each unit.

use std::collections::BTreeSet;
use std::time::Instant;

use fleet_link::Reports;
use fleet_model::{
    DesiredState, FinishedRun, MachineCondition, Nonce, Phase, RefusalKind, SystemdState, Unit,
    UnitName, UnitSpec, UnitStatus, Version,
};

use crate::desired::Desired;
use crate::diff::{Agenda, Next, Step};
use crate::driver::Failure;
use crate::local::{Health, Installed, Local, Start};
use crate::manager::JobKind;

pub(crate) fn report(desired: &Desired, local: &Local, agenda: &Agenda, now: Instant) -> Reports {
    let names = local.installed.keys().chain(desired.wanted.keys()).chain(desired.refused.keys());
    let all_triggers = local.triggers();
    let status = |name: &UnitName| {
        let unit = local.installed.get(name);
        let triggers = all_triggers.get(name).map_or(&[][..], Vec::as_slice);
        let mut is_failed_run = false;
        let refusal = desired.refused.get(name);
        let asked = desired.request(name).or(refusal.map(|(request, _)| *request));
        let (phase, detail) = if let Some(setback) = local.setback(name, desired.request(name)) {
            (setback.phase, setback.detail.clone())
        } else if let (Some((_, why)), None) = (refusal, unit) {
            (Phase::Refused(RefusalKind::NotAdmitted), why.clone())
        } else {
            match (agenda.get(name), desired.wanted.get(name), unit) {
                (Some(next), ..) => under_way(next),
                (None, Some(wanted), Some(unit)) => {
                    match trouble_on_demand(wanted, unit, triggers, now) {
                        Some(trouble) => {
                            is_failed_run = wanted.intent.state == DesiredState::Loaded;
                            trouble
                        }
                        None => outcome(wanted, unit, triggers, desired, now),
                    }
                }
                (None, ..) if desired.is_unordered => {
                    (Phase::Waiting, "its machine takes no orders, and leaves it as it is".into())
                }
                (None, ..) if desired.strays.contains(name) => (
                    Phase::Failed,
                    "it was found here but is not in the registry, so it is left alone".into(),
                ),
                (None, ..) => (Phase::Waiting, "its record in the registry cannot be read".into()),
            }
        };
        let served = unit.filter(|_| desired.is_unordered).map(|unit| unit.memory.request);
        let request = asked.or(served).unwrap_or(Nonce::NONE);
        let installed = unit.map(|unit| (unit.spec.version(), unit.seen.state.clone()));
        let status = UnitStatus {
            request,
            phase,
            detail,
            installed,
            started: unit.and_then(|unit| restart_marker(unit, phase, triggers)),
            last_trigger: unit.and_then(|unit| unit.last_trigger),
            finished: desired.wanted.get(name).and_then(|wanted| finished_run(wanted, phase)),
            is_running_job: unit.is_some_and(|unit| is_running_job(unit, triggers)),
            is_failed_run,
        };
        (name.clone(), status)
    };
    let is_empty = local.installed.is_empty() && desired.wanted.is_empty();
    Reports {
        units: names.collect::<BTreeSet<_>>().into_iter().map(status).collect(),
        vacated_for: desired.drained_by.filter(|_| is_empty),
        trouble: None,
    }
}

/// A version that a rollback has put back has not run, so the cluster keeps the last one that has.
fn finished_run(wanted: &Unit, phase: Phase) -> Option<FinishedRun> {
    let has_run = phase == Phase::Finished && !wanted.intent.is_put_back;
    (has_run && wanted.spec.runs_once()).then(|| FinishedRun::of(wanted))
}

/// A service that is started on demand comes and goes, so for it only a crash counts as a restart.
fn restart_marker(unit: &Installed, phase: Phase, triggers: &[&UnitSpec]) -> Option<u64> {
    match triggers {
        [] => unit.started.filter(|_| phase == Phase::Running),
        _ => Some(unit.runs.crashes.count().into()).filter(|crashes| *crashes > 0),
    }
}

/// Whether each run of the unit is expected to end by itself.
fn is_job(unit: &Installed, triggers: &[&UnitSpec]) -> bool {
    let is_triggered = triggers.iter().any(|trigger| trigger.starts_jobs());
    let is_daemon = unit.memory.start == Start::Made && !unit.runs.has_idled;
    unit.spec.is_oneshot() || (is_triggered && !is_daemon)
}

fn is_running_job(unit: &Installed, triggers: &[&UnitSpec]) -> bool {
    // A unit with `RemainAfterExit=yes` stays active when its run is over.
    let is_at_work = !unit.seen.is_down() && unit.seen.state.sub != "exited";
    is_at_work && unit.spec.name.unit_type() == "service" && is_job(unit, triggers)
}

/// What is wrong with a unit that the machine starts when it sees fit, such as a timer's job.
fn trouble_on_demand(
    wanted: &Unit,
    unit: &Installed,
    triggers: &[&UnitSpec],
    now: Instant,
) -> Option<(Phase, String)> {
    let Installed { seen, runs, .. } = unit;
    let is_on_demand =
        wanted.intent.state == DesiredState::Loaded || (runs.has_idled && !triggers.is_empty());
    if !is_on_demand || unit.is_stopping() || seen.state.load != "loaded" {
        return None;
    }
    // A daemon that is up again has recovered, but a job has only once its run has ended well.
    let last_failure =
        runs.last_failure.as_ref().filter(|_| seen.is_failed() || is_job(unit, triggers));
    match (last_failure, &seen.trouble) {
        (Some(why), _) => Some((Phase::Failed, format!("its last run failed: {why}"))),
        (None, Some(why)) => Some((Phase::Failed, why.clone())),
        (None, None) => runs.crashes.describe_loop(now).map(|why| (Phase::Unhealthy, why)),
    }
}

fn under_way(next: &Next) -> (Phase, String) {
    match next {
        Next::Take(Step::Stop | Step::Remove) | Next::FinishStopping => {
            (Phase::Stopping, "".into())
        }
        Next::Take(Step::Install | Step::Acknowledge) => (Phase::Loading, "".into()),
        Next::Take(Step::Start) => (Phase::Starting, "".into()),
        Next::AwaitFence(Some(holder)) => (
            Phase::Waiting,
            format!("it is fenced, and machine {} may still be running it", holder.short()),
        ),
        Next::AwaitFence(None) => (Phase::Waiting, "it is fenced, and needs etcd's consent".into()),
        Next::AwaitRival(rival) => (Phase::Waiting, format!("{rival} must stop first")),
        Next::AwaitCompanion(other) => (Phase::Waiting, format!("{other} must be in place first")),
    }
}

/// How a unit stands once every step has been taken.
fn outcome(
    wanted: &Unit,
    unit: &Installed,
    triggers: &[&UnitSpec],
    desired: &Desired,
    now: Instant,
) -> (Phase, String) {
    let plain = |phase| (phase, String::new());
    let Installed { seen, memory, .. } = unit;
    if unit.is_stopping() {
        return plain(Phase::Stopping);
    }
    if unit.runs.failed_stop == Some(wanted.intent.request) && !seen.is_down() {
        return (Phase::Failed, Failure::WillNotStop.to_string());
    }
    if unit.runs.has_lost_listener {
        let why = "it was masked on its host, which has closed it; unmask and restart it";
        return (Phase::Failed, why.into());
    }
    if wanted.intent.state != DesiredState::Launched {
        return match (&memory.start, &seen.trouble) {
            (Start::Failed(why), _) if !seen.is_down() => (Phase::Failed, why.clone()),
            (_, Some(why)) if seen.state.load != "loaded" => (Phase::Failed, why.clone()),
            _ => plain(Phase::Loaded),
        };
    }
    let is_idle =
        unit.runs.has_idled && memory.start == Start::Made && !unit.spec.runs_to_completion();
    if let Some(trigger) = triggers.first().filter(|_| is_idle && seen.trouble.is_none()) {
        return match &unit.health {
            Health::Failing(why) => (Phase::Unhealthy, why.clone()),
            _ if seen.is_active() => plain(Phase::Running),
            _ => (Phase::Loaded, format!("it is idle until {} starts it", trigger.name)),
        };
    }
    if let Some(why) =
        unit.runs.crashes.describe_loop(now).filter(|_| !seen.is_down() && seen.trouble.is_none())
    {
        return (Phase::Unhealthy, why);
    }
    if unit.has_job(JobKind::Start) {
        return plain(Phase::Starting);
    }
    if seen.is_active() {
        return match &unit.health {
            _ if !unit.is_settled(now) => plain(Phase::Starting),
            Health::Unknown if !unit.spec.runtime.health_checks.is_empty() => {
                plain(Phase::Starting)
            }
            Health::Failing(why) => (Phase::Unhealthy, why.clone()),
            Health::Unknown | Health::Passing => plain(Phase::Running),
        };
    }
    match (&memory.start, &seen.trouble) {
        (_, Some(why)) => (Phase::Failed, why.clone()),
        _ if !seen.is_down() => plain(Phase::Starting),
        (Start::Failed(why), _) => (Phase::Failed, why.clone()),
        (Start::StoppedWith(other, _), _) => {
            let state = desired.wanted.get(other).map(|other| other.intent.state);
            let returning = state == Some(DesiredState::Launched);
            let detail = format!("it depends on {other}, which was stopped");
            (if returning { Phase::Waiting } else { Phase::Failed }, detail)
        }
        _ if wanted.intent.is_put_back && desired.stays_finished(wanted) => {
            (Phase::Finished, "a rollback has put this version back, and has not run it".into())
        }
        (Start::Made | Start::NotYet, _) => plain(Phase::Finished),
    }
}

/// For a machine whose agent cannot see or drive systemd. It claims nothing that only systemd could
/// confirm, and hands back the units that are ordered and have not been installed.
pub(crate) fn unobserved<'a>(
    trouble: MachineCondition,
    installed: impl Iterator<Item = (&'a UnitName, Version)>,
    ordered: impl Iterator<Item = &'a Unit>,
) -> Reports {
    let detail = match trouble {
        MachineCondition::NoSystemd => "systemd cannot be reached",
        _ => "its machine's agent is making no progress",
    };
    let handed_back = ordered.map(|Unit { spec, intent }| {
        let phase = Phase::Refused(RefusalKind::NotAdmitted);
        (spec.name.clone(), UnitStatus::new(intent.request, phase, detail))
    });
    let unknown = installed.map(|(name, hash)| {
        let [load, active, sub] = ["unknown"; 3].map(String::from);
        let installed = Some((hash, SystemdState { load, active, sub }));
        (
            name.clone(),
            UnitStatus { installed, ..UnitStatus::new(Nonce::NONE, Phase::Waiting, detail) },
        )
    });
    Reports {
        units: handed_back.chain(unknown).collect(),
        vacated_for: None,
        trouble: Some(trouble),
    }
}
