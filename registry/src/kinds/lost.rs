//! `lost/MACHINE`: when the leader gave a machine up, in seconds since 1970.
//!
//! Such a machine may only be cut off, and then it goes on running its globals as they were. A
//! command that changes a global names these machines, as it cannot have reached them.

use fleet_model::{MachineId, RecordChange, Transition};
use fleet_proto::records as pb;

use super::roster::RosterRecord;
use crate::records::Records;
use crate::schema::catalog::register;
use crate::schema::kind::{AgentAccess, DecodeError, InBackups, Kind, Topic};

pub(crate) struct LostRecord;
register!(LostRecord);

impl Kind for LostRecord {
    type Id = MachineId;
    type Value = u64;
    type Message = pb::Lost;

    const FOLDER: &'static str = "lost/";
    const TOPICS: &'static [Topic] = &[Topic::Machines];
    const AGENT: AgentAccess = AgentAccess::None;
    const BACKUP: InBackups = InBackups::No;

    fn to_message(since: &Self::Value) -> Self::Message {
        pb::Lost { since: *since }
    }

    fn from_message(_: &Self::Id, stored: Self::Message) -> Result<Self::Value, DecodeError> {
        Ok(stored.since)
    }

    fn change(_: &Self::Id, _: Transition<&Self::Value>) -> RecordChange {
        RecordChange::PlanInput
    }
}

impl Records {
    /// The machines that the leader has given up lately, and that have not come back.
    pub fn lost(&self) -> impl Iterator<Item = &MachineId> {
        let roster = self.table::<RosterRecord>();
        let is_back = |machine| self.is_alive(machine) || roster.get(machine).is_some();
        self.table::<LostRecord>().ids().filter(move |machine| !is_back(machine))
    }
}
