//! `pin/TEXT-IMAGE`: the digest of the image that a version of a unit runs. It never changes.

use fleet_model::{ContentDigest, PinId, RecordChange, Transition};
use fleet_proto::v1 as pb;

use crate::schema::catalog::register;
use crate::schema::kind::{AgentAccess, DecodeError, InBackups, Kind, Topic};

pub(crate) struct PinRecord;

register!(PinRecord);

impl Kind for PinRecord {
    type Id = PinId;
    type Value = ContentDigest;
    type Message = pb::ImagePin;

    const FOLDER: &'static str = "pin/";
    const TOPICS: &'static [Topic] = &[];
    const AGENT: AgentAccess = AgentAccess::None;
    const BACKUP: InBackups = InBackups::Replaced { message: "fleet.v1.ImagePin" };

    fn to_message(digest: &Self::Value) -> Self::Message {
        pb::ImagePin { digest: digest.to_string() }
    }

    fn from_message(_: &Self::Id, stored: Self::Message) -> Result<Self::Value, DecodeError> {
        Ok(stored.digest.parse()?)
    }

    fn change(_: &Self::Id, _: Transition<&Self::Value>) -> RecordChange {
        RecordChange::Unrelated
    }
}
