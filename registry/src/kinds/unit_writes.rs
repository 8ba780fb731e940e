//! `unit-writes`: written along with every unit, so that one comparison can stand for all units.

use fleet_model::{RecordChange, Transition};
use fleet_proto::records as pb;

use crate::records::Records;
use crate::schema::catalog::register;
use crate::schema::ids::Singleton;
use crate::schema::kind::{AgentAccess, DecodeError, InBackups, Kind, Topic};

pub(crate) struct UnitWritesRecord;
register!(UnitWritesRecord);

impl Kind for UnitWritesRecord {
    type Id = Singleton;
    type Value = ();
    type Message = pb::Mark;

    const FOLDER: &'static str = "unit-writes";
    const TOPICS: &'static [Topic] = &[];
    const AGENT: AgentAccess = AgentAccess::None;
    const BACKUP: InBackups = InBackups::No;

    fn to_message((): &Self::Value) -> Self::Message {
        pb::Mark {}
    }

    fn from_message(_: &Self::Id, _: Self::Message) -> Result<Self::Value, DecodeError> {
        Ok(())
    }

    fn change(_: &Self::Id, _: Transition<&Self::Value>) -> RecordChange {
        RecordChange::PlanInput
    }
}

impl Records {
    /// Whether any unit has ever been stored in this etcd.
    pub(crate) fn has_had_units(&self) -> bool {
        self.table::<UnitWritesRecord>().exists(&Singleton)
    }
}
