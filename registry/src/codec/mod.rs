//! Model values to stored bytes and back.

mod access;

use std::fmt::Display;
use std::sync::Arc;

use fleet_model::stack::{Ownership, Revision, Stack, StackName};
use fleet_model::{
    DesiredState, FailureDomain, FinishedRun, History, Intent, Liveness, Location,
    MachineCondition, MachineId, MachineSettings, Nonce, Operation, OperationId, Phase, Placement,
    Presence, Rank, Refusal, RefusalKind, Resources, Step, SystemdState, TextId, UnitFile,
    UnitStatus, Version, WaitReason,
};
use fleet_proto::{meaning, number, records as pb, v1};
use prost::Message;

pub(crate) use self::access::*;
use crate::ClusterId;
use crate::records::{Assigned, Contents, Header};

/// The newest format that this version reads, and the one that it writes.
pub(crate) const FORMAT: u32 = 1;

const STATES: [(DesiredState, pb::DesiredState); 3] = [
    (DesiredState::Inactive, pb::DesiredState::Inactive),
    (DesiredState::Loaded, pb::DesiredState::Loaded),
    (DesiredState::Launched, pb::DesiredState::Launched),
];
const WAITS: [(WaitReason, pb::placement::Wait); 4] = [
    (WaitReason::Unloaded, pb::placement::Wait::Unloaded),
    (WaitReason::Unplaced, pb::placement::Wait::Unplaced),
    (WaitReason::Displaced, pb::placement::Wait::Displaced),
    (WaitReason::NameTaken, pb::placement::Wait::NameTaken),
];
const ATTENDANCES: [(Liveness, pb::roster_entry::Attendance); 3] = [
    (Liveness::Present, pb::roster_entry::Attendance::Present),
    (Liveness::Returned, pb::roster_entry::Attendance::Returned),
    (Liveness::Held, pb::roster_entry::Attendance::Held),
];
const PHASES: [(Phase, pb::Phase); 11] = [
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

const TROUBLES: [(MachineCondition, pb::trouble::Kind); 6] = [
    (MachineCondition::Stalled, pb::trouble::Kind::Stalled),
    (MachineCondition::DiskFull, pb::trouble::Kind::DiskFull),
    (MachineCondition::NoOrders, pb::trouble::Kind::NoOrders),
    (MachineCondition::NoSystemd, pb::trouble::Kind::NoSystemd),
    (MachineCondition::OtherCluster, pb::trouble::Kind::OtherCluster),
    (MachineCondition::Rewound, pb::trouble::Kind::Rewound),
];

/// Why a record cannot be read.
#[derive(Debug, PartialEq)]
pub(crate) struct Damage(pub String);

impl<E: Display> From<E> for Damage {
    fn from(error: E) -> Self {
        Self(error.to_string())
    }
}

pub(crate) fn encode_cluster(id: &ClusterId, epoch: u64, contents: Contents) -> Vec<u8> {
    let (restoring, emptied) = (contents == Contents::BeingRestored, contents == Contents::Emptied);
    pb::Cluster { format: FORMAT, id: id.0.clone(), epoch, restoring, emptied }.encode_to_vec()
}

pub(crate) fn decode_cluster(bytes: &[u8]) -> Result<Header, Damage> {
    let pb::Cluster { format, id, epoch, restoring, emptied } = Message::decode(bytes)?;
    if format == 0 {
        return Err("it names no format".into());
    }
    let contents = match (restoring, emptied) {
        (true, _) => Contents::BeingRestored,
        (false, true) => Contents::Emptied,
        (false, false) => Contents::Whole,
    };
    Ok(Header { format, id: ClusterId(id), epoch, contents })
}

pub(crate) fn encode_leader(machine: &MachineId) -> Vec<u8> {
    pb::Leader { machine: machine.to_string() }.encode_to_vec()
}

pub(crate) fn decode_leader(bytes: &[u8]) -> Result<MachineId, Damage> {
    Ok(pb::Leader::decode(bytes)?.machine.parse()?)
}

pub(crate) fn encode_fence(machine: &MachineId, instance: &str) -> Vec<u8> {
    pb::Fence { machine: machine.to_string(), instance: instance.to_owned() }.encode_to_vec()
}

/// The holder's machine and instance.
pub(crate) fn decode_fence(bytes: &[u8]) -> Result<(MachineId, String), Damage> {
    let pb::Fence { machine, instance } = Message::decode(bytes)?;
    Ok((machine.parse()?, instance))
}

pub(crate) fn encode_text(file: &UnitFile) -> Vec<u8> {
    let systemd_reading = file.reading().needs_mark();
    pb::Text { contents: file.text().to_owned(), systemd_reading }.encode_to_vec()
}

pub(crate) fn decode_text(id: TextId, bytes: &[u8]) -> Result<Arc<UnitFile>, Damage> {
    let pb::Text { contents, systemd_reading } = Message::decode(bytes)?;
    let file = UnitFile::parse_as(contents, fleet_model::Reading::of_stored(systemd_reading))?;
    if file.id() != id {
        return Err("it does not match its checksum".into());
    }
    Ok(Arc::new(file))
}

fn stored_intent(Intent { text, state, run, request, is_put_back }: &Intent) -> Option<pb::Intent> {
    let (text, state) = (text.0.to_vec(), number(&STATES, *state));
    Some(pb::Intent { text, state, run: run.0, request: request.0, put_back: *is_put_back })
}

fn intent(stored: Option<pb::Intent>) -> Result<Intent, Damage> {
    let pb::Intent { text, state, run, request, put_back } = stored.ok_or("it holds no intent")?;
    let (text, state) = (TextId::try_from(&*text)?, meaning(&STATES, state)?);
    Ok(Intent { text, state, run: Nonce(run), request: Nonce(request), is_put_back: put_back })
}

pub(crate) fn encode_unit(intent: &Intent, tags: &Ownership) -> Vec<u8> {
    let [owner, rolling] = [&tags.owner, &tags.rolling]
        .map(|name| name.as_ref().map(StackName::to_string).unwrap_or_default());
    pb::Unit { intent: stored_intent(intent), owner, ignored: tags.ignored, rolling }
        .encode_to_vec()
}

pub(crate) fn decode_unit(bytes: &[u8]) -> Result<(Intent, Ownership), Damage> {
    let pb::Unit { intent: stored, owner, ignored, rolling } = Message::decode(bytes)?;
    let [owner, rolling] =
        [owner, rolling].map(|name| (!name.is_empty()).then(|| name.parse()).transpose());
    Ok((intent(stored)?, Ownership { owner: owner?, ignored, rolling: rolling? }))
}

fn stored_run(FinishedRun { hash, run }: FinishedRun) -> pb::FinishedRun {
    pb::FinishedRun { hash: hash.to_bytes(), run: run.0 }
}

fn read_run(pb::FinishedRun { hash, run }: pb::FinishedRun) -> Result<FinishedRun, Damage> {
    Ok(FinishedRun { hash: Version::try_from(&*hash)?, run: Nonce(run) })
}

fn stored_history(history: History) -> Option<pb::History> {
    (history != History::default()).then(|| pb::History {
        last_trigger: history.last_trigger,
        finished: history.finished.map(stored_run),
        never_run: history.has_never_run,
    })
}

fn read_history(stored: Option<pb::History>) -> Result<History, Damage> {
    let pb::History { last_trigger, finished, never_run } = stored.unwrap_or_default();
    let finished = finished.map(read_run).transpose()?;
    Ok(History { last_trigger, finished, has_never_run: never_run })
}

pub(crate) fn encode_assignment(Assigned { intent, history }: Assigned) -> Vec<u8> {
    pb::Assignment { intent: stored_intent(&intent), history: stored_history(history) }
        .encode_to_vec()
}

pub(crate) fn decode_assignment(bytes: &[u8]) -> Result<Assigned, Damage> {
    let stored = pb::Assignment::decode(bytes)?;
    Ok(Assigned { intent: intent(stored.intent)?, history: read_history(stored.history)? })
}

pub(crate) fn encode_global(intent: &Intent, Rank { never_started, turn }: Rank) -> Vec<u8> {
    pb::Global { intent: stored_intent(intent), never_started, turn }.encode_to_vec()
}

pub(crate) fn decode_global(bytes: &[u8]) -> Result<(Intent, Rank), Damage> {
    let pb::Global { intent: stored, never_started, turn } = Message::decode(bytes)?;
    Ok((intent(stored)?, Rank { never_started, turn }))
}

pub(crate) fn encode_placement(placement: &Placement) -> Vec<u8> {
    let site = Some(match &placement.site {
        Location::On(machine) => pb::placement::Site::Machine(machine.to_string()),
        Location::Nowhere(wait) => pb::placement::Site::Wait(number(&WAITS, *wait)),
    });
    let refusals = placement.refused_by.iter().map(|(machine, Refusal { kind, detail })| {
        let phase = number(&PHASES, Phase::Refused(*kind));
        (machine.to_string(), pb::placement::Refusal { phase, detail: detail.clone() })
    });
    let (request, reason) = (placement.request.0, placement.reason.clone());
    let tied_to = placement.tied_to.as_ref().map(MachineId::to_string).unwrap_or_default();
    let history = stored_history(placement.history);
    pb::Placement { request, site, reason, refused_by: refusals.collect(), tied_to, history }
        .encode_to_vec()
}

pub(crate) fn decode_placement(bytes: &[u8]) -> Result<Placement, Damage> {
    let pb::Placement { request, site, reason, refused_by, tied_to, history } =
        Message::decode(bytes)?;
    let site = match site.ok_or("it names no site")? {
        pb::placement::Site::Machine(machine) => Location::On(machine.parse()?),
        pb::placement::Site::Wait(wait) => Location::Nowhere(meaning(&WAITS, wait)?),
    };
    let refusals = refused_by.into_iter().map(|(machine, refusal)| {
        let Phase::Refused(kind) = meaning(&PHASES, refusal.phase)? else {
            return Err(Damage::from("a refusal has the wrong phase"));
        };
        Ok((machine.parse()?, Refusal { kind, detail: refusal.detail }))
    });
    let refused_by = refusals.collect::<Result<_, _>>()?;
    let tied_to = (!tied_to.is_empty()).then(|| tied_to.parse()).transpose()?;
    let history = read_history(history)?;
    Ok(Placement { request: Nonce(request), site, reason, tied_to, refused_by, history })
}

pub(crate) fn encode_status(status: &UnitStatus) -> Vec<u8> {
    let UnitStatus {
        request,
        phase,
        detail,
        installed,
        started,
        last_trigger,
        finished,
        is_running_job,
        is_failed_run,
    } = status.clone();
    let installed = installed.map(|(hash, SystemdState { load, active, sub })| {
        pb::status::Installed { hash: hash.to_bytes(), load, active, sub }
    });
    let preparing = phase == Phase::Preparing;
    let phase = number(&PHASES, if preparing { Phase::Loading } else { phase });
    pb::Status {
        request: request.0,
        phase,
        detail,
        installed,
        started,
        last_trigger,
        finished: finished.map(stored_run),
        running_job: is_running_job,
        failed_run: is_failed_run,
        preparing,
    }
    .encode_to_vec()
}

pub(crate) fn decode_status(bytes: &[u8]) -> Result<UnitStatus, Damage> {
    let pb::Status {
        request,
        phase,
        detail,
        installed,
        started,
        last_trigger,
        finished,
        running_job,
        failed_run,
        preparing,
    } = Message::decode(bytes)?;
    let installed = installed.map(|pb::status::Installed { hash, load, active, sub }| {
        Version::try_from(&*hash).map(|hash| (hash, SystemdState { load, active, sub }))
    });
    let (phase, installed) = (meaning(&PHASES, phase)?, installed.transpose()?);
    let phase = if preparing { Phase::Preparing } else { phase };
    Ok(UnitStatus {
        request: Nonce(request),
        phase,
        detail,
        installed,
        started,
        last_trigger,
        finished: finished.map(read_run).transpose()?,
        is_running_job: running_job,
        is_failed_run: failed_run,
    })
}

pub(crate) fn encode_presence(presence: &Presence) -> Vec<u8> {
    let Presence {
        hostname,
        public_ip,
        metadata,
        resources,
        version,
        instance,
        serves_logs,
        feature_level,
    } = presence.clone();
    let resources = resources.to_pairs();
    let public_ip = public_ip.map(|ip| ip.to_string()).unwrap_or_default();
    pb::Presence {
        hostname,
        public_ip,
        metadata,
        resources,
        version,
        instance,
        serves_logs,
        feature_level: feature_level.number(),
    }
    .encode_to_vec()
}

pub(crate) fn decode_presence(bytes: &[u8]) -> Result<Presence, Damage> {
    let pb::Presence {
        hostname,
        public_ip,
        metadata,
        resources,
        version,
        instance,
        serves_logs,
        feature_level,
    } = Message::decode(bytes)?;
    let public_ip = (!public_ip.is_empty()).then(|| public_ip.parse()).transpose()?;
    let resources = Resources::from_pairs(resources.iter().map(|(name, n)| (&**name, &**n)))?;
    Ok(Presence {
        hostname,
        public_ip,
        metadata,
        resources,
        version,
        instance,
        serves_logs,
        feature_level: fleet_model::FeatureLevel::from_stored(feature_level),
    })
}

pub(crate) fn encode_attendance(attendance: Liveness) -> Vec<u8> {
    pb::RosterEntry { attendance: number(&ATTENDANCES, attendance) }.encode_to_vec()
}

pub(crate) fn decode_attendance(bytes: &[u8]) -> Result<Liveness, Damage> {
    Ok(meaning(&ATTENDANCES, pb::RosterEntry::decode(bytes)?.attendance)?)
}

pub(crate) fn encode_lost(since: u64) -> Vec<u8> {
    pb::Lost { since }.encode_to_vec()
}

pub(crate) fn decode_lost(bytes: &[u8]) -> Result<u64, Damage> {
    Ok(pb::Lost::decode(bytes)?.since)
}

pub(crate) fn encode_settings(settings: &MachineSettings) -> Vec<u8> {
    let metadata = settings.metadata.clone().into_iter();
    let metadata = metadata.map(|(key, value)| (key, value.unwrap_or_default())).collect();
    let drained_by = settings.drained_by.map_or(0, |id| id.0);
    pb::MachineSettings { metadata, cordoned: settings.cordoned, drained_by }.encode_to_vec()
}

pub(crate) fn decode_settings(bytes: &[u8]) -> Result<MachineSettings, Damage> {
    let pb::MachineSettings { metadata, cordoned, drained_by } = Message::decode(bytes)?;
    let metadata =
        metadata.into_iter().map(|(key, value)| (key, Some(value).filter(|v| !v.is_empty())));
    let drained_by = (drained_by > 0).then_some(OperationId(drained_by));
    Ok(MachineSettings { metadata: metadata.collect(), cordoned, drained_by })
}

pub(crate) fn encode_vacancy(drained_by: OperationId) -> Vec<u8> {
    pb::Vacancy { drained_by: drained_by.0 }.encode_to_vec()
}

pub(crate) fn decode_vacancy(bytes: &[u8]) -> Result<OperationId, Damage> {
    Ok(OperationId(pb::Vacancy::decode(bytes)?.drained_by))
}

pub(crate) fn encode_trouble(trouble: MachineCondition) -> Vec<u8> {
    pb::Trouble { kind: number(&TROUBLES, trouble) }.encode_to_vec()
}

pub(crate) fn decode_trouble(bytes: &[u8]) -> Result<MachineCondition, Damage> {
    Ok(meaning(&TROUBLES, pb::Trouble::decode(bytes)?.kind)?)
}

pub(crate) fn encode_policy(headroom: Option<&FailureDomain>) -> Vec<u8> {
    pb::Policy { headroom: headroom.map(ToString::to_string).unwrap_or_default() }.encode_to_vec()
}

pub(crate) fn decode_policy(bytes: &[u8]) -> Result<Option<FailureDomain>, Damage> {
    let pb::Policy { headroom } = Message::decode(bytes)?;
    Ok((!headroom.is_empty()).then(|| headroom.parse()).transpose()?)
}

pub(crate) fn encode_operation(operation: &Operation) -> Vec<u8> {
    v1::Operation::from(operation).encode_to_vec()
}

pub(crate) fn decode_operation(bytes: &[u8]) -> Result<Operation, Damage> {
    Ok(v1::Operation::decode(bytes)?.try_into()?)
}

pub(crate) fn encode_step(step: &Step) -> Vec<u8> {
    v1::Step::from(step).encode_to_vec()
}

pub(crate) fn decode_step(bytes: &[u8]) -> Result<Step, Damage> {
    Ok(v1::Step::decode(bytes)?.try_into()?)
}

pub(crate) fn encode_stack(stack: &Stack) -> Vec<u8> {
    v1::Stack::from(stack).encode_to_vec()
}

pub(crate) fn decode_stack(bytes: &[u8]) -> Result<Stack, Damage> {
    Ok(v1::Stack::decode(bytes)?.try_into()?)
}

pub(crate) fn encode_revision(revision: &Revision) -> Vec<u8> {
    v1::Revision::from(revision).encode_to_vec()
}

pub(crate) fn decode_revision(bytes: &[u8]) -> Result<Arc<Revision>, Damage> {
    Ok(Arc::new(v1::Revision::decode(bytes)?.try_into()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_enum_value_survives_storage() {
        let text = TextId::try_from(&[7; 32][..]).unwrap();
        let finished = Some(FinishedRun { hash: Version::default(), run: Nonce(8) });
        let history = History { last_trigger: Some(4), finished, has_never_run: true };
        for (state, _) in STATES {
            let intent =
                Intent { text, state, run: Nonce(1), request: Nonce(u64::MAX), is_put_back: true };
            let rank = Rank { never_started: true, turn: 3 };
            let tags = Ownership {
                owner: "db".parse().ok(),
                ignored: true,
                rolling: "a@.service".parse().ok(),
            };
            assert_eq!(decode_unit(&encode_unit(&intent, &tags)), Ok((intent, tags)));
            let assigned = Assigned { intent, history };
            assert_eq!(decode_assignment(&encode_assignment(assigned)), Ok(assigned));
            assert_eq!(decode_global(&encode_global(&intent, rank)), Ok((intent, rank)));
        }
        for (phase, _) in PHASES {
            let installed = Some((Version::try_from(&[9; 20][..]).unwrap(), Default::default()));
            let status = UnitStatus {
                request: Nonce(2),
                phase,
                detail: "why".into(),
                installed,
                started: Some(5),
                last_trigger: Some(6),
                finished,
                is_running_job: true,
                is_failed_run: true,
            };
            assert_eq!(decode_status(&encode_status(&status)), Ok(status));
        }
        let machine: MachineId = "m1".parse().unwrap();
        let sites = WAITS.map(|(wait, _)| Location::Nowhere(wait));
        for site in sites.into_iter().chain([Location::On(machine.clone())]) {
            let refusal = Refusal { kind: RefusalKind::NameTaken, detail: "taken".into() };
            let refused_by = [(machine.clone(), refusal)].into();
            let placement = Placement {
                request: Nonce(2),
                site,
                reason: "why".into(),
                tied_to: Some(machine.clone()),
                refused_by,
                history,
            };
            assert_eq!(decode_placement(&encode_placement(&placement)), Ok(placement));
        }
    }

    #[test]
    fn an_empty_or_altered_record_is_damage_and_not_a_default() {
        assert!(decode_unit(b"").is_err() && decode_assignment(b"garbage").is_err());
        assert!(decode_cluster(b"").is_err() && decode_status(b"").is_err());
        let [stored, other] = ["[A]\nb=1", "[A]\nb=2"].map(|text| UnitFile::parse(text).unwrap());
        assert!(decode_text(stored.id(), &encode_text(&stored)).is_ok());
        assert!(decode_text(stored.id(), &encode_text(&other)).is_err());
    }
}
