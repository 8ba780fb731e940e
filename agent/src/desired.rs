//! What this machine should hold, worked out from its orders.

use std::collections::{BTreeMap, BTreeSet};

use fleet_model::{Machine, MachineId, Metadata, Obstacle, Token, Unit, UnitName, admit};
use fleet_registry::Orders;

#[derive(Debug, Default)]
pub(crate) struct Desired {
    pub wanted: BTreeMap<UnitName, Unit>,
    pub refused: BTreeMap<UnitName, (Token, Obstacle)>,
    /// Units whose orders cannot be read. They are left as they are.
    pub unreadable: BTreeSet<UnitName>,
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
                Err(why) => drop(desired.refused.insert(name.clone(), (unit.intent.request, why))),
            }
        }
        desired
    }

    pub fn request(&self, name: &UnitName) -> Option<Token> {
        self.wanted.get(name).map(|unit| unit.intent.request)
    }
}
