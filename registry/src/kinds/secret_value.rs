//! `~secret/NAME/GENERATION`: one value of a secret, encrypted with a key that is not in etcd.
//!
//! This folder sorts after the events, so that reading the cluster does not read the values.

use fleet_model::{RecordChange, SealedValue, Transition, ValueId};
use fleet_proto::v1 as pb;

use crate::schema::catalog::register;
use crate::schema::kind::{AgentAccess, DecodeError, InBackups, Kind, Topic};

pub(crate) struct SecretValueRecord;
register!(SecretValueRecord);

impl Kind for SecretValueRecord {
    type Id = ValueId;
    type Value = SealedValue;
    type Message = pb::SealedValue;

    const FOLDER: &'static str = "~secret/";
    const TOPICS: &'static [Topic] = &[];
    const AGENT: AgentAccess = AgentAccess::None;
    const BACKUP: InBackups = InBackups::Replaced { message: "fleet.v1.SealedValue" };
    const IS_CACHED: bool = false;

    fn to_message(sealed: &Self::Value) -> Self::Message {
        sealed.clone().into()
    }

    fn from_message(_: &Self::Id, stored: Self::Message) -> Result<Self::Value, DecodeError> {
        Ok(stored.into())
    }

    fn change(_: &Self::Id, _: Transition<&Self::Value>) -> RecordChange {
        RecordChange::Unrelated
    }
}
