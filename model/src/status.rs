//! What a machine reports of a unit.

use std::fmt;

use crate::{Token, UnitHash};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnitStatus {
    /// The request that `phase` answers.
    pub request: Token,
    pub phase: Phase,
    /// The cause, where the phase has one.
    pub detail: String,
    /// The file that systemd has, and what systemd says of it. Absent until the file is there.
    pub installed: Option<(UnitHash, SystemdState)>,
    /// When a running unit became active, by its machine's clock. A change means a restart.
    pub started: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Waits for another unit on the machine.
    Waiting,
    Loading,
    /// Known to systemd, and not asked to run.
    Loaded,
    Starting,
    Running,
    /// Active, but its `HealthCheck=` does not pass.
    Unhealthy,
    /// Was started, and has ended without failing.
    Finished,
    Failed,
    Stopping,
    Refused(RefusalKind),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RefusalKind {
    /// The machine's metadata or its other units rule the unit out.
    NotAdmitted,
    /// The host has a unit of its own under the name.
    NameTaken,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub kind: RefusalKind,
    pub detail: String,
}

impl Phase {
    pub fn word(self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Loading => "loading",
            Self::Loaded => "loaded",
            Self::Starting => "starting",
            Self::Running => "running",
            Self::Unhealthy => "unhealthy",
            Self::Finished => "finished",
            Self::Failed => "failed",
            Self::Stopping => "stopping",
            Self::Refused(_) => "refused",
        }
    }

    /// Whether someone must see to the unit.
    pub fn is_bad(self) -> bool {
        matches!(self, Self::Failed | Self::Unhealthy | Self::Refused(RefusalKind::NameTaken))
    }
}

impl UnitStatus {
    /// Whether the machine has done all that the request asks.
    pub fn is_ready(&self) -> bool {
        matches!(self.phase, Phase::Loaded | Phase::Running | Phase::Finished)
    }

    /// Whether the machine holds a unit that it has not been asked to, and cannot be rid of it.
    pub fn is_stuck(&self) -> bool {
        self.installed.is_some() && self.phase == Phase::Failed && self.request == Token::NONE
    }

    pub fn refusal(&self) -> Option<Refusal> {
        let Phase::Refused(kind) = self.phase else { return None };
        Some(Refusal { kind, detail: self.detail.clone() })
    }
}

impl fmt::Display for UnitStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.phase.word())?;
        if self.detail.is_empty() { Ok(()) } else { write!(f, ": {}", self.detail) }
    }
}

/// systemd's own words, passed on as they are: each of its releases may add some.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SystemdState {
    pub load: String,
    pub active: String,
    pub sub: String,
}
