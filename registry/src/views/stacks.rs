//! Stacks together with their revisions and their units.

use fleet_model::UnitName;
use fleet_model::stack::{Catalog, Ownership};

use crate::kinds::revision::{RevisionRecord, StackRevisionId};
use crate::kinds::stack::StackRecord;
use crate::kinds::unit::UnitRecord;
use crate::records::Records;

impl Records {
    /// What rollouts need to know. It is whole only from the records of `Scope::Everything`.
    pub fn catalog(&self) -> Catalog {
        let mut catalog = Catalog { secrets: self.copy_secrets(), ..Catalog::default() };
        for (name, stack) in self.stacks() {
            catalog.stacks.insert(name.clone(), stack.clone());
        }
        catalog.unreadable.extend(self.table::<StackRecord>().damaged.keys().cloned());
        for (id, revision) in self.table::<RevisionRecord>().iter() {
            catalog.revisions.insert((id.stack.clone(), id.revision), revision.clone());
        }
        catalog.inactive =
            self.inactive_units().map(|unit| (unit.spec.name.clone(), unit)).collect();
        let units = self.table::<UnitRecord>().iter();
        let owned = units.filter(|(_, unit)| unit.ownership != Ownership::default());
        catalog.ownerships =
            owned.map(|(name, unit)| (name.clone(), unit.ownership.clone())).collect();
        catalog
    }

    /// The units of the rollouts that have not ended.
    pub(super) fn rolling_units(&self) -> impl Iterator<Item = UnitName> {
        let open = self.stacks().filter(|(_, stack)| stack.rollout.state.is_open());
        let ids = open.map(|(name, stack)| StackRevisionId::new(name, stack.rollout.revision));
        let revisions = ids.filter_map(|id| self.table::<RevisionRecord>().get(&id));
        revisions.flat_map(|revision| revision.rolling_units())
    }
}
