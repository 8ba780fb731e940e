//! `machine/MACHINE`: what operators have set for a machine. It outlives the machine's daemon.

use fleet_model::{MachineId, MachineSettings, OperationId, RecordChange, Transition};
use fleet_proto::records as pb;

use crate::records::Records;
use crate::schema::catalog::register;
use crate::schema::kind::{AgentAccess, DecodeError, InBackups, Kind, Share, Topic};

pub(crate) struct SettingsRecord;
register!(SettingsRecord);

impl Kind for SettingsRecord {
    type Id = MachineId;
    type Value = MachineSettings;
    type Message = pb::MachineSettings;

    const FOLDER: &'static str = "machine/";
    const TOPICS: &'static [Topic] = &[Topic::Machines];
    const AGENT: AgentAccess = AgentAccess::Follows(Share::OwnKey);
    const BACKUP: InBackups = InBackups::Replaced { message: "fleet.records.MachineSettings" };

    fn to_message(settings: &Self::Value) -> Self::Message {
        let metadata = settings.metadata.iter();
        let metadata =
            metadata.map(|(key, value)| (key.clone(), value.clone().unwrap_or_default()));
        pb::MachineSettings {
            metadata: metadata.collect(),
            cordoned: settings.cordoned,
            drained_by: settings.drained_by.map_or(0, |id| id.0),
        }
    }

    fn from_message(_: &Self::Id, stored: Self::Message) -> Result<Self::Value, DecodeError> {
        let unless_empty = |value: String| (!value.is_empty()).then_some(value);
        let metadata = stored.metadata.into_iter().map(|(key, value)| (key, unless_empty(value)));
        Ok(MachineSettings {
            metadata: metadata.collect(),
            cordoned: stored.cordoned,
            drained_by: (stored.drained_by > 0).then_some(OperationId(stored.drained_by)),
        })
    }

    fn change(machine: &Self::Id, _: Transition<&Self::Value>) -> RecordChange {
        RecordChange::Machine(machine.clone())
    }
}

impl Records {
    pub fn settings(&self, machine: &MachineId) -> Option<&MachineSettings> {
        self.table::<SettingsRecord>().get(machine)
    }

    /// The machines that are cordoned, whether they are alive or not.
    pub fn cordoned(&self) -> impl Iterator<Item = &MachineId> {
        let all = self.table::<SettingsRecord>().iter();
        all.filter(|(_, settings)| settings.cordoned).map(|(machine, _)| machine)
    }
}
