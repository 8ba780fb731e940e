//! What operators have asked of a unit.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::unit_file::digest::TextId;

/// How far a unit is to be taken. Each state is further along than the one before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DesiredState {
    /// It is stored, and on no machine.
    Inactive,
    /// It is on a machine and known to its systemd, but not started.
    Loaded,
    /// It is started.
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

/// A random number that marks one command. The order of two nonces means nothing.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Nonce(pub u64);

impl Nonce {
    /// A machine's report answers this when nothing is asked of it but to drop the unit.
    pub const NONE: Nonce = Nonce(0);
    /// This marks an intent that was imported from fleet, which has already acted on it.
    pub const IMPORTED: Nonce = Nonce(1);

    /// A nonce that differs from this one, and that every leader derives alike.
    fn inverted(self) -> Self {
        Self(!self.0)
    }
}

/// What the latest command has asked of a unit. Watchers may see only the latest of several writes,
/// so each intent carries enough for them to act as if they had seen all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Intent {
    /// This is the ID under which the unit file is stored.
    pub text: TextId,
    pub state: DesiredState,
    /// Every command that ends a run changes this. What was started under another nonce must stop.
    pub run: Nonce,
    /// Every command changes this. Reports repeat it, so that an old one is not taken for the
    /// answer.
    pub request: Nonce,
    /// A rollback has put back this earlier version of a oneshot, so it counts as finished.
    pub is_put_back: bool,
}

impl Intent {
    /// The intent of a unit that one command has both created and asked for.
    pub fn new(text: TextId, state: DesiredState, nonce: Nonce) -> Self {
        Self { text, state, run: nonce, request: nonce, is_put_back: false }
    }

    /// The intent for a copy that must not start, as another machine has the unit. A machine that
    /// runs the copy leaves it running. One that does not, as after a reset, does not start it.
    pub fn superseded(self) -> Self {
        match self.state {
            DesiredState::Launched => {
                Self { state: DesiredState::Loaded, request: self.request.inverted(), ..self }
            }
            DesiredState::Loaded | DesiredState::Inactive => self,
        }
    }

    /// The intent that stops a timer or path for the time being, so that it starts no more jobs.
    pub fn paused(self) -> Self {
        Self { run: self.run.inverted(), ..self.superseded() }
    }
}

/// A global's place in the order of admission. The least comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    /// A global that has only been loaded stands behind all that have been started.
    pub never_started: bool,
    /// This grows with time, so that an older global comes before a newer one.
    pub turn: u64,
}
