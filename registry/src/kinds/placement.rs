//! `placement/NAME`: where the leader has put a regular unit, or why it has found no machine.

use fleet_model::{
    Location, MachineId, Nonce, Phase, Placement, RecordChange, Refusal, RefusalKind, Transition,
    UnitName, WaitReason,
};
use fleet_proto::codec::{PHASES, decode_history, encode_history};
use fleet_proto::{format_optional, parse_optional};
use fleet_proto::{meaning, number, records as pb};

use crate::records::Records;
use crate::schema::catalog::register;
use crate::schema::kind::{AgentAccess, DecodeError, InBackups, Kind, Topic};

pub(super) const WAIT_REASONS: [(WaitReason, pb::placement::Wait); 4] = [
    (WaitReason::Unloaded, pb::placement::Wait::Unloaded),
    (WaitReason::Unplaced, pb::placement::Wait::Unplaced),
    (WaitReason::Displaced, pb::placement::Wait::Displaced),
    (WaitReason::NameTaken, pb::placement::Wait::NameTaken),
];

pub(crate) struct PlacementRecord;
register!(PlacementRecord);

impl Kind for PlacementRecord {
    type Id = UnitName;
    type Value = Placement;
    type Message = pb::Placement;

    const FOLDER: &'static str = "placement/";
    const TOPICS: &'static [Topic] = &[];
    const AGENT: AgentAccess = AgentAccess::None;
    const BACKUP: InBackups = InBackups::Replaced { message: "fleet.records.Placement" };
    const IS_SMALL: bool = true;

    fn to_message(placement: &Self::Value) -> Self::Message {
        let site = match &placement.location {
            Location::On(machine) => pb::placement::Site::Machine(machine.to_string()),
            Location::Nowhere(reason) => pb::placement::Site::Wait(number(&WAIT_REASONS, *reason)),
        };
        pb::Placement {
            request: placement.request.0,
            site: Some(site),
            reason: placement.reason.clone(),
            refused_by: placement.refused_by.iter().map(encode_refusal).collect(),
            tied_to: format_optional(placement.tied_to.as_ref()),
            history: encode_history(placement.history),
        }
    }

    fn from_message(_: &Self::Id, stored: Self::Message) -> Result<Self::Value, DecodeError> {
        let location = match stored.site.ok_or("it names no site")? {
            pb::placement::Site::Machine(machine) => Location::On(machine.parse()?),
            pb::placement::Site::Wait(reason) => Location::Nowhere(meaning(&WAIT_REASONS, reason)?),
        };
        Ok(Placement {
            request: Nonce(stored.request),
            location,
            reason: stored.reason,
            tied_to: parse_optional(&stored.tied_to)?,
            refused_by: stored
                .refused_by
                .into_iter()
                .map(decode_refusal)
                .collect::<Result<_, _>>()?,
            history: decode_history(stored.history)?,
        })
    }

    fn change(name: &Self::Id, values: Transition<&Self::Value>) -> RecordChange {
        RecordChange::Placement(name.clone(), values.boxed())
    }
}

fn encode_refusal((machine, refusal): (&MachineId, &Refusal)) -> (String, pb::placement::Refusal) {
    let keeps_failing = refusal.kind == RefusalKind::KeepsFailing;
    let kind = if keeps_failing { RefusalKind::NotAdmitted } else { refusal.kind };
    let phase = number(&PHASES, Phase::Refused(kind));
    let detail = refusal.detail.clone();
    (machine.to_string(), pb::placement::Refusal { phase, detail, keeps_failing })
}

fn decode_refusal(
    (machine, stored): (String, pb::placement::Refusal),
) -> Result<(MachineId, Refusal), DecodeError> {
    let Phase::Refused(kind) = meaning(&PHASES, stored.phase)? else {
        return Err("a refusal has the wrong phase".into());
    };
    let kind = if stored.keeps_failing { RefusalKind::KeepsFailing } else { kind };
    Ok((machine.parse()?, Refusal { kind, detail: stored.detail }))
}

impl Records {
    pub fn placement(&self, name: &UnitName) -> Option<&Placement> {
        self.table::<PlacementRecord>().get(name)
    }

    pub fn placements(&self) -> impl Iterator<Item = (&UnitName, &Placement)> {
        self.table::<PlacementRecord>().iter()
    }
}
