//! What passes between the parent and the child. Nothing here is stored or sent to another host.

use std::collections::BTreeMap;

use fleet_model::stack::{Outline, Rendered};
use fleet_proto::v1 as pb;
use prost::{Enumeration, Message};

/// What the child is to do with the stack. Each task has a function of its name in `mod.rs`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub(super) enum Task {
    Outline = 0,
    Render = 1,
    CheckWithoutParent = 2,
}

/// What the parent writes to the child's standard input.
#[derive(Message)]
pub(super) struct Request {
    #[prost(enumeration = "Task", tag = "1")]
    pub task: i32,
    #[prost(message, required, tag = "2")]
    pub source: pb::StackSource,
    /// The parent's variables, as JSON.
    #[prost(btree_map = "string, string", tag = "3")]
    pub inherited: BTreeMap<String, String>,
}

/// The child's answer. It has a refusal, or else the field that answers the task.
#[derive(Message)]
pub(super) struct Reply {
    #[prost(string, optional, tag = "1")]
    pub refusal: Option<String>,
    #[prost(message, required, tag = "2")]
    pub outline: OutlineMessage,
    #[prost(message, required, tag = "3")]
    pub rendered: RenderedMessage,
}

/// The encoded form of [`Outline`].
#[derive(Message)]
pub(super) struct OutlineMessage {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, optional, tag = "2")]
    parent: Option<String>,
    #[prost(uint32, tag = "3")]
    parent_line: u32,
    #[prost(btree_map = "string, uint32", tag = "4")]
    files: BTreeMap<String, u32>,
}

/// The encoded form of [`Rendered`].
#[derive(Message)]
pub(super) struct RenderedMessage {
    #[prost(message, required, tag = "1")]
    revision: pb::Revision,
    #[prost(string, repeated, tag = "2")]
    warnings: Vec<String>,
    #[prost(bytes = "vec", repeated, tag = "3")]
    files: Vec<Vec<u8>>,
}

impl From<Outline> for OutlineMessage {
    fn from(Outline { name, parent, parent_line, files }: Outline) -> Self {
        let parent = parent.map(|parent| parent.to_string());
        Self { name: name.to_string(), parent, parent_line, files }
    }
}

impl TryFrom<OutlineMessage> for Outline {
    type Error = fleet_model::InvalidName;

    fn try_from(message: OutlineMessage) -> Result<Self, Self::Error> {
        Ok(Self {
            name: message.name.parse()?,
            parent: message.parent.map(|parent| parent.parse()).transpose()?,
            parent_line: message.parent_line,
            files: message.files,
        })
    }
}

impl From<Rendered> for RenderedMessage {
    fn from(Rendered { revision, files, warnings }: Rendered) -> Self {
        Self { revision: (&revision).into(), files: files.to_list(), warnings }
    }
}

impl TryFrom<RenderedMessage> for Rendered {
    type Error = fleet_proto::Malformed;

    fn try_from(message: RenderedMessage) -> Result<Self, Self::Error> {
        Ok(Self {
            revision: message.revision.try_into()?,
            files: message.files.into_iter().collect(),
            warnings: message.warnings,
        })
    }
}
