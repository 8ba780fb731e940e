//! One pass over one rollout: its groups in order, and how it ends.

use fleet_model::stack::{
    Change, Edit, Group, InstanceId, OnFailure, Purpose, Revision, Rollout, Stack, StackName,
    StackWrite, State, UnitTarget,
};
use fleet_model::{Global, Holds, MachineId};

use super::order::check_parent;
use super::{Clock, RolloutInput};

pub(super) struct Run<'a> {
    pub scene: RolloutInput<'a>,
    pub name: &'a StackName,
    pub clock: &'a mut Clock,
    pub holds: &'a mut Holds,
    /// As this pass has left it so far.
    pub stack: Stack,
    pub edits: Vec<Edit>,
    pub staged: Vec<(MachineId, Global)>,
}

/// Why a rollout cannot go on.
pub(super) enum Trouble {
    /// The revision is at fault, perhaps in an instance that has been changed.
    Failed(Option<InstanceId>, String),
    /// Something else is, so going back would be no cure.
    Stuck(String),
}

impl<'a> Run<'a> {
    pub fn pass(
        scene: RolloutInput<'a>,
        name: &'a StackName,
        stored: &Stack,
        clock: &'a mut Clock,
        holds: &'a mut Holds,
    ) -> Option<StackWrite> {
        let mut run = Self {
            scene,
            name,
            clock,
            holds,
            stack: stored.clone(),
            edits: Vec::new(),
            staged: Vec::new(),
        };
        run.stack.rollout.obstacle = None;
        match scene.catalog.revision(name, stored.rollout.revision) {
            revision if stored.rollout.state == State::Stalled => {
                let revision = revision?;
                for (index, group) in batch(revision, &stored.rollout) {
                    run.guard_group(index, group, revision.policy(group));
                }
                return None;
            }
            None => run.stall(format!(
                "the record of revision {} cannot be read",
                stored.rollout.revision
            )),
            Some(revision) => run.advance(revision, stored),
        }
        let Self { stack, edits, staged, .. } = run;
        let has_news = stack != *stored || !edits.is_empty() || !staged.is_empty();
        let is_deleted =
            stack.rollout.purpose == Purpose::Delete && stack.rollout.state == State::Done;
        has_news.then(|| StackWrite {
            name: name.clone(),
            stack: (!is_deleted).then_some(stack),
            revision: None,
            edits,
            staged,
        })
    }

    pub fn rollout(&self) -> &Rollout {
        &self.stack.rollout
    }

    /// What the unit is to be, in the present direction.
    pub fn target<'c>(&self, change: &'c Change) -> Option<&'c UnitTarget> {
        if self.rollout().back { &change.before } else { &change.after }.as_ref()
    }

    /// What it is leaving behind.
    pub fn origin<'c>(&self, change: &'c Change) -> Option<&'c UnitTarget> {
        if self.rollout().back { &change.after } else { &change.before }.as_ref()
    }

    fn advance(&mut self, revision: &'a Revision, stored: &Stack) {
        if self.stack.is_being_deleted() && self.awaits_children() {
            return;
        }
        while let batch = batch(revision, self.rollout())
            && !batch.is_empty()
        {
            let mut is_finished = self.rollout().state == State::Rolling;
            let end = self.rollout().finished as usize + batch.len();
            let mut later = revision.groups.iter().skip(end).flat_map(|group| &group.instances);
            let leads_on = later.any(|instance| {
                instance.has_effect()
                    && instance.main.after.as_ref().is_none_or(UnitTarget::is_active)
            });
            for &(index, group) in &batch {
                match self.advance_group(index, group, revision.policy(group), leads_on) {
                    Ok(has_finished) => is_finished &= has_finished,
                    Err(trouble) => return self.abort(trouble, group, revision, stored),
                }
            }
            if !is_finished {
                return;
            }
            self.stack.rollout.finished = end as u32;
        }
        self.conclude(revision);
    }

    fn awaits_children(&mut self) -> bool {
        let mut children = self.scene.catalog.children(self.name);
        let Some((first, _)) = children.clone().next() else { return false };
        match children
            .find(|(_, child)| child.is_being_deleted() && child.rollout.state == State::Stalled)
        {
            Some((child, _)) => self.stall(format!(
                "its child {child} could not be deleted; see `fleetctl rollout status {child}`"
            )),
            None => self.stack.rollout.obstacle = Some(format!("its child {first} goes first")),
        }
        true
    }

    /// Drops all that this pass had begun.
    fn abort(&mut self, trouble: Trouble, group: &Group, revision: &Revision, stored: &Stack) {
        let were_down = std::mem::take(&mut self.stack.rollout.were_down);
        self.stack = stored.clone();
        self.stack.rollout.were_down = were_down;
        self.edits.clear();
        self.staged.clear();
        // The next pass works out what may move.
        self.holds.updating.extend(revision.changes().map(|change| change.name.clone()));
        let (slot, why) = match trouble {
            Trouble::Stuck(why) => return self.stall(why),
            Trouble::Failed(slot, why) => (slot, why),
        };
        self.stack.unverified.extend(slot);
        let Rollout { back, state, purpose, .. } = stored.rollout;
        if back
            || state == State::Paused
            || purpose == Purpose::Delete
            || revision.policy(group).on_failure == OnFailure::Pause
        {
            return self.stall(why);
        }
        self.stack.rollout.problems.push(why);
        turn_back(&mut self.stack, revision);
    }

    fn stall(&mut self, why: String) {
        self.stack.ground();
        let rollout = &mut self.stack.rollout;
        rollout.problems.push(if rollout.back {
            format!("while rolling back, {why}")
        } else {
            why
        });
        rollout.progress.iter_mut().for_each(|tally| tally.in_flight = 0);
        (rollout.state, rollout.obstacle) = (State::Stalled, None);
    }

    fn conclude(&mut self, revision: &Revision) {
        if self.rollout().purpose.declares() && !self.rollout().back {
            self.note_release();
            self.forget_removed_units();
        }
        let (stack, catalog) = (&mut self.stack, self.scene.catalog);
        if stack.rollout.back {
            let current = stack.current.and_then(|id| catalog.revision(self.name, id));
            // Its old parent may have been deleted meanwhile, which must not take it along.
            let may_return = |parent: &StackName| check_parent(catalog, self.name, parent).is_ok();
            current.inspect(|current| stack.parent = current.parent.clone().filter(may_return));
            if let Some(earlier) =
                stack.history.last().filter(|earlier| earlier.state == State::Superseded)
            {
                stack.rollout.problems.push(format!(
                    "what revision {} had changed before it was superseded may still stand; see `fleetctl diff`",
                    earlier.revision
                ));
            }
            return stack.rollout.end(State::RolledBack);
        }
        if stack.rollout.purpose.declares() {
            stack.previous = stack.current.replace(stack.rollout.revision);
            (stack.vars, stack.inherited) = (revision.vars.clone(), revision.inherited.clone());
            stack.unverified.clear();
        }
        stack.rollout.end(State::Done);
    }
}

/// The groups whose turn it is, each with its place in the revision.
fn batch<'a>(revision: &'a Revision, rollout: &Rollout) -> Vec<(u32, &'a Group)> {
    let mut groups: Vec<_> = (0..).zip(&revision.groups).collect();
    if rollout.back {
        groups.reverse();
    }
    groups.drain(..groups.len().min(rollout.finished as usize));
    groups.truncate(groups.iter().take_while(|(_, group)| !group.policy.serial).count().max(1));
    groups
}

/// Makes the rollout put back what it has changed, beginning with the groups that it has reached.
pub(super) fn turn_back(stack: &mut Stack, revision: &Revision) {
    stack.ground();
    let rollout = &mut stack.rollout;
    let reached = rollout.finished as usize + batch(revision, rollout).len();
    rollout.finished = revision.groups.len().saturating_sub(reached) as u32;
    (rollout.back, rollout.state, rollout.obstacle) = (true, State::Rolling, None);
    rollout.attempt += 1;
    rollout.gates.clear();
    rollout.progress.clear();
}
