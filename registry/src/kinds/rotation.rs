//! `rotation`: the latest replacement of the certificate authority.
//!
//! Backups leave it out, because a restore must not bring an old authority back.

use fleet_model::{RecordChange, Rotation, Transition};
use fleet_proto::v1;

use crate::records::Records;
use crate::schema::catalog::register;
use crate::schema::ids::Singleton;
use crate::schema::kind::{AgentAccess, DecodeError, InBackups, Kind, Topic};

pub(crate) struct RotationRecord;
register!(RotationRecord);

impl Kind for RotationRecord {
    type Id = Singleton;
    type Value = Rotation;
    type Message = v1::Rotation;

    const FOLDER: &'static str = "rotation";
    const TOPICS: &'static [Topic] = &[Topic::Rotation];
    const AGENT: AgentAccess = AgentAccess::None;
    const BACKUP: InBackups = InBackups::No;

    fn to_message(value: &Self::Value) -> Self::Message {
        value.clone().into()
    }

    fn from_message(_: &Self::Id, stored: Self::Message) -> Result<Self::Value, DecodeError> {
        Ok(stored.try_into()?)
    }

    fn change(_: &Self::Id, _: Transition<&Self::Value>) -> RecordChange {
        RecordChange::Unrelated
    }
}

impl Records {
    pub fn rotation(&self) -> Option<&Rotation> {
        self.table::<RotationRecord>().get(&Singleton)
    }
}
