//! `leader`: which machine leads. The record ends with that machine's session.

use fleet_model::{MachineId, RecordChange, Transition};
use fleet_proto::records as pb;

use crate::schema::catalog::register;
use crate::schema::ids::Singleton;
use crate::schema::kind::{AgentAccess, DecodeError, InBackups, Kind, Topic};

pub(crate) struct LeaderRecord;
register!(LeaderRecord);

impl Kind for LeaderRecord {
    type Id = Singleton;
    type Value = MachineId;
    type Message = pb::Leader;

    const FOLDER: &'static str = "leader";
    const TOPICS: &'static [Topic] = &[];
    const AGENT: AgentAccess = AgentAccess::LooksUp;
    const BACKUP: InBackups = InBackups::No;
    const IS_CACHED: bool = false;

    fn to_message(machine: &Self::Value) -> Self::Message {
        pb::Leader { machine: machine.to_string() }
    }

    fn from_message(_: &Self::Id, stored: Self::Message) -> Result<Self::Value, DecodeError> {
        Ok(stored.machine.parse()?)
    }

    fn change(_: &Self::Id, _: Transition<&Self::Value>) -> RecordChange {
        RecordChange::PlanInput
    }
}
