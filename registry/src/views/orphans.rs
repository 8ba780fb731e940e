//! The records that nothing needs any more. All of this needs the records of `Scope::Everything`.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};

use fleet_model::TextId;
use fleet_model::stack::StackName;

use crate::kinds::assignment::AssignmentRecord;
use crate::kinds::placement::PlacementRecord;
use crate::kinds::revision::{RevisionRecord, StackRevisionId};
use crate::kinds::stack::StackRecord;
use crate::kinds::staged::StagedRecord;
use crate::kinds::text::TextRecord;
use crate::records::Records;
use crate::schema::key::Key;
use crate::schema::kind::Kind;

impl Records {
    /// The assignments, staged versions and placements of units that no longer exist.
    pub(crate) fn orphaned_assignments(&self) -> Vec<Key> {
        let assignments = self.table::<AssignmentRecord>().all_ids();
        let assignments =
            assignments.filter(|id| !self.has_unit(&id.unit)).map(AssignmentRecord::key);
        let staged = self.table::<StagedRecord>().all_ids();
        let staged = staged.filter(|id| !self.has_unit(&id.unit)).map(StagedRecord::key);

        let kept_by_stacks: BTreeSet<_> = self.removed_by_stacks().collect();
        let is_kept = |name| {
            self.has_unit(name) || (kept_by_stacks.contains(name) && self.placement(name).is_some())
        };
        let placements = self.table::<PlacementRecord>().all_ids();
        let placements = placements.filter(|name| !is_kept(name)).map(PlacementRecord::key);
        assignments.chain(staged).chain(placements).collect()
    }

    /// The finished rollouts of templates and lone units that no longer exist.
    pub(crate) fn orphaned_rollouts(&self) -> Vec<Key> {
        let subjects = LazyCell::new(|| BTreeSet::from_iter(self.unit_names().map(StackName::of)));
        let orphans = self.stacks().filter(|(name, stack)| {
            !name.is_declared() && !stack.rollout.state.is_open() && !subjects.contains(name)
        });
        orphans.flat_map(|(name, _)| self.keys_of_stack(name)).collect()
    }

    /// The keys of a stack's revisions, and then that of its own record.
    pub(crate) fn keys_of_stack(&self, name: &StackName) -> Vec<Key> {
        let revisions = self.revisions_of(name).into_iter();
        let revisions = revisions.map(|id| RevisionRecord::key(&StackRevisionId::new(name, id)));
        revisions.chain([StackRecord::key(name)]).collect()
    }

    /// The texts that no record refers to, each with the revision that wrote it.
    pub(crate) fn unused_texts(&self) -> BTreeMap<TextId, i64> {
        // A record that cannot be read may refer to any text.
        if !self.units_with_damaged_intents().is_empty() {
            return BTreeMap::new();
        }
        let in_use: BTreeSet<_> = self.texts_in_use().collect();
        let texts = self.table::<TextRecord>().entries.iter();
        let unused = texts.filter(|(id, _)| !in_use.contains(id));
        unused.map(|(id, entry)| (*id, entry.modified)).collect()
    }
}
