//! `machine/MACHINE`: what operators have set for a machine. It outlives the machine's daemon.

use fleet_model::{MachineId, MachineSettings, RecordChange, Transition};
use fleet_proto::codec::{decode_settings, encode_settings};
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
        encode_settings(settings)
    }

    fn from_message(_: &Self::Id, stored: Self::Message) -> Result<Self::Value, DecodeError> {
        decode_settings(stored)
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
