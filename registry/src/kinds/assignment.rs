//! `assignment/MACHINE/NAME`: the leader's instruction to one machine to hold a regular unit.

use fleet_model::{History, Intent, RecordChange, Transition, UnitName};
use fleet_proto::codec::{decode_history, decode_intent, encode_history, encode_intent};
use fleet_proto::records as pb;

use crate::records::Records;
use crate::schema::catalog::register;
use crate::schema::ids::UnitOnMachine;
use crate::schema::kind::{AgentAccess, DecodeError, InBackups, Kind, Share, Topic};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct StoredAssignment {
    pub intent: Intent,
    pub history: History,
}

pub(crate) struct AssignmentRecord;
register!(AssignmentRecord);

impl Kind for AssignmentRecord {
    type Id = UnitOnMachine;
    type Value = StoredAssignment;
    type Message = pb::Assignment;

    const FOLDER: &'static str = "assignment/";
    const TOPICS: &'static [Topic] = &[];
    const AGENT: AgentAccess = AgentAccess::Follows(Share::OwnFolder);
    const BACKUP: InBackups = InBackups::Replaced { message: "fleet.records.Assignment" };
    const IS_SMALL: bool = true;

    fn to_message(StoredAssignment { intent, history }: &Self::Value) -> Self::Message {
        pb::Assignment { intent: Some(encode_intent(intent)), history: encode_history(*history) }
    }

    fn from_message(_: &Self::Id, stored: Self::Message) -> Result<Self::Value, DecodeError> {
        Ok(StoredAssignment {
            intent: decode_intent(stored.intent)?,
            history: decode_history(stored.history)?,
        })
    }

    fn change(id: &Self::Id, _: Transition<&Self::Value>) -> RecordChange {
        RecordChange::Assignment(id.unit.clone())
    }
}

impl Records {
    /// How many machines the unit is assigned to. It has two while it moves.
    pub fn count_assignments(&self, name: &UnitName) -> usize {
        self.table::<AssignmentRecord>().of_unit(name).count()
    }
}
