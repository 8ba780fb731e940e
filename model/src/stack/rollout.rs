//! How far the leader has got with a revision.
//!
//! What is left to do is not kept here. It is whatever still differs from the revision.

use std::collections::{BTreeMap, BTreeSet};
use std::{fmt, mem};

use super::note::RevisionNote;
use super::revision::RevisionId;
use crate::machine::id::MachineId;
use crate::name::UnitName;
use crate::unit::intent::Nonce;

/// How many warnings a rollout keeps. Nobody would read more.
const MAX_WARNINGS: usize = 50;

/// One attempt to bring a stack to a revision.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rollout {
    pub revision: RevisionId,
    pub purpose: Purpose,
    /// An undo that goes back restores this revision, or if there is no stack file, takes it back.
    pub back_to: Option<RevisionId>,
    /// The nonce tells this rollout from every other, and is the run of each unit that it restarts.
    pub nonce: Nonce,
    /// This is in seconds since 1970. It is only shown, and decides nothing.
    pub created: u64,
    pub note: RevisionNote,
    pub state: State,
    /// It is putting back what it has changed.
    pub back: bool,
    /// This counts from 1, and goes up whenever units must be asked again.
    pub attempt: u32,
    /// It has finished this many groups, in its present direction.
    pub finished: u32,
    /// A gate is found by its group's place in the revision. A group with none has yet to pass its
    /// canaries.
    pub gates: BTreeMap<u32, CanaryGate>,
    /// These instances have been changed, and are being followed.
    pub in_flight: BTreeMap<InstanceId, InFlight>,
    /// These instances were down anyway. Once they are put back, they need do no better.
    pub were_down: BTreeSet<InstanceId>,
    pub progress: Vec<ZoneProgress>,
    /// This says what it is waiting for, while nothing is in flight.
    pub obstacle: Option<String>,
    /// These say what has gone wrong, in order.
    pub problems: Vec<String>,
    /// These say what it has skipped or cut short, which does not make it fail.
    pub warnings: Vec<String>,
}

/// What has started a rollout. All but `Follow` and `Secret` are the commands of those names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Apply,
    /// The parent's variables have changed.
    Follow,
    Scale,
    Restart,
    Undo,
    Delete,
    /// A secret that its units use has a new value.
    Secret,
}

/// Whether a rollout is going on, and if not, why.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Rolling,
    /// An operator has paused it. What is in flight is still followed.
    Paused,
    /// A problem has stopped it.
    Stalled,
    Done,
    /// It has put back what it had changed.
    RolledBack,
    /// A later rollout began before it had ended.
    Superseded,
}

/// Whether the rest of a group may follow its canaries, which have passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CanaryGate {
    AwaitingPromotion,
    Open,
}

/// Names an instance by its main unit. A global has one instance on each machine.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct InstanceId {
    pub unit: UnitName,
    pub machine: Option<MachineId>,
}

/// An instance that has been changed, and is being followed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InFlight {
    pub phase: UpdatePhase,
    /// This is where it was when it began. It is empty if that was in no zone.
    pub zone: String,
    /// It was up before it was changed.
    pub was_up: bool,
    /// This is where it got ready, and when each of its units had started.
    pub seen: Option<(MachineId, Vec<u64>)>,
}

/// What an instance in flight must do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UpdatePhase {
    /// It is being removed.
    Removing,
    /// It must get ready, and stay so for `min_healthy`.
    Updating,
    /// It must do the same, and the rest of its group waits for it.
    Canary,
    /// It is a canary that has passed, and must stay ready until the others have too.
    Proven,
}

/// Counts of the instances that change in one zone of one group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ZoneProgress {
    pub group: String,
    pub zone: String,
    pub done: u32,
    pub in_flight: u32,
    pub total: u32,
}

impl Rollout {
    /// A rollout that has yet to take its first step.
    pub fn new(revision: RevisionId, purpose: Purpose, nonce: Nonce, created: u64) -> Self {
        Self {
            revision,
            purpose,
            back_to: None,
            nonce,
            created,
            note: RevisionNote::default(),
            state: State::Rolling,
            back: false,
            attempt: 1,
            finished: 0,
            gates: BTreeMap::new(),
            in_flight: BTreeMap::new(),
            were_down: BTreeSet::new(),
            progress: Vec::new(),
            obstacle: None,
            problems: Vec::new(),
            warnings: Vec::new(),
        }
    }

    /// Adds a warning, unless it has that one already or has as many as anyone would read.
    pub fn warn(&mut self, warning: String) {
        if self.warnings.contains(&warning) {
            return;
        }
        match self.warnings.len() {
            ..MAX_WARNINGS => self.warnings.push(warning),
            MAX_WARNINGS => self.warnings.push("further warnings are left out".into()),
            _ => {}
        }
    }

    /// The request that its writes are made under. Each attempt has its own, so that no earlier
    /// report is taken for the answer.
    pub fn request(&self) -> Nonce {
        Nonce(self.nonce.0.wrapping_add(self.attempt.into()))
    }

    /// Whether it has made that request, in any attempt.
    pub fn has_made(&self, request: Nonce) -> bool {
        let attempt = request.0.wrapping_sub(self.nonce.0);
        (1..=u64::from(self.attempt)).contains(&attempt)
    }

    /// Whether the groups go from last to first. A secret's old value goes back from first to last,
    /// because whatever checks a password must accept it before its clients can pass with it.
    pub fn is_in_reverse(&self) -> bool {
        self.back && self.purpose != Purpose::Secret
    }

    /// Whether it restarts units that have not changed.
    pub fn restarts(&self) -> bool {
        self.purpose == Purpose::Restart && !self.back
    }

    /// Whether an operator is all that it is waiting for.
    pub fn awaits_promotion(&self) -> bool {
        let has_closed_gate =
            self.gates.values().any(|gate| *gate == CanaryGate::AwaitingPromotion);
        has_closed_gate && self.in_flight.values().all(|update| update.phase == UpdatePhase::Proven)
    }

    /// Ends the rollout, and drops what was needed only while it ran.
    pub fn end(&mut self, state: State) {
        *self = Self {
            state,
            back_to: self.back_to,
            back: self.back,
            note: mem::take(&mut self.note),
            progress: mem::take(&mut self.progress),
            problems: mem::take(&mut self.problems),
            warnings: mem::take(&mut self.warnings),
            ..Self::new(self.revision, self.purpose, self.nonce, self.created)
        };
    }

    /// How many instances are done. Only the groups that it has reached are counted.
    pub fn done(&self) -> u32 {
        self.progress.iter().map(|zone| zone.done).sum()
    }

    /// How many instances change in the groups that it has reached.
    pub fn total(&self) -> u32 {
        self.progress.iter().map(|zone| zone.total).sum()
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

    /// The same, except that a rollout which a problem has stopped is `stalled` and not `paused`. Alerts
    /// and the console must tell that from an operator's wish.
    pub fn detailed_status(&self) -> &'static str {
        if self.state == State::Stalled { "stalled" } else { self.status() }
    }
}

impl State {
    /// Whether the rollout has yet to end.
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
        !matches!(self, Self::Restart | Self::Delete | Self::Secret)
    }
}

impl fmt::Display for Purpose {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Apply => "apply",
            Self::Follow => "follow",
            Self::Scale => "scale",
            Self::Restart => "restart",
            Self::Undo => "undo",
            Self::Delete => "delete",
            Self::Secret => "secret",
        })
    }
}

impl fmt::Display for InstanceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.unit.fmt(f)?;
        if let Some(machine) = &self.machine {
            write!(f, " on {}", machine.short())?;
        }
        Ok(())
    }
}
