//! `policy`: the settings of the whole cluster.

use fleet_model::{FailureDomain, RecordChange, Transition};
use fleet_proto::records as pb;
use fleet_proto::{format_optional, parse_optional};

use crate::error::Error;
use crate::records::Records;
use crate::schema::catalog::register;
use crate::schema::ids::Singleton;
use crate::schema::kind::{AgentAccess, DecodeError, InBackups, Kind, Topic};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Policy {
    /// New units must leave room for the loss of any one of these.
    pub headroom: Option<FailureDomain>,
}

pub(crate) struct PolicyRecord;
register!(PolicyRecord);

impl Kind for PolicyRecord {
    type Id = Singleton;
    type Value = Policy;
    type Message = pb::Policy;

    const FOLDER: &'static str = "policy";
    const TOPICS: &'static [Topic] = &[Topic::Policy];
    const AGENT: AgentAccess = AgentAccess::None;
    const BACKUP: InBackups = InBackups::Replaced { message: "fleet.records.Policy" };

    fn to_message(policy: &Self::Value) -> Self::Message {
        pb::Policy { headroom: format_optional(policy.headroom.as_ref()) }
    }

    fn from_message(_: &Self::Id, stored: Self::Message) -> Result<Self::Value, DecodeError> {
        Ok(Policy { headroom: parse_optional(&stored.headroom)? })
    }

    fn change(_: &Self::Id, _: Transition<&Self::Value>) -> RecordChange {
        RecordChange::PlanInput
    }
}

impl Records {
    pub fn headroom(&self) -> Result<Option<&FailureDomain>, Error> {
        let policy = self.table::<PolicyRecord>().try_get(&Singleton)?;
        Ok(policy.and_then(|policy| policy.headroom.as_ref()))
    }
}
