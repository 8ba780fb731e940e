//! `text/DIGEST`: a unit file. It is stored once, however many units use it, and never changes.

use std::sync::Arc;

use fleet_model::{RecordChange, TextId, Transition, UnitFile};
use fleet_proto::codec::{decode_text, encode_text};
use fleet_proto::records as pb;

use crate::schema::catalog::register;
use crate::schema::kind::{AgentAccess, DecodeError, InBackups, Kind, Topic};

pub(crate) struct TextRecord;
register!(TextRecord);

impl Kind for TextRecord {
    type Id = TextId;
    type Value = Arc<UnitFile>;
    type Message = pb::Text;

    const FOLDER: &'static str = "text/";
    const TOPICS: &'static [Topic] = &[];
    const AGENT: AgentAccess = AgentAccess::LooksUp;
    const BACKUP: InBackups = InBackups::Replaced { message: "fleet.records.Text" };

    fn to_message(file: &Self::Value) -> Self::Message {
        encode_text(file)
    }

    fn from_message(id: &Self::Id, stored: Self::Message) -> Result<Self::Value, DecodeError> {
        decode_text(id, stored)
    }

    fn change(_: &Self::Id, _: Transition<&Self::Value>) -> RecordChange {
        RecordChange::Unrelated
    }
}
