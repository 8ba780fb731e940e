//! `rotation-request`: a rotation has been asked for, and has yet to begin.

use fleet_model::{RecordChange, Transition};

use crate::records::Records;
use crate::schema::catalog::register;
use crate::schema::ids::Singleton;
use crate::schema::kind::{AgentAccess, DecodeError, InBackups, Kind, Topic};

pub(crate) struct RotationRequestRecord;
register!(RotationRequestRecord);

impl Kind for RotationRequestRecord {
    type Id = Singleton;
    type Value = ();
    type Message = ();

    const FOLDER: &'static str = "rotation-request";
    const TOPICS: &'static [Topic] = &[Topic::Rotation];
    const AGENT: AgentAccess = AgentAccess::None;
    const BACKUP: InBackups = InBackups::No;

    fn to_message((): &Self::Value) -> Self::Message {}

    fn from_message(_: &Self::Id, (): Self::Message) -> Result<Self::Value, DecodeError> {
        Ok(())
    }

    fn change(_: &Self::Id, _: Transition<&Self::Value>) -> RecordChange {
        RecordChange::Unrelated
    }
}

impl Records {
    pub fn is_rotation_requested(&self) -> bool {
        self.table::<RotationRequestRecord>().exists(&Singleton)
    }
}
