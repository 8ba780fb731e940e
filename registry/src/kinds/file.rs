//! `~file/DIGEST`: the contents of a file that units are given. They never change.
//!
//! This folder sorts after the events, so that reading the cluster does not read the files.

use std::sync::Arc;

use fleet_model::{ContentDigest, RecordChange, Transition};
use fleet_proto::v1 as pb;

use crate::schema::catalog::register;
use crate::schema::kind::{AgentAccess, DecodeError, InBackups, Kind, Topic};

pub(crate) struct FileRecord;
register!(FileRecord);

impl Kind for FileRecord {
    type Id = ContentDigest;
    type Value = Arc<[u8]>;
    type Message = pb::FileContents;

    const FOLDER: &'static str = "~file/";
    const TOPICS: &'static [Topic] = &[];
    const AGENT: AgentAccess = AgentAccess::None;
    const BACKUP: InBackups = InBackups::Replaced { message: "fleet.v1.FileContents" };
    const IS_CACHED: bool = false;

    fn to_message(contents: &Self::Value) -> Self::Message {
        pb::FileContents { contents: contents.to_vec() }
    }

    fn from_message(digest: &Self::Id, stored: Self::Message) -> Result<Self::Value, DecodeError> {
        if ContentDigest::of_bytes(&stored.contents) != *digest {
            return Err("it does not match its checksum".into());
        }
        Ok(stored.contents.into())
    }

    fn change(_: &Self::Id, _: Transition<&Self::Value>) -> RecordChange {
        RecordChange::Unrelated
    }
}
