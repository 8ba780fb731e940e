//! The installed units, found by their fleet name or by their name in systemd.

use std::collections::{BTreeMap, HashMap};
use std::ops::Deref;

use fleet_model::{SystemdName, UnitName};

use super::unit::InstalledUnit;

/// A map from fleet names to units, with an index that leads back from systemd's names.
///
/// It dereferences to the map for reading. Changes go through methods that keep the index true.
#[derive(Debug, Default)]
pub(crate) struct InstalledUnits {
    units: BTreeMap<UnitName, InstalledUnit>,
    fleet_names: HashMap<SystemdName, UnitName>,
}

impl InstalledUnits {
    /// Adds the unit, in place of any that has its name.
    pub fn insert(&mut self, unit: InstalledUnit) {
        let name = unit.spec.name.clone();
        self.fleet_names.insert(name.in_systemd(), name.clone());
        self.units.insert(name, unit);
    }

    pub fn remove(&mut self, name: &UnitName) {
        if self.units.remove(name).is_some() {
            self.fleet_names.remove(&name.in_systemd());
        }
    }

    /// The installed unit that systemd runs under this name. Any other unit is the host's own.
    pub fn fleet_name(&self, name: &SystemdName) -> Option<UnitName> {
        self.fleet_names.get(name).cloned()
    }

    /// The names of all the units, for a caller that goes on to change them.
    pub fn names(&self) -> Vec<UnitName> {
        self.units.keys().cloned().collect()
    }

    pub fn get_mut(&mut self, name: &UnitName) -> Option<&mut InstalledUnit> {
        self.units.get_mut(name)
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut InstalledUnit> {
        self.units.values_mut()
    }
}

impl Deref for InstalledUnits {
    type Target = BTreeMap<UnitName, InstalledUnit>;

    fn deref(&self) -> &Self::Target {
        &self.units
    }
}
