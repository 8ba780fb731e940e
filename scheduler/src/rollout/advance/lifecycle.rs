//! Takes a rollout through its groups in order, and stalls or reverses it when it cannot go on.

use fleet_model::stack::{
    Group, OnFailure, Purpose, Revision, Stack, StackName, StackWrite, State, UnitTarget,
};
use fleet_model::{FileContents, Holds};

use super::pass::{Halt, RolloutPass};
use super::progress::{GroupProgress, LaterGroups};
use crate::rollout::batch::{current_batch, start_rollback};
use crate::rollout::clock::Clock;
use crate::rollout::input::RolloutInput;

/// Makes one pass over a stack's open rollout, and returns the write if anything has changed.
pub(in crate::rollout) fn advance_rollout<'a>(
    input: RolloutInput<'a>,
    name: &'a StackName,
    stored: &Stack,
    clock: &'a mut Clock,
    holds: &'a mut Holds,
) -> Option<StackWrite> {
    let mut pass = RolloutPass {
        input,
        name,
        clock,
        holds,
        stack: stored.clone(),
        edits: Vec::new(),
        staged: Vec::new(),
    };
    // Each pass finds out afresh what the rollout is waiting for.
    pass.stack.rollout.obstacle = None;

    let id = stored.rollout.revision;
    let revision = input.catalog.revision(name, id);
    if stored.rollout.state == State::Stalled {
        let revision = revision?;
        for group in current_batch(revision, &stored.rollout) {
            pass.hold_stalled_group(group, revision);
        }
        return None;
    }
    match revision {
        Some(revision) => pass.advance_groups(revision, stored),
        None => pass.stall(format!("the record of revision {id} cannot be read")),
    }
    pass.into_write(stored)
}

impl<'a> RolloutPass<'a> {
    /// Advances one batch of groups after another, until one is unfinished or none is left.
    fn advance_groups(&mut self, revision: &'a Revision, stored: &Stack) {
        if self.stack.is_being_deleted() && self.input.catalog.children(self.name).next().is_some()
        {
            self.wait_for_children();
            return;
        }
        loop {
            let batch = current_batch(revision, self.rollout());
            if batch.is_empty() {
                self.finish(revision);
                return;
            }
            let batch_end = self.rollout().finished as usize + batch.len();
            let later = later_groups(revision, batch_end);
            let mut is_batch_finished = true;
            for next in batch {
                match self.advance_group(next, revision, later) {
                    Ok(GroupProgress::Finished) => {}
                    Ok(GroupProgress::Unfinished) => is_batch_finished = false,
                    Err(halt) => {
                        self.discard_changes(revision, stored);
                        self.stall_or_roll_back(halt, next.group, revision);
                        return;
                    }
                }
            }
            if !is_batch_finished {
                return;
            }
            self.stack.rollout.finished = batch_end as u32;
        }
    }

    /// A stack's children are deleted before its own units, which they may depend on.
    fn wait_for_children(&mut self) {
        let children = || self.input.catalog.children(self.name);
        let stalled = children()
            .find(|(_, child)| child.is_being_deleted() && child.rollout.state == State::Stalled);
        if let Some((child, _)) = stalled {
            self.stall(format!(
                "its child {child} could not be deleted; see `fleetctl rollout status {child}`"
            ));
            return;
        }
        let obstacle = children().next().map(|(first, _)| format!("its child {first} goes first"));
        self.stack.rollout.obstacle = obstacle;
    }

    /// Drops all that this pass had begun, so that no update begins in the write that halts the
    /// rollout. What the pass has learnt of instances that are down is kept for the rollback.
    fn discard_changes(&mut self, revision: &Revision, stored: &Stack) {
        let were_down = std::mem::take(&mut self.stack.rollout.were_down);
        self.stack = stored.clone();
        self.stack.rollout.were_down = were_down;
        self.edits.clear();
        self.staged.clear();
        // Nothing moves for now. The next pass works out what may.
        self.holds.updating.extend(revision.changes().map(|change| change.name.clone()));
    }

    fn stall_or_roll_back(&mut self, halt: Halt, group: &Group, revision: &Revision) {
        match halt {
            Halt::Blocked(reason) => self.stall(reason),
            Halt::Failed { instance, reason } => {
                if let Some(instance) = instance {
                    self.stack.unverified.insert(instance);
                }
                if self.may_roll_back(group, revision) {
                    self.stack.rollout.problems.push(reason);
                    start_rollback(&mut self.stack, revision);
                } else {
                    self.stall(reason);
                }
            }
        }
    }

    /// A failure waits for the operator if it comes in a rollback, in a deletion, or while the
    /// operator has paused the rollout.
    fn may_roll_back(&self, group: &Group, revision: &Revision) -> bool {
        let rollout = self.rollout();
        !rollout.back
            && rollout.state != State::Paused
            && rollout.purpose != Purpose::Delete
            && revision.policy(group).on_failure == OnFailure::Rollback
    }

    /// Stops the rollout until an operator resumes, reverses or supersedes it.
    fn stall(&mut self, reason: String) {
        self.stack.ground();
        let rollout = &mut self.stack.rollout;
        let problem = if rollout.back { format!("while rolling back, {reason}") } else { reason };
        rollout.problems.push(problem);
        for zone in &mut rollout.progress {
            zone.in_flight = 0;
        }
        rollout.state = State::Stalled;
        rollout.obstacle = None;
    }

    fn into_write(self, stored: &Stack) -> Option<StackWrite> {
        let Self { name, stack, edits, staged, .. } = self;
        if stack == *stored && edits.is_empty() && staged.is_empty() {
            return None;
        }
        let is_deleted =
            stack.rollout.purpose == Purpose::Delete && stack.rollout.state == State::Done;
        let stack = if is_deleted { None } else { Some(stack) };
        let files = FileContents::default();
        Some(StackWrite { name: name.clone(), stack, revision: None, files, edits, staged })
    }
}

/// Looks for a change that a machine would act on, in the groups from the index `first` on. One that
/// only stores a unit, such as a template, does not count.
fn later_groups(revision: &Revision, first: usize) -> LaterGroups {
    let mut instances = revision.groups.iter().skip(first).flat_map(|group| &group.instances);
    let has_changes = instances.any(|instance| {
        instance.has_effect() && instance.main.after.as_ref().is_none_or(UnitTarget::is_active)
    });
    if has_changes { LaterGroups::HaveChanges } else { LaterGroups::HaveNoChanges }
}
