//! Which groups have their turn, and how a rollout changes direction.

use fleet_model::stack::{Group, Revision, Rollout, Stack, State};

/// A group, and its place in the revision.
#[derive(Clone, Copy)]
pub(super) struct IndexedGroup<'a> {
    pub index: u32,
    pub group: &'a Group,
}

/// The groups whose turn it is: one that is serial, or several neighbours that are not. The batch
/// is empty once every group is finished.
pub(super) fn current_batch<'a>(
    revision: &'a Revision,
    rollout: &Rollout,
) -> Vec<IndexedGroup<'a>> {
    let indexed = (0..).zip(&revision.groups);
    let mut groups: Vec<_> = indexed.map(|(index, group)| IndexedGroup { index, group }).collect();
    if rollout.is_in_reverse() {
        groups.reverse();
    }
    let finished = groups.len().min(rollout.finished as usize);
    groups.drain(..finished);
    let parallel = groups.iter().take_while(|next| !next.group.policy.serial).count();
    groups.truncate(parallel.max(1));
    groups
}

/// Makes the rollout put back what it has changed.
pub(super) fn start_rollback(stack: &mut Stack, revision: &Revision) {
    stack.ground();
    let rollout = &mut stack.rollout;
    let reached = rollout.finished as usize + current_batch(revision, rollout).len();
    let unreached = revision.groups.len().saturating_sub(reached) as u32;
    rollout.back = true;
    // The groups that it never reached come first in reverse, and have nothing to put back.
    rollout.finished = if rollout.is_in_reverse() { unreached } else { 0 };
    rollout.state = State::Rolling;
    rollout.obstacle = None;
    rollout.attempt += 1;
    rollout.gates.clear();
    rollout.progress.clear();
}
