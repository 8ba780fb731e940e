//! How far the leader has got with a revision.
//!
//! What is left to do is not kept here. It is whatever still differs from the revision.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::RevisionId;
use crate::{MachineId, Nonce, UnitName};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rollout {
    pub revision: RevisionId,
    pub purpose: Purpose,
    /// For an undo that goes back: the revision that it restores, or with no stack file, takes back.
    pub back_to: Option<RevisionId>,
    /// Tells it from every other, and is the run of each unit that it restarts.
    pub nonce: Nonce,
    /// In seconds since 1970. Only for show.
    pub created: u64,
    pub state: State,
    /// It is putting back what it has changed, so the groups go in reverse.
    pub back: bool,
    /// Counts from 1, and goes up whenever units must be asked again.
    pub attempt: u32,
    /// How many groups it has finished, in its present direction.
    pub finished: u32,
    /// By the group's place in the revision. A group with none has yet to pass its canaries.
    pub gates: BTreeMap<u32, CanaryGate>,
    pub in_flight: BTreeMap<InstanceId, InFlight>,
    /// Instances that were down anyway. Put back, they need do no better.
    pub were_down: BTreeSet<InstanceId>,
    pub progress: Vec<ZoneProgress>,
    /// What it is waiting for, while nothing is in flight.
    pub obstacle: Option<String>,
    /// What has gone wrong, in order.
    pub problems: Vec<String>,
    /// What it has skipped or cut short, which does not make it fail.
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Apply,
    /// The parent's variables have changed.
    Follow,
    Scale,
    Restart,
    Undo,
    Delete,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Rolling,
    /// By an operator. What is in flight is still followed.
    Paused,
    /// By a problem.
    Stalled,
    Done,
    RolledBack,
    Superseded,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CanaryGate {
    AwaitingPromotion,
    Open,
}

/// An instance, by its main unit. A global has one on each machine.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct InstanceId {
    pub unit: UnitName,
    pub machine: Option<MachineId>,
}

/// An instance that has been changed, and is being followed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InFlight {
    pub phase: UpdatePhase,
    /// Where it was when it began. Empty if that was in no zone.
    pub zone: String,
    pub was_up: bool,
    /// Where it got ready, and when each of its units had started.
    pub seen: Option<(MachineId, Vec<u64>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UpdatePhase {
    Removing,
    /// It must get ready, and stay so for `min_healthy`.
    Updating,
    /// The same, and the rest of its group waits for it.
    Canary,
    /// It has, and must go on so until the others have too.
    Proven,
}

/// Of the instances that change in one zone of one group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ZoneProgress {
    pub group: String,
    pub zone: String,
    pub done: u32,
    pub in_flight: u32,
    pub total: u32,
}

impl Rollout {
    pub fn new(revision: RevisionId, purpose: Purpose, nonce: Nonce, created: u64) -> Self {
        let (gates, in_flight, were_down, progress, obstacle, problems) = Default::default();
        let (state, back, attempt, finished) = (State::Rolling, false, 1, 0);
        Self {
            revision,
            purpose,
            back_to: None,
            nonce,
            created,
            state,
            back,
            attempt,
            finished,
            gates,
            in_flight,
            were_down,
            progress,
            obstacle,
            problems,
            warnings: Vec::new(),
        }
    }

    /// Adds a warning, unless it has that one already or has as many as anyone would read.
    pub fn warn(&mut self, warning: String) {
        const MOST: usize = 50;
        match self.warnings.len() {
            _ if self.warnings.contains(&warning) => {}
            ..MOST => self.warnings.push(warning),
            MOST => self.warnings.push("further warnings are left out".into()),
            _ => {}
        }
    }

    /// What its writes ask under, so that no earlier report is taken for the answer.
    pub fn request(&self) -> Nonce {
        Nonce(self.nonce.0.wrapping_add(self.attempt.into()))
    }

    /// Whether it has made that request, in any attempt.
    pub fn has_made(&self, request: Nonce) -> bool {
        (1..=self.attempt.into()).contains(&request.0.wrapping_sub(self.nonce.0))
    }

    pub fn restarts(&self) -> bool {
        self.purpose == Purpose::Restart && !self.back
    }

    /// Whether an operator is all that it is waiting for.
    pub fn awaits_promotion(&self) -> bool {
        self.gates.values().any(|gate| *gate == CanaryGate::AwaitingPromotion)
            && self.in_flight.values().all(|flight| flight.phase == UpdatePhase::Proven)
    }

    pub fn end(&mut self, state: State) {
        let Self { revision, purpose, back_to, nonce, created, back, .. } = *self;
        let (progress, problems) =
            (std::mem::take(&mut self.progress), std::mem::take(&mut self.problems));
        let warnings = std::mem::take(&mut self.warnings);
        *self = Self {
            back_to,
            state,
            back,
            progress,
            problems,
            warnings,
            ..Self::new(revision, purpose, nonce, created)
        };
    }

    /// The state in a word, as listings give it.
    pub fn status(&self) -> &'static str {
        match self.state {
            State::Rolling if self.back => "rolling-back",
            State::Rolling if self.awaits_promotion() => "awaiting-promotion",
            State::Rolling => "rolling",
            State::Paused | State::Stalled => "paused",
            State::Done => "done",
            State::RolledBack => "rolled-back",
            State::Superseded => "superseded",
        }
    }
}

impl State {
    pub fn is_open(self) -> bool {
        self.is_live() || self == Self::Stalled
    }

    /// Whether machines' reports can take it further.
    pub fn is_live(self) -> bool {
        matches!(self, Self::Rolling | Self::Paused)
    }
}

impl Purpose {
    /// Whether its revision says what the stack is to be.
    pub fn declares(self) -> bool {
        !matches!(self, Self::Restart | Self::Delete)
    }
}

impl fmt::Display for Purpose {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl fmt::Display for InstanceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.unit.fmt(f)?;
        self.machine.iter().try_for_each(|machine| write!(f, " on {}", machine.short()))
    }
}
