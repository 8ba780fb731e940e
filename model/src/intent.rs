//! What operators have asked of a unit.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::TextId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DesiredState {
    /// Stored, and on no machine.
    Inactive,
    /// On a machine and known to its systemd, but not started.
    Loaded,
    Launched,
}

impl fmt::Display for DesiredState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Inactive => "inactive",
            Self::Loaded => "loaded",
            Self::Launched => "launched",
        })
    }
}

/// A random mark of one command. Tokens are compared for equality and have no order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Token(pub u64);

impl Token {
    /// What a machine's report answers when nothing is asked of it but to drop the unit.
    pub const NONE: Token = Token(0);
    /// Marks an intent that was imported from fleet, which has already acted on it.
    pub const IMPORTED: Token = Token(1);
}

/// Watchers may see only the latest of several writes, so each record carries enough for them to
/// act as if they had seen all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Intent {
    pub text: TextId,
    pub state: DesiredState,
    /// Changed by every command that ends a run. What was started under another must stop.
    pub run: Token,
    /// Changed by every command. Reports repeat it, so an old one is not taken for the answer.
    pub request: Token,
}

/// A global's place in line. The least comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    /// One that has only been loaded stands behind all that have been started.
    pub never_started: bool,
    pub turn: u64,
}
