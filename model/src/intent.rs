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
pub struct Nonce(pub u64);

impl Nonce {
    /// What a machine's report answers when nothing is asked of it but to drop the unit.
    pub const NONE: Nonce = Nonce(0);
    /// Marks an intent that was imported from fleet, which has already acted on it.
    pub const IMPORTED: Nonce = Nonce(1);
}

/// Watchers may see only the latest of several writes, so each record carries enough for them to
/// act as if they had seen all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Intent {
    pub text: TextId,
    pub state: DesiredState,
    /// Changed by every command that ends a run. What was started under another must stop.
    pub run: Nonce,
    /// Changed by every command. Reports repeat it, so an old one is not taken for the answer.
    pub request: Nonce,
    /// A rollback has put back this earlier version of a oneshot, so it counts as finished.
    pub is_put_back: bool,
}

impl Intent {
    /// The intent of a unit that one command has both created and asked for.
    pub fn new(text: TextId, state: DesiredState, nonce: Nonce) -> Self {
        Self { text, state, run: nonce, request: nonce, is_put_back: false }
    }

    /// The order for a copy that must not start, as another machine has the unit. A machine that runs
    /// the copy leaves it running. One that does not, as after a reset, does not start it.
    pub fn superseded(self) -> Self {
        match self.state {
            DesiredState::Launched => {
                Self { state: DesiredState::Loaded, request: Nonce(!self.request.0), ..self }
            }
            DesiredState::Loaded | DesiredState::Inactive => self,
        }
    }

    /// The order that stops a timer or path for the time being, so that it starts no more jobs.
    pub fn paused(self) -> Self {
        Self { run: Nonce(!self.run.0), ..self.superseded() }
    }
}

/// A global's place in line. The least comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    /// One that has only been loaded stands behind all that have been started.
    pub never_started: bool,
    pub turn: u64,
}
