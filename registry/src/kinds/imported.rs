//! `imported/NAME`: the unit has been imported from fleet. This keeps a second import from bringing
//! back a unit that has since been destroyed.

use fleet_model::{RecordChange, Transition, UnitName};
use fleet_proto::records as pb;

use crate::records::Records;
use crate::schema::catalog::register;
use crate::schema::kind::{AgentAccess, DecodeError, InBackups, Kind, Topic};

pub(crate) struct ImportedRecord;
register!(ImportedRecord);

impl Kind for ImportedRecord {
    type Id = UnitName;
    type Value = ();
    type Message = pb::Mark;

    const FOLDER: &'static str = "imported/";
    const TOPICS: &'static [Topic] = &[];
    const AGENT: AgentAccess = AgentAccess::None;
    const BACKUP: InBackups = InBackups::Replaced { message: "fleet.records.Mark" };

    fn to_message((): &Self::Value) -> Self::Message {
        pb::Mark {}
    }

    fn from_message(_: &Self::Id, _: Self::Message) -> Result<Self::Value, DecodeError> {
        Ok(())
    }

    fn change(_: &Self::Id, _: Transition<&Self::Value>) -> RecordChange {
        RecordChange::Unrelated
    }
}

impl Records {
    pub fn was_imported(&self, name: &UnitName) -> bool {
        self.table::<ImportedRecord>().exists(name)
    }
}
