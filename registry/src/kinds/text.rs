//! `text/DIGEST`: a unit file. It is stored once, however many units use it, and never changes.

use std::sync::Arc;

use fleet_model::{Reading, RecordChange, TextId, Transition, UnitFile};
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
        pb::Text { contents: file.text().to_owned(), systemd_reading: file.reading().needs_mark() }
    }

    fn from_message(id: &Self::Id, stored: Self::Message) -> Result<Self::Value, DecodeError> {
        let file = UnitFile::parse_as(stored.contents, Reading::of_stored(stored.systemd_reading))?;
        if file.id() != *id {
            return Err("it does not match its checksum".into());
        }
        Ok(Arc::new(file))
    }

    fn change(_: &Self::Id, _: Transition<&Self::Value>) -> RecordChange {
        RecordChange::Unrelated
    }
}
