//! What the machine says of each unit.

use std::collections::BTreeSet;
use std::time::Instant;

use fleet_model::{
    DesiredState, Phase, RefusalKind, SystemdState, Token, Trouble, Unit, UnitName, UnitStatus,
};
use fleet_registry::Reports;

use crate::desired::Desired;
use crate::diff::{Agenda, Next, Step};
use crate::local::{Health, Installed, Local, Start};
use crate::manager::JobKind;

pub(crate) fn report(desired: &Desired, local: &Local, agenda: &Agenda, now: Instant) -> Reports {
    let names = local.installed.keys().chain(desired.wanted.keys()).chain(desired.refused.keys());
    let status = |name: &UnitName| {
        let unit = local.installed.get(name);
        let refusal = desired.refused.get(name);
        let asked = desired.request(name).or(refusal.map(|(request, _)| *request));
        let (phase, detail) = if let Some(setback) = local.setback(name, desired.request(name)) {
            (setback.phase, setback.detail.clone())
        } else if let (Some((_, why)), None) = (refusal, unit) {
            (Phase::Refused(RefusalKind::NotAdmitted), why.clone())
        } else {
            match (agenda.get(name), desired.wanted.get(name), unit) {
                (Some(next), ..) => under_way(next),
                (None, Some(wanted), Some(unit)) => outcome(wanted, unit, desired, now),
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
        let request = asked.or(served).unwrap_or(Token::NONE);
        let installed = unit.map(|unit| (unit.spec.hash(), unit.seen.state.clone()));
        let started = unit.and_then(|unit| unit.started).filter(|_| phase == Phase::Running);
        (name.clone(), UnitStatus { request, phase, detail, installed, started })
    };
    let is_empty = local.installed.is_empty() && desired.wanted.is_empty();
    Reports {
        units: names.collect::<BTreeSet<_>>().into_iter().map(status).collect(),
        vacated_for: desired.drained_by.filter(|_| is_empty),
        trouble: None,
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
fn outcome(wanted: &Unit, unit: &Installed, desired: &Desired, now: Instant) -> (Phase, String) {
    let plain = |phase| (phase, String::new());
    let Installed { seen, memory, .. } = unit;
    if unit.is_stopping() {
        return plain(Phase::Stopping);
    }
    if wanted.intent.state != DesiredState::Launched {
        return match (&memory.start, &seen.trouble) {
            (Start::Failed(why), _) if !seen.is_down() => (Phase::Failed, why.clone()),
            (_, Some(why)) if seen.state.load != "loaded" => (Phase::Failed, why.clone()),
            _ => plain(Phase::Loaded),
        };
    }
    if unit.has_job(JobKind::Start) {
        return plain(Phase::Starting);
    }
    if seen.is_active() {
        return match &unit.health {
            _ if !unit.is_settled(now) => plain(Phase::Starting),
            Health::Unknown if !unit.spec.constraints.health_checks.is_empty() => {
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
        (Start::Made | Start::NotYet, _) => plain(Phase::Finished),
    }
}

/// Claims nothing that only systemd could confirm, and hands back what has not been installed.
pub(crate) fn without_systemd(desired: &Desired, local: &Local) -> Reports {
    let detail = || "systemd cannot be reached".to_owned();
    let phase = Phase::Refused(RefusalKind::NotAdmitted);
    let new = desired.wanted.iter().map(|(name, unit)| {
        (
            name.clone(),
            UnitStatus {
                request: unit.intent.request,
                phase,
                detail: detail(),
                installed: None,
                started: None,
            },
        )
    });
    let installed = local.installed.iter().map(|(name, unit)| {
        let [load, active, sub] = ["unknown"; 3].map(String::from);
        let installed = Some((unit.spec.hash(), SystemdState { load, active, sub }));
        (
            name.clone(),
            UnitStatus {
                request: Token::NONE,
                phase: Phase::Waiting,
                detail: detail(),
                installed,
                started: None,
            },
        )
    });
    Reports {
        units: new.chain(installed).collect(),
        vacated_for: None,
        trouble: Some(Trouble::NoSystemd),
    }
}
