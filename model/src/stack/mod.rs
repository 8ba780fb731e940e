//! Stacks: applications that are declared in a file, and rolled out by the leader.

mod catalog;
mod jinja;
mod manifest;
mod policy;
mod releases;
mod render;
mod renderer;
mod revision;
mod rollout;
mod size;
mod vars;

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

pub use catalog::{Catalog, Edit, Ownership, StackWrite, Stacks};
pub use manifest::{Outline, Source};
pub use policy::{Amount, OnFailure, Policy, PolicyValues, Promote};
pub use releases::Releases;
pub use render::{Rendered, check_without_parent, render};
pub use renderer::{Progress, Renderer, StackError};
pub use revision::{Change, Group, Instance, Revision, RevisionId, UnitTarget};
pub use rollout::{
    CanaryGate, InFlight, InstanceId, Purpose, Rollout, State, UpdatePhase, ZoneProgress,
};
pub use vars::Vars;

use crate::{InvalidName, UnitName};

/// How many rollouts a stack remembers, the latest included.
const HISTORY: usize = 10;

/// A stack's name. Units of no stack roll under their own name, or their template's.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StackName(Arc<str>);

/// A stack file that cannot be used, or a request that makes no sense for a stack as it is.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidStack(pub String);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stack {
    pub parent: Option<StackName>,
    /// The latest revision that was rolled out in full.
    pub current: Option<RevisionId>,
    /// The one that it replaced.
    pub previous: Option<RevisionId>,
    pub releases: Releases,
    /// Those of the current revision, which children inherit.
    pub vars: Vars,
    /// The parent's variables that the current revision agrees with.
    pub inherited: Vars,
    /// The parent's variables when the stack last tried to follow them.
    pub tried: Vars,
    /// Why that try did not get as far as a rollout.
    pub trouble: Option<String>,
    /// Instances that a rollout changed and never saw ready. The next one looks at them again.
    pub unverified: BTreeSet<InstanceId>,
    /// The stateful units and oneshots that its rollouts have removed. Their placements are kept,
    /// so that one which is declared again finds its data, or stays finished.
    pub removed: BTreeSet<UnitName>,
    /// The latest, which may have ended.
    pub rollout: Rollout,
    /// Those before it, oldest first.
    pub history: Vec<Rollout>,
}

impl StackName {
    /// What a unit of no stack rolls under.
    pub fn of(unit: &UnitName) -> Self {
        Self(unit.template().as_ref().unwrap_or(unit).as_str().into())
    }

    /// Whether a stack file has declared it, so that it owns its units.
    pub fn is_declared(&self) -> bool {
        !self.0.contains('.')
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// A name as a stack file may give it.
    pub(crate) fn declared(name: &str) -> Result<Self, InvalidName> {
        check_word("stack name", name).map(|()| Self(name.into()))
    }
}

fn check_word(kind: &'static str, word: &str) -> Result<(), InvalidName> {
    const MAX_BYTES: usize = 63;
    let is_plain = word.starts_with(|c: char| c.is_ascii_alphanumeric())
        && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    if !is_plain || word.len() > MAX_BYTES {
        let reason = format!(
            "use up to {MAX_BYTES} letters, digits, - and _, and start with a letter or digit"
        );
        return Err(InvalidName::new(kind, word, reason));
    }
    Ok(())
}

impl FromStr for StackName {
    type Err = InvalidName;

    fn from_str(name: &str) -> Result<Self, InvalidName> {
        if name.contains('.') { Ok(Self::of(&name.parse()?)) } else { Self::declared(name) }
    }
}

impl fmt::Display for StackName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Stack {
    pub fn new(rollout: Rollout) -> Self {
        let (vars, inherited, tried, unverified, history) = Default::default();
        let (parent, current, previous, trouble) = Default::default();
        Self {
            parent,
            current,
            previous,
            releases: Releases::default(),
            vars,
            inherited,
            tried,
            trouble,
            unverified,
            removed: BTreeSet::new(),
            rollout,
            history,
        }
    }

    /// Makes `next` the latest rollout. One that is under way is superseded.
    pub fn begin(&mut self, next: Rollout) {
        if self.rollout.state.is_open() {
            self.ground();
            self.rollout.end(State::Superseded);
        }
        let last = std::mem::replace(&mut self.rollout, next);
        self.history.push(Rollout { progress: Vec::new(), ..last });
        self.history.drain(..self.history.len().saturating_sub(HISTORY - 1));
    }

    /// Stops following the instances in flight. Canaries that have not passed together start over.
    pub fn ground(&mut self) {
        self.unverified.extend(std::mem::take(&mut self.rollout.in_flight).into_keys());
        self.rollout.gates.retain(|_, gate| *gate == CanaryGate::Open);
    }

    /// The main units of the instances that have been changed, and not yet seen to be as asked.
    pub fn unconfirmed(&self) -> impl Iterator<Item = &UnitName> {
        self.unverified.iter().chain(self.rollout.in_flight.keys()).map(|slot| &slot.unit)
    }

    /// Oldest first.
    pub fn rollouts(&self) -> impl DoubleEndedIterator<Item = &Rollout> {
        self.history.iter().chain([&self.rollout])
    }

    /// The revisions that must stay stored.
    pub fn kept(&self) -> BTreeSet<RevisionId> {
        self.rollouts()
            .map(|rollout| rollout.revision)
            .chain(self.current)
            .chain(self.previous)
            .chain(self.releases.0.iter().copied())
            .collect()
    }

    pub fn is_being_deleted(&self) -> bool {
        let Rollout { purpose, state, back, .. } = &self.rollout;
        *purpose == Purpose::Delete && state.is_open() && !back
    }

    /// Whether it is rolling to its parent's variables, which holds up its siblings.
    pub fn is_following(&self) -> bool {
        self.rollout.purpose == Purpose::Follow && self.rollout.state == State::Rolling
    }

    /// Whether it runs on other variables than its parent has now.
    pub fn is_behind(&self, parent: &Stack) -> bool {
        self.current.is_some() && self.inherited != parent.vars
    }

    /// Whether the leader has yet to roll it to its parent's variables, and may.
    pub fn is_due(&self, parent: &Stack) -> bool {
        let Rollout { purpose, state, .. } = &self.rollout;
        // The parent's change may well be the fix for a try that has failed, or take it back.
        let is_halted = *state == State::Stalled || self.rollout.awaits_promotion();
        let is_free = !state.is_open() || (is_halted && *purpose == Purpose::Follow);
        self.current.is_some() && self.tried != parent.vars && is_free
    }
}
