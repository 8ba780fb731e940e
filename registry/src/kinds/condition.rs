//! `trouble/MACHINE`: why a live machine is not doing its job. It ends with the machine's session.

use fleet_model::{MachineCondition, MachineId, RecordChange, Transition};
use fleet_proto::codec::{decode_condition, encode_condition};
use fleet_proto::records as pb;

use crate::records::Records;
use crate::schema::catalog::register;
use crate::schema::kind::{AgentAccess, DecodeError, InBackups, Kind, Share, Topic};

pub(crate) struct ConditionRecord;
register!(ConditionRecord);

impl Kind for ConditionRecord {
    type Id = MachineId;
    type Value = MachineCondition;
    type Message = pb::Trouble;

    const FOLDER: &'static str = "trouble/";
    const TOPICS: &'static [Topic] = &[Topic::Machines];
    const AGENT: AgentAccess = AgentAccess::Reports(Share::OwnKey);
    const BACKUP: InBackups = InBackups::No;

    fn to_message(condition: &Self::Value) -> Self::Message {
        encode_condition(condition)
    }

    fn from_message(_: &Self::Id, stored: Self::Message) -> Result<Self::Value, DecodeError> {
        decode_condition(stored)
    }

    fn change(machine: &Self::Id, values: Transition<&Self::Value>) -> RecordChange {
        RecordChange::Condition(machine.clone(), values.after.copied())
    }
}

impl Records {
    pub fn conditions(&self) -> impl Iterator<Item = (&MachineId, MachineCondition)> {
        self.table::<ConditionRecord>().iter().map(|(machine, condition)| (machine, *condition))
    }
}
