//! The whole cluster as one value: what the planner takes in and gives back.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::{Intent, Machine, MachineId, Rank, Refusal, Token, UnitName, UnitSpec};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cluster {
    /// The machines that are alive.
    pub machines: BTreeMap<MachineId, Machine>,
    /// Machines that are gone but not given up. Their units wait for them.
    pub awaited: BTreeSet<MachineId>,
    /// Every unit that is loaded or launched, globals apart.
    pub units: BTreeMap<UnitName, Unit>,
    pub globals: BTreeMap<UnitName, Global>,
    pub placements: BTreeMap<UnitName, Placement>,
    pub assignments: BTreeMap<UnitName, BTreeMap<MachineId, Assignment>>,
    /// Units that a machine refuses now, each for the request that it was assigned under.
    pub refusals: BTreeMap<(UnitName, MachineId), (Token, Refusal)>,
    /// Of the units that have several assignments, those that are ready, and where.
    pub ready: BTreeSet<(UnitName, MachineId)>,
    /// Units with a record that cannot be read. They are left exactly as they are.
    pub unreadable: BTreeSet<UnitName>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unit {
    pub spec: Arc<UnitSpec>,
    pub intent: Intent,
}

/// An order to every machine that admits the unit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Global {
    pub unit: Unit,
    pub rank: Rank,
}

/// An order to one machine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assignment {
    pub unit: Unit,
    /// Grows with time. Of two assignments that conflict, the older stands.
    pub since: i64,
}

/// The engine's answer to a request for a regular unit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    pub request: Token,
    pub site: Site,
    /// Why that machine, or why none.
    pub reason: String,
    /// The only machine that an `OnMachineLoss=wait` unit may have, once it has had one.
    pub tied_to: Option<MachineId>,
    /// Machines that have refused this request.
    pub refused_by: BTreeMap<MachineId, Refusal>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Site {
    On(MachineId),
    Nowhere(Wait),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// It has found no place so far.
    Unplaced,
    /// It had a place, and its group has lost it.
    Displaced,
    /// Every machine that would do has a unit of its own under the name.
    NameTaken,
}

impl Placement {
    pub fn machine(&self) -> Option<&MachineId> {
        match &self.site {
            Site::On(machine) => Some(machine),
            Site::Nowhere(_) => None,
        }
    }
}

/// The engine's writes for one unit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Update {
    pub name: UnitName,
    /// `None` once the unit no longer needs a place.
    pub placement: Option<Placement>,
    pub assign: Option<(MachineId, Unit)>,
    pub withdraw: Vec<MachineId>,
}

impl Cluster {
    /// The cluster as it is once the updates are stored.
    pub fn updated<'a>(mut self, updates: impl IntoIterator<Item = &'a Update>) -> Self {
        let stored = self.assignments.values().flat_map(BTreeMap::values);
        let now = stored.map(|assignment| assignment.since + 1).max().unwrap_or_default();
        for Update { name, placement, assign, withdraw } in updates {
            match placement {
                Some(placement) => self.placements.insert(name.clone(), placement.clone()),
                None => self.placements.remove(name),
            };
            let mut assignments = self.assignments.remove(name).unwrap_or_default();
            assignments.retain(|machine, _| !withdraw.contains(machine));
            if let Some((machine, unit)) = assign {
                let since = assignments.get(machine).map_or(now, |earlier| earlier.since);
                assignments.insert(machine.clone(), Assignment { unit: unit.clone(), since });
            }
            if !assignments.is_empty() {
                self.assignments.insert(name.clone(), assignments);
            }
        }
        self
    }
}
