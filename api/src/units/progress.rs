//! Judges how far a unit has got towards a state, from its placement and what machines report.

use fleet_model::{
    DesiredState, Job, Location, MachineId, Phase, Placement, RefusalKind, Unit, UnitName,
    UnitStatus, VersionProgress, WaitReason,
};
use fleet_proto::v1::Progress;
use fleet_proto::v1::progress::Stage;
use fleet_registry::Records;

use crate::convert::machine_ref;

const NO_ENGINE: &str =
    "no engine has answered; at least one daemon must run without disable_engine";

/// Says how far the unit has got towards `target`.
pub(super) fn unit_progress(records: &Records, name: &UnitName, target: DesiredState) -> Progress {
    let progress = match records.unit(name) {
        Err(error) => at_stage(Stage::Failed, error.to_string()),
        Ok(Some(Unit { intent, .. })) if intent.state != target => {
            at_stage(Stage::Failed, format!("another command has since made it {}", intent.state))
        }
        Ok(_) if target == DesiredState::Inactive => unload_progress(records, name),
        Ok(None) => at_stage(Stage::Failed, "it has since been destroyed"),
        Ok(Some(unit)) if unit.spec.placement.global => global_progress(records, &unit),
        Ok(Some(unit)) => regular_progress(records, &unit),
    };
    Progress { name: name.to_string(), ..progress }
}

/// Whether the placement is kept only to say where a stateful unit's data is, or what has finished.
pub(super) fn is_unloaded(placement: &Placement) -> bool {
    placement.location == Location::Nowhere(WaitReason::Unloaded)
}

fn at_stage(stage: Stage, detail: impl Into<String>) -> Progress {
    Progress { stage: stage.into(), detail: detail.into(), ..Progress::default() }
}

fn reached() -> Progress {
    at_stage(Stage::Reached, "")
}

/// A download, a wait for another unit and a consumer that does not answer are worth a line.
fn pending(status: &UnitStatus) -> Progress {
    let is_downloading = status.phase == Phase::Preparing && !status.detail.is_empty();
    let report = status.discovery();
    let noteworthy = is_downloading || !report.awaits.is_empty() || report.unconfirmed.is_some();
    Progress { noteworthy, ..at_stage(Stage::Pending, status.to_string()) }
}

fn on_machine(records: &Records, machine: &MachineId, progress: Progress) -> Progress {
    Progress { machine: Some(machine_ref(records, machine)), ..progress }
}

fn refusal_line(machine: &MachineId, reason: &str) -> String {
    format!("not on {}: {reason}", machine.short())
}

/// The machine's status, if that answers the unit's latest command and not an earlier one.
fn current_status<'a>(
    records: &'a Records,
    unit: &Unit,
    machine: &MachineId,
) -> Option<&'a UnitStatus> {
    let status = records.status(&unit.spec.name, machine)?;
    (status.request == unit.intent.request).then_some(status)
}

/// A unit is inactive once no machine has it, and the engine has taken back its placement.
fn unload_progress(records: &Records, name: &UnitName) -> Progress {
    let holders = records.statuses_of(name).filter(|(_, status)| status.installed.is_some());
    // A machine that may yet stop it is worth waiting for before a failure ends the wait.
    if let Some((machine, status)) = holders.min_by_key(|(_, status)| status.is_stuck()) {
        let progress = if status.is_stuck() {
            at_stage(Stage::Failed, &status.detail)
        } else {
            pending(status)
        };
        return on_machine(records, machine, progress);
    }
    if records.placement(name).is_none_or(is_unloaded) {
        reached()
    } else {
        at_stage(Stage::Pending, NO_ENGINE)
    }
}

fn regular_progress(records: &Records, unit: &Unit) -> Progress {
    let placement = match records.placement(&unit.spec.name) {
        Some(placement) if placement.request == unit.intent.request => placement,
        _ => return at_stage(Stage::Pending, NO_ENGINE),
    };
    if let Some(progress) = old_copy_progress(records, unit, placement) {
        return progress;
    }
    match &placement.location {
        Location::Nowhere(WaitReason::NameTaken) => at_stage(Stage::Failed, &placement.reason),
        Location::Nowhere(_) => at_stage(Stage::Unplaced, &placement.reason),
        Location::On(machine) => {
            let refused_by = placement.refused_by.iter();
            let refusals = refused_by.map(|(id, refusal)| refusal_line(id, &refusal.detail));
            let mut progress = job_progress(records, unit, machine)
                .unwrap_or_else(|| copy_progress(records, unit, machine));
            progress.refusals.extend(refusals);
            progress
        }
    }
}

/// The progress of a copy on another machine than the unit's own, if the client must wait for that
/// copy to go.
fn old_copy_progress(records: &Records, unit: &Unit, placement: &Placement) -> Option<Progress> {
    let own_machine = placement.machine();
    // A unit that may not overlap is not started until its old copy has gone.
    let is_held_back = !unit.spec.may_overlap()
        && own_machine.is_some_and(|machine| current_status(records, unit, machine).is_none());
    // A unit that is only to be loaded has not stopped until every copy has.
    if !is_held_back && unit.intent.state != DesiredState::Loaded {
        return None;
    }
    let (machine, status) = records
        .statuses_of(&unit.spec.name)
        .find(|&(machine, status)| Some(machine) != own_machine && status.installed.is_some())?;
    Some(on_machine(records, machine, pending(status)))
}

/// How far a job has got, if its runs have a say in that.
fn job_progress(records: &Records, unit: &Unit, machine: &MachineId) -> Option<Progress> {
    let name = &unit.spec.name;
    let job = records.job(name).ok()?.unwrap_or(Job::NEW);
    let status = current_status(records, unit, machine);
    let running = job.active.as_ref().filter(|run| run.site.is_some());

    let progress = match (job.version_progress(unit), running) {
        (Some(VersionProgress::Failed(run)), _) => {
            let advice = format!("see `fleetctl runs {name} {}`", run.number);
            at_stage(Stage::Failed, format!("{run}; {advice}"))
        }
        (_, Some(run)) if status.is_none() && !has_version_of(records, unit, machine) => {
            let detail = format!("updated when its run {} ends", run.number);
            Progress { noteworthy: true, ..at_stage(Stage::Pending, detail) }
        }
        (Some(VersionProgress::UnderWay), _) => pending(status?),
        (_, Some(run)) => {
            let is_scheduled = unit.spec.job().is_some_and(|job| job.schedule.is_some());
            match (run.intent_run != unit.intent.run, is_scheduled) {
                (true, false) => pending(status?),
                (true, true) => {
                    let note =
                        format!("its {run}, and goes on; `fleetctl run --cancel {name}` ends it");
                    status.map(|_| Progress { refusals: vec![note], ..reached() })?
                }
                (false, _) => status.map(|_| reached())?,
            }
        }
        _ => return None,
    };
    Some(on_machine(records, machine, progress))
}

fn has_version_of(records: &Records, unit: &Unit, machine: &MachineId) -> bool {
    let installed = records.status(&unit.spec.name, machine).and_then(|it| it.installed.as_ref());
    installed.is_some_and(|(version, _)| *version == unit.spec.version())
}

/// How far one machine has got with the unit.
fn copy_progress(records: &Records, unit: &Unit, machine: &MachineId) -> Progress {
    let Some(status) = current_status(records, unit, machine) else {
        // Leaving `machine` unset tells the client that no machine is known to be at work.
        return at_stage(Stage::Pending, format!("machine {} has not answered", machine.short()));
    };
    let progress = match status.phase {
        _ if status.is_ready() || status.is_failed_run => reached(),
        Phase::Failed => at_stage(Stage::Failed, &status.detail),
        Phase::Unhealthy => at_stage(Stage::Unhealthy, &status.detail),
        Phase::Refused(RefusalKind::NotAdmitted) => at_stage(Stage::Unplaced, status.to_string()),
        _ => pending(status),
    };
    on_machine(records, machine, progress)
}

/// A global is done when every machine that admits it is, and has failed if it has on any.
fn global_progress(records: &Records, unit: &Unit) -> Progress {
    let suitable: Vec<_> =
        records.machines().filter(|machine| machine.suits(&unit.spec).is_ok()).collect();
    let mut refusals = Vec::new();
    if suitable.is_empty() {
        refusals.push("no live machine that is not drained matches its MachineMetadata".into());
    }
    let mut copies = Vec::new();
    for id in suitable.iter().map(|machine| &machine.id) {
        match current_status(records, unit, id) {
            Some(UnitStatus {
                phase: Phase::Refused(RefusalKind::NotAdmitted), detail, ..
            }) => {
                refusals.push(refusal_line(id, detail));
            }
            Some(UnitStatus { phase: Phase::Refused(RefusalKind::NameTaken), detail, .. }) => {
                copies.push(on_machine(records, id, at_stage(Stage::Failed, detail)));
            }
            _ => copies.push(copy_progress(records, unit, id)),
        }
    }
    let summary = match copies.iter().min_by_key(|copy| summary_rank(copy)) {
        Some(copy) if copy.stage() != Stage::Reached => copy.clone(),
        _ => reached(),
    };
    // To list every copy in every message would cost the square of the cluster's size.
    let is_final = matches!(summary.stage(), Stage::Reached | Stage::Failed);
    if !is_final {
        copies.retain(|copy| copy.stage() == Stage::Failed);
    }
    Progress { refusals, copies, ..summary }
}

/// The copy with the lowest rank speaks for a global. How long a client waits depends on the stage,
/// so the stage that it waits longest for comes first.
fn summary_rank(copy: &Progress) -> u8 {
    match copy.stage() {
        Stage::Pending if copy.machine.is_some() => 0,
        Stage::Unhealthy => 1,
        Stage::Pending => 2,
        Stage::Failed => 3,
        _ => 4,
    }
}
