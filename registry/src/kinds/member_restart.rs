//! `member-restart`: the lock with which control hosts take turns to restart their etcd members. It
//! ends with the session of the host that holds it.

use fleet_model::{RecordChange, Transition};

use crate::schema::catalog::register;
use crate::schema::ids::Singleton;
use crate::schema::kind::{AgentAccess, DecodeError, InBackups, Kind, Topic};

pub(crate) struct MemberRestartRecord;
register!(MemberRestartRecord);

impl Kind for MemberRestartRecord {
    type Id = Singleton;
    type Value = ();
    type Message = ();

    const FOLDER: &'static str = "member-restart";
    const TOPICS: &'static [Topic] = &[];
    const AGENT: AgentAccess = AgentAccess::None;
    const BACKUP: InBackups = InBackups::No;
    const IS_CACHED: bool = false;

    fn to_message((): &Self::Value) -> Self::Message {}

    fn from_message(_: &Self::Id, (): Self::Message) -> Result<Self::Value, DecodeError> {
        Ok(())
    }

    fn change(_: &Self::Id, _: Transition<&Self::Value>) -> RecordChange {
        RecordChange::Unrelated
    }
}
