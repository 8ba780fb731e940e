//! `rotated/MACHINE`: the step of a rotation that a host has last taken.

use fleet_model::{MachineId, RecordChange, RotationProgress, Transition};
use fleet_proto::v1;

use crate::schema::catalog::register;
use crate::schema::kind::{AgentAccess, DecodeError, InBackups, Kind, Topic};

pub(crate) struct RotatedRecord;
register!(RotatedRecord);

impl Kind for RotatedRecord {
    type Id = MachineId;
    type Value = RotationProgress;
    type Message = v1::RotationProgress;

    const FOLDER: &'static str = "rotated/";
    const TOPICS: &'static [Topic] = &[];
    const AGENT: AgentAccess = AgentAccess::None;
    const BACKUP: InBackups = InBackups::No;

    fn to_message(value: &Self::Value) -> Self::Message {
        value.clone().into()
    }

    fn from_message(_: &Self::Id, stored: Self::Message) -> Result<Self::Value, DecodeError> {
        Ok(stored.try_into()?)
    }

    fn change(_: &Self::Id, _: Transition<&Self::Value>) -> RecordChange {
        RecordChange::Unrelated
    }
}
