//! What the sender and the receiver must agree on.

use fleet_link::Position;
use fleet_model::{TextId, UnitName};

use crate::workers as pb;
use crate::workers::entry::Kind;

/// A unit can have two entries, as while it is being turned into a global.
pub(super) fn key_of(kind: &Kind, unit: &UnitName) -> String {
    match kind {
        Kind::Assigned(_) => format!("assigned/{unit}"),
        Kind::Global(_) => format!("global/{unit}"),
        Kind::Template(_) => format!("template/{unit}"),
    }
}

pub(super) fn unit_in(key: &str) -> Option<UnitName> {
    let (_, unit) = key.split_once('/')?;
    unit.parse().ok()
}

pub(super) fn text_of(entry: &pb::Entry) -> Option<TextId> {
    let digest = match entry.kind.as_ref()? {
        Kind::Assigned(assigned) => &assigned.assignment.as_ref()?.intent.as_ref()?.text,
        Kind::Global(global) => &global.intent.as_ref()?.text,
        Kind::Template(digest) => digest,
    };
    TextId::try_from(&**digest).ok()
}

pub fn encode_position(position: &Position) -> pb::Position {
    let (latest_key, latest_revision) = position.latest_write.clone().unwrap_or_default();
    pb::Position { epoch: position.epoch, revision: position.revision, latest_key, latest_revision }
}

pub fn decode_position(message: pb::Position) -> Position {
    let pb::Position { epoch, revision, latest_key, latest_revision } = message;
    let latest_write = (!latest_key.is_empty()).then_some((latest_key, latest_revision));
    Position { epoch, revision, latest_write }
}
