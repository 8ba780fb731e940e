//! What a stack records when its rollout has been through every group.

use std::collections::BTreeSet;

use fleet_model::UnitName;
use fleet_model::stack::{Revision, RevisionId, Stack, State};

use super::pass::RolloutPass;
use crate::rollout::input::RolloutInput;

impl RolloutPass<'_> {
    /// Ends the rollout, as done or as rolled back.
    pub fn finish(&mut self, revision: &Revision) {
        if self.is_rolling_back() {
            self.restore_parent();
            self.report_superseded_changes();
            self.stack.rollout.end(State::RolledBack);
            return;
        }
        if self.rollout().purpose.declares() {
            // The first two steps need the revision and the variables from before this rollout.
            self.update_releases();
            self.forget_removed_units();
            self.make_current(revision);
        }
        self.stack.rollout.end(State::Done);
    }

    /// Gives the stack the parent of its current revision again. If that parent has been deleted
    /// meanwhile, the stack gets none, or it would be deleted too.
    fn restore_parent(&mut self) {
        let Some(current) = self.input.current_revision(self.name, &self.stack) else { return };
        let parent = current.parent.clone();
        self.stack.parent =
            parent.filter(|parent| self.input.check_parent(self.name, parent).is_ok());
    }

    /// A rollback restores what this rollout found, which may be another rollout's half-done work.
    fn report_superseded_changes(&mut self) {
        if let Some(earlier) = self.stack.history.last()
            && earlier.state == State::Superseded
        {
            self.stack.rollout.problems.push(format!(
                "what revision {} had changed before it was superseded may still stand; see `fleetctl diff`",
                earlier.revision
            ));
        }
    }

    fn make_current(&mut self, revision: &Revision) {
        let stack = &mut self.stack;
        stack.previous = stack.current;
        stack.current = Some(stack.rollout.revision);
        stack.vars = revision.vars.clone();
        stack.inherited = revision.inherited.clone();
        stack.unverified.clear();
    }

    /// Updates the list that `undo` steps back through. `request/undo.rs` explains the two meanings
    /// of `back_to`.
    fn update_releases(&mut self) {
        match self.rollout().back_to {
            // The restored release becomes the latest again.
            Some(restored) if self.name.is_declared() => {
                self.stack.releases.undo_from(restored);
                self.stack.releases.0.push(restored);
            }
            Some(taken_back) => self.stack.releases.undo_from(taken_back),
            None => self.add_release(),
        }
    }

    fn add_release(&mut self) {
        if self.name.is_declared() {
            self.point_latest_release_at_current();
        }
        // With no `back_to` of its own, this can only be a child that follows an ancestor's undo.
        if self.restores_earlier_versions() {
            self.drop_releases_with_undone_variables();
        }
        self.stack.releases.push(self.stack.rollout.revision);
    }

    /// The two differ after an undo. The undo's revision has the units of the release that it
    /// restored, and also any newer variables of the parent, so a later undo should return to it.
    fn point_latest_release_at_current(&mut self) {
        if let Some(latest) = self.stack.releases.0.last_mut()
            && let Some(current) = self.stack.current
        {
            *latest = current;
        }
    }

    /// What the child ran on its parent's undone variables is undone too.
    fn drop_releases_with_undone_variables(&mut self) {
        let Stack { releases, inherited: undone, .. } = &mut self.stack;
        let ran_on_undone = |id: RevisionId| {
            let release = self.input.catalog.revision(self.name, id);
            release.is_some_and(|release| release.inherited == *undone)
        };
        releases.0.retain(|id| !ran_on_undone(*id));
    }

    /// Forgets the removed units that have no data, once no revision is left to bring them back.
    fn forget_removed_units(&mut self) {
        let RolloutInput { cluster, catalog } = self.input;
        let kept = self.stack.kept().into_iter().filter_map(|id| catalog.revision(self.name, id));
        let changes = kept.flat_map(|revision| revision.changes());
        let may_come_back: BTreeSet<_> = changes.map(|change| &change.name).collect();
        let has_data = |unit: &UnitName| {
            cluster.placements.get(unit).is_some_and(|placement| placement.tied_to.is_some())
        };
        self.stack.removed.retain(|unit| may_come_back.contains(unit) || has_data(unit));
    }
}
