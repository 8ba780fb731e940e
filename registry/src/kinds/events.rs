//! `~event/ID`: a few events that were recorded together.
//!
//! Only files and sealed values sort after this folder, so that the cluster can be read and watched
//! as one range without any of the three.

use fleet_model::{RecordChange, Transition};
use fleet_proto::{records as pb, v1};

use crate::schema::catalog::register;
use crate::schema::kind::{AgentAccess, DecodeError, InBackups, Kind, Topic};

pub(crate) struct EventsRecord;
register!(EventsRecord);

impl Kind for EventsRecord {
    type Id = String;
    type Value = Vec<v1::Event>;
    type Message = pb::Events;

    const FOLDER: &'static str = "~event/";
    const TOPICS: &'static [Topic] = &[];
    const AGENT: AgentAccess = AgentAccess::None;
    const BACKUP: InBackups = InBackups::No;
    const IS_CACHED: bool = false;

    fn to_message(events: &Self::Value) -> Self::Message {
        pb::Events { events: events.clone() }
    }

    fn from_message(_: &Self::Id, stored: Self::Message) -> Result<Self::Value, DecodeError> {
        Ok(stored.events)
    }

    fn change(_: &Self::Id, _: Transition<&Self::Value>) -> RecordChange {
        RecordChange::Unrelated
    }
}
