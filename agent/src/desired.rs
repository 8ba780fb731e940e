//! What this machine should hold, worked out from its orders.

use std::collections::{BTreeMap, BTreeSet};

use fleet_model::{Machine, MachineId, Metadata, Obstacle, Token, Unit, UnitName, admit};
use fleet_registry::Orders;

#[derive(Debug, Default)]
pub(crate) struct Desired {
    pub wanted: BTreeMap<UnitName, Unit>,
    pub refused: BTreeMap<UnitName, (Token, String)>,
    /// Units whose orders cannot be read. They are left as they are.
    pub unreadable: BTreeSet<UnitName>,
    /// Units that were found here and that the cluster has never heard of. So are these.
    pub strays: BTreeSet<UnitName>,
}

impl Desired {
    pub fn new(id: &MachineId, configured: &Metadata, orders: &Orders) -> Self {
        let machine = Machine::new(id.clone(), configured, orders.settings.as_ref());
        let mut desired = Self { unreadable: orders.unreadable.clone(), ..Self::default() };
        for (name, (unit, verdict)) in admit(&machine, &orders.assigned, &orders.globals) {
            match verdict {
                Ok(()) => drop(desired.wanted.insert(name.clone(), unit.clone())),
                // A global that is meant for other machines is no news.
                Err(Obstacle::Metadata { .. }) if unit.spec.constraints.global => {}
                Err(why) => drop(
                    desired.refused.insert(name.clone(), (unit.intent.request, why.to_string())),
                ),
            }
        }
        desired
    }

    /// Notes which of the units that were found here are none of the cluster's business.
    pub fn spare(&mut self, found: BTreeSet<UnitName>, orders: &Orders) {
        let ordered = |name| self.wanted.contains_key(name) || self.refused.contains_key(name);
        self.strays =
            found.difference(&orders.known).filter(|name| !ordered(name)).cloned().collect();
    }

    /// Wants nothing, and hands each regular unit back to the engine once it has stopped.
    pub fn giving_up(self, why: &str) -> Self {
        let regular = self.wanted.into_iter().filter(|(_, unit)| !unit.spec.constraints.global);
        let refused = regular.map(|(name, unit)| (name, (unit.intent.request, why.to_owned())));
        Self { refused: refused.collect(), ..Self::default() }
    }

    pub fn leaves_alone(&self, name: &UnitName) -> bool {
        self.unreadable.contains(name) || self.strays.contains(name)
    }

    pub fn request(&self, name: &UnitName) -> Option<Token> {
        self.wanted.get(name).map(|unit| unit.intent.request)
    }
}
