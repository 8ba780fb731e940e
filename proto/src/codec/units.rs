//! A unit's text, intent, history and status.

use std::sync::Arc;

use fleet_model::{
    DesiredState, FinishedRun, History, Intent, Nonce, Phase, Reading, RefusalKind, SystemdState,
    TextId, UnitFile, UnitStatus, Version,
};

use crate::fields::{DecodeError, meaning, number};
use crate::inputs::{encode_manifest, with_stored_manifest};
use crate::records as pb;

pub const DESIRED_STATES: [(DesiredState, pb::DesiredState); 3] = [
    (DesiredState::Inactive, pb::DesiredState::Inactive),
    (DesiredState::Loaded, pb::DesiredState::Loaded),
    (DesiredState::Launched, pb::DesiredState::Launched),
];

pub const PHASES: [(Phase, pb::Phase); 11] = [
    (Phase::Waiting, pb::Phase::Waiting),
    (Phase::Loading, pb::Phase::Loading),
    (Phase::Loaded, pb::Phase::Loaded),
    (Phase::Starting, pb::Phase::Starting),
    (Phase::Running, pb::Phase::Running),
    (Phase::Unhealthy, pb::Phase::Unhealthy),
    (Phase::Finished, pb::Phase::Finished),
    (Phase::Failed, pb::Phase::Failed),
    (Phase::Stopping, pb::Phase::Stopping),
    (Phase::Refused(RefusalKind::NotAdmitted), pb::Phase::NotAdmitted),
    (Phase::Refused(RefusalKind::NameTaken), pb::Phase::NameTaken),
];

pub fn encode_text(file: &Arc<UnitFile>) -> pb::Text {
    pb::Text {
        contents: file.text().to_owned(),
        systemd_reading: file.reading().needs_mark(),
        manifest: encode_manifest(file),
    }
}

pub fn decode_text(id: &TextId, stored: pb::Text) -> Result<Arc<UnitFile>, DecodeError> {
    let file = UnitFile::parse_as(stored.contents, Reading::of_stored(stored.systemd_reading))?;
    let file = with_stored_manifest(file, stored.manifest.as_ref())?;
    if file.id() != *id {
        return Err("it does not match its checksum".into());
    }
    Ok(Arc::new(file))
}

pub fn encode_intent(intent: &Intent) -> pb::Intent {
    pb::Intent {
        text: intent.text.0.to_vec(),
        state: number(&DESIRED_STATES, intent.state),
        run: intent.run.0,
        request: intent.request.0,
        put_back: intent.is_put_back,
    }
}

pub fn decode_intent(stored: Option<pb::Intent>) -> Result<Intent, DecodeError> {
    let stored = stored.ok_or("it holds no intent")?;
    Ok(Intent {
        text: TextId::try_from(&*stored.text)?,
        state: meaning(&DESIRED_STATES, stored.state)?,
        run: Nonce(stored.run),
        request: Nonce(stored.request),
        is_put_back: stored.put_back,
    })
}

pub fn encode_finished_run(finished: FinishedRun) -> pb::FinishedRun {
    pb::FinishedRun { hash: finished.hash.to_bytes(), run: finished.run.0 }
}

pub fn decode_finished_run(stored: pb::FinishedRun) -> Result<FinishedRun, DecodeError> {
    Ok(FinishedRun { hash: Version::try_from(&*stored.hash)?, run: Nonce(stored.run) })
}

/// Most units have no history, and then none is stored.
pub fn encode_history(history: History) -> Option<pb::History> {
    (history != History::default()).then(|| pb::History {
        last_trigger: history.last_trigger,
        finished: history.finished.map(encode_finished_run),
        never_run: history.has_never_run,
        failed_machines: history.failed_machines.into(),
    })
}

pub fn decode_history(stored: Option<pb::History>) -> Result<History, DecodeError> {
    let stored = stored.unwrap_or_default();
    Ok(History {
        last_trigger: stored.last_trigger,
        finished: stored.finished.map(decode_finished_run).transpose()?,
        has_never_run: stored.never_run,
        failed_machines: stored.failed_machines.try_into()?,
    })
}

pub fn encode_status(status: &UnitStatus) -> pb::Status {
    // A new value of the enum would be damage to fleetd 2.0, whereas it skips a new field.
    let preparing = status.phase == Phase::Preparing;
    let phase = if preparing { Phase::Loading } else { status.phase };
    pb::Status {
        request: status.request.0,
        phase: number(&PHASES, phase),
        preparing,
        detail: status.detail.clone(),
        installed: status.installed.clone().map(encode_installed),
        started: status.started,
        last_trigger: status.last_trigger,
        finished: status.finished.map(encode_finished_run),
        running_job: status.is_running_job,
        failed_run: status.is_failed_run,
        discovery: status.discovery.as_deref().map(Into::into),
        job: status.job.as_deref().map(Into::into),
        move_request: status.move_request.clone(),
    }
}

pub fn decode_status(stored: pb::Status) -> Result<UnitStatus, DecodeError> {
    let phase = meaning(&PHASES, stored.phase)?;
    Ok(UnitStatus {
        request: Nonce(stored.request),
        phase: if stored.preparing { Phase::Preparing } else { phase },
        detail: stored.detail,
        installed: stored.installed.map(decode_installed).transpose()?,
        started: stored.started,
        last_trigger: stored.last_trigger,
        finished: stored.finished.map(decode_finished_run).transpose()?,
        is_running_job: stored.running_job,
        is_failed_run: stored.failed_run,
        discovery: stored.discovery.map(TryInto::try_into).transpose()?.map(Box::new),
        job: stored.job.map(TryInto::try_into).transpose()?.map(Box::new),
        move_request: stored.move_request,
    })
}

fn encode_installed((version, state): (Version, SystemdState)) -> pb::status::Installed {
    let SystemdState { load, active, sub } = state;
    pb::status::Installed { hash: version.to_bytes(), load, active, sub }
}

fn decode_installed(stored: pb::status::Installed) -> Result<(Version, SystemdState), DecodeError> {
    let pb::status::Installed { hash, load, active, sub } = stored;
    Ok((Version::try_from(&*hash)?, SystemdState { load, active, sub }))
}
