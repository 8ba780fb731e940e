//! `alive/MACHINE`: what a running daemon says of its machine. It ends with the machine's session.

use fleet_model::{MachineId, Presence, RecordChange, Transition};
use fleet_proto::codec::{decode_presence, encode_presence};
use fleet_proto::records as pb;

use crate::records::Records;
use crate::schema::catalog::register;
use crate::schema::kind::{AgentAccess, DecodeError, InBackups, Kind, Share, Topic};

pub(crate) struct PresenceRecord;
register!(PresenceRecord);

impl Kind for PresenceRecord {
    type Id = MachineId;
    type Value = Presence;
    type Message = pb::Presence;

    const FOLDER: &'static str = "alive/";
    const TOPICS: &'static [Topic] = &[Topic::Machines, Topic::Statuses];
    const AGENT: AgentAccess = AgentAccess::Writes(Share::OwnKey);
    const BACKUP: InBackups = InBackups::No;

    fn to_message(presence: &Self::Value) -> Self::Message {
        encode_presence(presence)
    }

    fn from_message(_: &Self::Id, stored: Self::Message) -> Result<Self::Value, DecodeError> {
        decode_presence(stored)
    }

    fn change(machine: &Self::Id, _: Transition<&Self::Value>) -> RecordChange {
        RecordChange::Machine(machine.clone())
    }
}

impl Records {
    /// Whether the machine has a session. A record that cannot be read still shows that it has.
    pub fn is_alive(&self, machine: &MachineId) -> bool {
        self.table::<PresenceRecord>().exists(machine)
    }

    pub fn presence(&self, machine: &MachineId) -> Option<&Presence> {
        self.table::<PresenceRecord>().get(machine)
    }
}
