//! `alive/MACHINE`: what a running daemon says of its machine. It ends with the machine's session.

use fleet_model::{FeatureLevel, MachineId, Presence, RecordChange, Resources, Transition};
use fleet_proto::records as pb;

use super::fields::{or_empty, parse_unless_empty};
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
        pb::Presence {
            hostname: presence.hostname.clone(),
            public_ip: or_empty(presence.public_ip),
            metadata: presence.metadata.clone(),
            resources: presence.resources.to_pairs(),
            version: presence.version.clone(),
            instance: presence.instance.clone(),
            serves_logs: presence.serves_logs,
            feature_level: presence.feature_level.number(),
        }
    }

    fn from_message(_: &Self::Id, stored: Self::Message) -> Result<Self::Value, DecodeError> {
        let amounts = stored.resources.iter().map(|(name, amount)| (&**name, &**amount));
        Ok(Presence {
            hostname: stored.hostname,
            public_ip: parse_unless_empty(&stored.public_ip)?,
            metadata: stored.metadata,
            resources: Resources::from_pairs(amounts)?,
            version: stored.version,
            instance: stored.instance,
            serves_logs: stored.serves_logs,
            feature_level: FeatureLevel::from_stored(stored.feature_level),
        })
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
