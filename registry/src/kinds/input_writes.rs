//! `input-writes`: written whenever a secret changes, or files or values are deleted. One comparison
//! then shows that all which a new version refers to is still as it was found.

use fleet_model::{RecordChange, Transition};
use fleet_proto::records as pb;

use crate::schema::catalog::register;
use crate::schema::ids::Singleton;
use crate::schema::kind::{AgentAccess, DecodeError, InBackups, Kind, Topic};

pub(crate) struct InputWritesRecord;
register!(InputWritesRecord);

impl Kind for InputWritesRecord {
    type Id = Singleton;
    type Value = ();
    type Message = pb::Mark;

    const FOLDER: &'static str = "input-writes";
    const TOPICS: &'static [Topic] = &[];
    const AGENT: AgentAccess = AgentAccess::None;
    const BACKUP: InBackups = InBackups::No;
    const IS_CACHED: bool = false;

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
