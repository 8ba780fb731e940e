//! The trait that declares a kind of record.

use std::fmt::Display;
use std::str::FromStr;

use fleet_model::{RecordChange, Transition};
pub(crate) use fleet_proto::DecodeError;
use prost::Message;

use super::key::{Key, Selection};

/// Everything that the registry needs to know about one kind of record.
///
/// Reading, watching, backups, restores and agents' rights in etcd are all derived from this.
pub(crate) trait Kind: Sized + 'static {
    /// Tells records of this kind apart. Its text is the part of the key after [`Self::FOLDER`].
    type Id: FromStr + Display + Ord + Clone + Send + Sync;
    type Value: Clone + Send + Sync;
    /// The protobuf message that is stored.
    type Message: Message + Default;

    /// How its keys begin. This ends in a slash, unless the kind has only one record.
    const FOLDER: &'static str;
    /// The scopes that read all records of this kind. `Scope::Everything` always does.
    const TOPICS: &'static [Topic];
    const AGENT: AgentAccess;
    const BACKUP: InBackups;
    /// Whether reading a scope decodes these records. If not, they are fetched when needed.
    const IS_CACHED: bool = true;
    /// Whether these records are so small and so many that they are read in larger pages.
    const IS_SMALL: bool = false;

    fn to_message(value: &Self::Value) -> Self::Message;

    fn from_message(id: &Self::Id, message: Self::Message) -> Result<Self::Value, DecodeError>;

    /// What a change to such a record means to the leader.
    fn change(id: &Self::Id, values: Transition<&Self::Value>) -> RecordChange;

    fn key(id: &Self::Id) -> Key {
        Key::new(format!("{}{id}", Self::FOLDER))
    }

    /// The ID in a key, if that is a key of this kind.
    fn id_in(path: &str) -> Option<Self::Id> {
        path.strip_prefix(Self::FOLDER)?.parse().ok()
    }

    /// Selects every record of this kind.
    fn all() -> Selection {
        Selection::folder(Self::FOLDER)
    }

    fn encode(value: &Self::Value) -> Vec<u8> {
        Self::to_message(value).encode_to_vec()
    }

    fn decode(id: &Self::Id, bytes: &[u8]) -> Result<Self::Value, DecodeError> {
        Self::from_message(id, Self::Message::decode(bytes)?)
    }
}

/// A subject that readers ask about. Each has a [`Scope`](crate::Scope) of the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Topic {
    UnitNames,
    Machines,
    Statuses,
    Policy,
    Credentials,
    ConsoleSessions,
    Access,
    Controls,
    Operations,
    Rotation,
    Secrets,
    Services,
    Stacks,
}

/// What a machine's daemon does with such records. A worker's account in etcd allows no more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AgentAccess {
    None,
    /// It watches them, because they tell it what to run.
    Follows(Share),
    /// It reads any of them when it needs to.
    LooksUp,
    /// It writes them to say how its units are.
    Reports(Share),
    /// It writes them for another purpose.
    Writes(Share),
}

/// Which records of a kind concern one machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Share {
    /// The one whose ID is the machine's.
    OwnKey,
    /// Those whose ID begins with the machine's and a slash.
    OwnFolder,
    All,
}

/// Whether backups hold such records. `message` is the full name of [`Kind::Message`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum InBackups {
    /// Running daemons write them again.
    No,
    /// A restore deletes those that the cluster has, and stores the backup's.
    Replaced { message: &'static str },
    /// A restore only adds those that the cluster lacks.
    Merged { message: &'static str },
}

impl InBackups {
    /// The name of the stored message, if backups hold such records.
    pub fn message(self) -> Option<&'static str> {
        match self {
            Self::No => None,
            Self::Replaced { message } | Self::Merged { message } => Some(message),
        }
    }
}
