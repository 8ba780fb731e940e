//! `staged/MACHINE/NAME`: the version of a global that a rollout has given one machine ahead of the
//! others.

use fleet_model::{RecordChange, Transition};
use fleet_proto::records as pb;

use super::global::{GlobalRecord, StoredGlobal};
use crate::schema::catalog::register;
use crate::schema::ids::UnitOnMachine;
use crate::schema::kind::{AgentAccess, DecodeError, InBackups, Kind, Share, Topic};

pub(crate) struct StagedRecord;
register!(StagedRecord);

impl Kind for StagedRecord {
    type Id = UnitOnMachine;
    type Value = StoredGlobal;
    type Message = pb::Global;

    const FOLDER: &'static str = "staged/";
    const TOPICS: &'static [Topic] = &[];
    const AGENT: AgentAccess = AgentAccess::Follows(Share::OwnFolder);
    const BACKUP: InBackups = InBackups::Replaced { message: "fleet.records.Global" };

    fn to_message(global: &Self::Value) -> Self::Message {
        GlobalRecord::to_message(global)
    }

    fn from_message(id: &Self::Id, stored: Self::Message) -> Result<Self::Value, DecodeError> {
        GlobalRecord::from_message(&id.unit, stored)
    }

    fn change(id: &Self::Id, _: Transition<&Self::Value>) -> RecordChange {
        RecordChange::Machine(id.machine.clone())
    }
}
