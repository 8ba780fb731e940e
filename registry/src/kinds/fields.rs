//! Encodings of the fields that several kinds of record have.

use std::fmt::Display;
use std::str::FromStr;

use fleet_model::{
    DesiredState, FinishedRun, History, Intent, Nonce, Phase, RefusalKind, TextId, Version,
};
use fleet_proto::{meaning, number, records as pb};

use crate::schema::kind::DecodeError;

pub(super) const DESIRED_STATES: [(DesiredState, pb::DesiredState); 3] = [
    (DesiredState::Inactive, pb::DesiredState::Inactive),
    (DesiredState::Loaded, pb::DesiredState::Loaded),
    (DesiredState::Launched, pb::DesiredState::Launched),
];

pub(super) const PHASES: [(Phase, pb::Phase); 11] = [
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

/// An absent value is stored as an empty string.
pub(super) fn or_empty(value: Option<impl Display>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

pub(super) fn parse_unless_empty<T: FromStr>(text: &str) -> Result<Option<T>, T::Err> {
    if text.is_empty() { Ok(None) } else { text.parse().map(Some) }
}

pub(super) fn encode_intent(intent: &Intent) -> pb::Intent {
    pb::Intent {
        text: intent.text.0.to_vec(),
        state: number(&DESIRED_STATES, intent.state),
        run: intent.run.0,
        request: intent.request.0,
        put_back: intent.is_put_back,
    }
}

pub(super) fn decode_intent(stored: Option<pb::Intent>) -> Result<Intent, DecodeError> {
    let stored = stored.ok_or("it holds no intent")?;
    Ok(Intent {
        text: TextId::try_from(&*stored.text)?,
        state: meaning(&DESIRED_STATES, stored.state)?,
        run: Nonce(stored.run),
        request: Nonce(stored.request),
        is_put_back: stored.put_back,
    })
}

pub(super) fn encode_finished_run(finished: FinishedRun) -> pb::FinishedRun {
    pb::FinishedRun { hash: finished.hash.to_bytes(), run: finished.run.0 }
}

pub(super) fn decode_finished_run(stored: pb::FinishedRun) -> Result<FinishedRun, DecodeError> {
    Ok(FinishedRun { hash: Version::try_from(&*stored.hash)?, run: Nonce(stored.run) })
}

/// Most units have no history, and then none is stored.
pub(super) fn encode_history(history: History) -> Option<pb::History> {
    (history != History::default()).then(|| pb::History {
        last_trigger: history.last_trigger,
        finished: history.finished.map(encode_finished_run),
        never_run: history.has_never_run,
    })
}

pub(super) fn decode_history(stored: Option<pb::History>) -> Result<History, DecodeError> {
    let stored = stored.unwrap_or_default();
    Ok(History {
        last_trigger: stored.last_trigger,
        finished: stored.finished.map(decode_finished_run).transpose()?,
        has_never_run: stored.never_run,
    })
}
