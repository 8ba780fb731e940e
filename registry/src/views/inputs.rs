//! The files, the secret values and the pins that records refer to. This needs `Scope::Everything`.

use std::collections::BTreeSet;

use fleet_model::{ContentDigest, PinId, UnitFile, ValueId};

use crate::kinds::assignment::AssignmentRecord;
use crate::kinds::global::GlobalRecord;
use crate::kinds::pin::PinRecord;
use crate::kinds::revision::{RevisionRecord, StackRevisionId};
use crate::kinds::text::TextRecord;
use crate::kinds::unit::UnitRecord;
use crate::records::Records;

impl Records {
    /// The texts that units have, or that machines have been given.
    fn unit_files_in_use(&self) -> impl Iterator<Item = &UnitFile> {
        let ids: BTreeSet<_> = self.texts_in_use().collect();
        ids.into_iter().filter_map(|id| Some(&**self.table::<TextRecord>().get(&id)?))
    }

    /// The files of all units, and of all revisions that an undo could go back to.
    pub(crate) fn files_in_use(&self) -> BTreeSet<ContentDigest> {
        let of_units = self.unit_files_in_use().flat_map(|file| file.manifest().digests());
        let revisions = self.table::<RevisionRecord>().iter();
        of_units.chain(revisions.flat_map(|(_, revision)| revision.digests())).collect()
    }

    /// The pins of texts that no unit has, and that no undo could bring back.
    pub(crate) fn unused_pins(&self) -> Vec<PinId> {
        let pins = self.table::<PinRecord>();
        // A record that cannot be read may refer to any of them.
        if pins.entries.is_empty() || self.has_damage() {
            return Vec::new();
        }
        let revisions = self.table::<RevisionRecord>().iter();
        let of_revisions = revisions.flat_map(|(_, revision)| revision.unit_files());
        let in_use: BTreeSet<_> =
            self.unit_files_in_use().chain(of_revisions).map(UnitFile::hash).collect();
        pins.ids().filter(|id| !in_use.contains(&id.text)).copied().collect()
    }

    /// How many records there are that can keep a pin.
    pub(crate) fn count_pin_holders(&self) -> usize {
        self.table::<UnitRecord>().entries.len()
            + self.table::<AssignmentRecord>().entries.len()
            + self.table::<GlobalRecord>().entries.len()
            + self.table::<RevisionRecord>().entries.len()
    }

    /// The values that are in force or on their way, that units have, or that a rollback would put
    /// back. An undo uses the value in force, so a rollout that has ended keeps none.
    pub(crate) fn values_in_use(&self) -> BTreeSet<ValueId> {
        let mut values = BTreeSet::new();
        for (name, secret) in self.secrets() {
            values.extend(
                secret.generations().map(|generation| ValueId { name: name.clone(), generation }),
            );
        }
        let open = self.stacks().filter(|(_, stack)| stack.rollout.state.is_open());
        let ids = open.map(|(name, stack)| StackRevisionId::new(name, stack.rollout.revision));
        let revisions = ids.filter_map(|id| self.table::<RevisionRecord>().get(&id));
        let files =
            self.unit_files_in_use().chain(revisions.flat_map(|revision| revision.unit_files()));
        values.extend(files.flat_map(|file| file.manifest().values()));
        values
    }
}
