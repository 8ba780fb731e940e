//! `fence/NAME`: the lock that keeps a fenced unit on one machine. It ends with its holder's session.

use fleet_model::{MachineId, RecordChange, Transition, UnitName};
use fleet_proto::records as pb;

use crate::schema::catalog::register;
use crate::schema::kind::{AgentAccess, DecodeError, InBackups, Kind, Share, Topic};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct LockHolder {
    pub machine: MachineId,
    /// This tells a restarted daemon from a second host with the same machine ID.
    pub instance: String,
}

pub(crate) struct FenceRecord;
register!(FenceRecord);

impl Kind for FenceRecord {
    type Id = UnitName;
    type Value = LockHolder;
    type Message = pb::Fence;

    const FOLDER: &'static str = "fence/";
    const TOPICS: &'static [Topic] = &[];
    const AGENT: AgentAccess = AgentAccess::Writes(Share::All);
    const BACKUP: InBackups = InBackups::No;
    const IS_CACHED: bool = false;

    fn to_message(holder: &Self::Value) -> Self::Message {
        pb::Fence { machine: holder.machine.to_string(), instance: holder.instance.clone() }
    }

    fn from_message(_: &Self::Id, stored: Self::Message) -> Result<Self::Value, DecodeError> {
        Ok(LockHolder { machine: stored.machine.parse()?, instance: stored.instance })
    }

    fn change(_: &Self::Id, _: Transition<&Self::Value>) -> RecordChange {
        RecordChange::Unrelated
    }
}
