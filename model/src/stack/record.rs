//! A stack's stored state: its variables, its latest rollout and its history.

use std::collections::BTreeSet;
use std::mem;

use super::name::StackName;
use super::releases::Releases;
use super::revision::RevisionId;
use super::rollout::{CanaryGate, InstanceId, Purpose, Rollout, State};
use super::vars::Vars;
use crate::name::UnitName;

/// How many rollouts a stack remembers, the latest included.
const MAX_ROLLOUTS: usize = 10;

/// What is stored for a stack, apart from its revisions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stack {
    /// The stack inherits this one's variables.
    pub parent: Option<StackName>,
    /// This is the latest revision that was rolled out in full.
    pub current: Option<RevisionId>,
    /// This is the revision that the current one replaced.
    pub previous: Option<RevisionId>,
    pub releases: Releases,
    /// These are the variables of the current revision, which children inherit.
    pub vars: Vars,
    /// These are the parent's variables that the current revision agrees with.
    pub inherited: Vars,
    /// These were the parent's variables when the stack last tried to follow them.
    pub tried: Vars,
    /// This says why that try did not get as far as a rollout.
    pub follow_error: Option<String>,
    /// A rollout changed these instances and never saw them ready. The next looks at them again.
    pub unverified: BTreeSet<InstanceId>,
    /// Its rollouts have removed these stateful units and oneshots. Their placements are kept, so
    /// that one which is declared again finds its data, or stays finished.
    pub removed: BTreeSet<UnitName>,
    /// This is the latest rollout, which may have ended.
    pub rollout: Rollout,
    /// These are the rollouts before it, oldest first.
    pub history: Vec<Rollout>,
}

impl Stack {
    /// A stack that has only its first rollout.
    pub fn new(rollout: Rollout) -> Self {
        Self {
            parent: None,
            current: None,
            previous: None,
            releases: Releases::default(),
            vars: Vars::new(),
            inherited: Vars::new(),
            tried: Vars::new(),
            follow_error: None,
            unverified: BTreeSet::new(),
            removed: BTreeSet::new(),
            rollout,
            history: Vec::new(),
        }
    }

    /// Makes `next` the latest rollout. One that is under way is superseded.
    pub fn begin(&mut self, next: Rollout) {
        if self.rollout.state.is_open() {
            self.ground();
            self.rollout.end(State::Superseded);
        }
        let mut last = mem::replace(&mut self.rollout, next);
        last.progress = Vec::new();
        self.history.push(last);
        let excess = self.history.len().saturating_sub(MAX_ROLLOUTS - 1);
        self.history.drain(..excess);
    }

    /// Stops following the instances in flight. Canaries that have not passed together start over.
    pub fn ground(&mut self) {
        let in_flight = mem::take(&mut self.rollout.in_flight);
        self.unverified.extend(in_flight.into_keys());
        self.rollout.gates.retain(|_, gate| *gate == CanaryGate::Open);
    }

    /// The main units of the instances that have been changed, and not yet seen to be as asked.
    pub fn unconfirmed(&self) -> impl Iterator<Item = &UnitName> {
        let instances = self.unverified.iter().chain(self.rollout.in_flight.keys());
        instances.map(|instance| &instance.unit)
    }

    /// Every rollout that the stack remembers, oldest first.
    pub fn rollouts(&self) -> impl DoubleEndedIterator<Item = &Rollout> {
        self.history.iter().chain([&self.rollout])
    }

    /// The revisions that must stay stored.
    pub fn kept(&self) -> BTreeSet<RevisionId> {
        let mut kept: BTreeSet<_> = self.rollouts().map(|rollout| rollout.revision).collect();
        kept.extend(self.current);
        kept.extend(self.previous);
        kept.extend(&self.releases.0);
        kept
    }

    /// Whether a deletion is under way, and is not being rolled back.
    pub fn is_being_deleted(&self) -> bool {
        let rollout = &self.rollout;
        rollout.purpose == Purpose::Delete && rollout.state.is_open() && !rollout.back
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
        let rollout = &self.rollout;
        // The parent's change may well be the fix for a try that has failed, or take it back.
        let is_halted = rollout.state == State::Stalled || rollout.awaits_promotion();
        let may_be_superseded = is_halted && rollout.purpose == Purpose::Follow;
        let is_free = !rollout.state.is_open() || may_be_superseded;
        self.current.is_some() && self.tried != parent.vars && is_free
    }
}
