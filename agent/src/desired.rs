//! What this machine should hold, worked out from its orders.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fleet_link::MachineAssignments;
use fleet_model::{
    History, Machine, Nonce, Obstacle, OperationId, Resources, Room, Unit, UnitName, UnitSpec,
    admit,
};

#[derive(Debug, Default)]
pub(crate) struct Desired {
    pub wanted: BTreeMap<UnitName, Unit>,
    pub refused: BTreeMap<UnitName, (Nonce, String)>,
    /// What the cluster knows of the past runs of regular units, where it knows anything.
    pub histories: BTreeMap<UnitName, History>,
    /// The stored templates of the sockets that have `Accept=yes`.
    pub templates: BTreeMap<UnitName, Arc<UnitSpec>>,
    /// Units whose orders cannot be read. They are left as they are.
    pub unreadable: BTreeSet<UnitName>,
    /// No orders have been accepted yet, so all that is installed counts as unreadable.
    pub is_unordered: bool,
    /// Units that were found here and that the cluster has never heard of. So are these.
    pub strays: BTreeSet<UnitName>,
    /// What the machine offers.
    pub resources: Resources,
    pub drained_by: Option<OperationId>,
}

impl Desired {
    /// `present` are the units that the machine has given room to.
    pub fn new<'a>(
        machine: &Machine,
        orders: &MachineAssignments,
        present: impl IntoIterator<Item = &'a UnitSpec>,
    ) -> Self {
        let present: BTreeSet<_> =
            present.into_iter().map(|unit| (&unit.name, &unit.placement.resources)).collect();
        let room =
            |unit: &UnitSpec| match present.contains(&(&unit.name, &unit.placement.resources)) {
                true => Room::Held,
                false => Room::Asked,
            };
        let mut desired = Self {
            unreadable: orders.unreadable.clone(),
            resources: machine.resources.clone(),
            drained_by: orders.settings.as_ref().and_then(|settings| settings.drained_by),
            histories: (orders.assigned.iter())
                .filter(|assignment| assignment.history != History::default())
                .map(|assignment| (assignment.unit.spec.name.clone(), assignment.history))
                .collect(),
            templates: orders
                .templates
                .iter()
                .map(|spec| (spec.name.clone(), spec.clone()))
                .collect(),
            ..Self::default()
        };
        for (name, (unit, verdict)) in admit(machine, &orders.assigned, &orders.globals, room) {
            match verdict {
                Ok(()) => drop(desired.wanted.insert(name.clone(), unit.clone())),
                // A global that is meant for other machines is no news.
                Err(Obstacle::Metadata { .. } | Obstacle::Drained)
                    if unit.spec.placement.global => {}
                Err(why) => drop(
                    desired.refused.insert(name.clone(), (unit.intent.request, why.to_string())),
                ),
            }
        }
        desired
    }

    /// Notes which of the units that were found here are none of the cluster's business.
    pub fn spare(&mut self, found: BTreeSet<UnitName>, orders: &MachineAssignments) {
        let ordered = |name| self.wanted.contains_key(name) || self.refused.contains_key(name);
        self.strays =
            found.difference(&orders.known).filter(|name| !ordered(name)).cloned().collect();
    }

    /// Wants nothing, and hands each regular unit back to the engine once it has stopped.
    pub fn giving_up(self, why: &str) -> Self {
        let regular = self.wanted.into_iter().filter(|(_, unit)| !unit.spec.placement.global);
        let refused = regular.map(|(name, unit)| (name, (unit.intent.request, why.to_owned())));
        Self { refused: refused.collect(), ..Self::default() }
    }

    pub fn leaves_alone(&self, name: &UnitName) -> bool {
        self.unreadable.contains(name) || self.strays.contains(name)
    }

    pub fn history(&self, name: &UnitName) -> History {
        self.histories.get(name).copied().unwrap_or_default()
    }

    /// Whether the unit is a oneshot that has done its work, here or elsewhere, and is not to be
    /// started. One that a partner requires prepares the host for it, and so runs on each.
    pub fn stays_finished(&self, unit: &Unit) -> bool {
        let name = &unit.spec.name;
        self.history(name).has_finished(unit)
            && !self.wanted.values().any(|partner| partner.spec.requires().contains(name))
    }

    pub fn request(&self, name: &UnitName) -> Option<Nonce> {
        self.wanted.get(name).map(|unit| unit.intent.request)
    }
}
