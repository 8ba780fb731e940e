//! `console/DIGEST`: a sign-in to the console, or a one-time link, by the digest of its secret.
//!
//! It is in etcd so that it outlasts a restart of fleetd. An older daemon has no console, so it
//! loses nothing by ignoring these.

use fleet_model::{ConsoleSession, ContentDigest, RecordChange, SessionKind, Transition};
use fleet_proto::records as pb;

use crate::schema::catalog::register;
use crate::schema::kind::{AgentAccess, DecodeError, InBackups, Kind, Topic};

pub(crate) struct ConsoleSessionRecord;
register!(ConsoleSessionRecord);

impl Kind for ConsoleSessionRecord {
    type Id = ContentDigest;
    type Value = ConsoleSession;
    type Message = pb::ConsoleSession;

    const FOLDER: &'static str = "console/";
    const TOPICS: &'static [Topic] = &[Topic::ConsoleSessions];
    const AGENT: AgentAccess = AgentAccess::None;
    const BACKUP: InBackups = InBackups::No;

    fn to_message(session: &Self::Value) -> Self::Message {
        pb::ConsoleSession {
            link: session.kind == SessionKind::Link,
            user: session.user.clone(),
            credential: session.credential.clone(),
            expires: session.expires,
        }
    }

    fn from_message(_: &Self::Id, stored: Self::Message) -> Result<Self::Value, DecodeError> {
        Ok(ConsoleSession {
            kind: if stored.link { SessionKind::Link } else { SessionKind::SignedIn },
            user: stored.user,
            credential: stored.credential,
            expires: stored.expires,
        })
    }

    fn change(_: &Self::Id, _: Transition<&Self::Value>) -> RecordChange {
        RecordChange::Unrelated
    }
}
