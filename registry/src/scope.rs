//! How much of the registry each kind of reader needs.

use std::collections::BTreeSet;

use fleet_model::stack::StackName;
use fleet_model::{MachineId, OperationId, UnitName};

use crate::Records;
use crate::key::{self, Key, Selection};

#[derive(Clone, Debug)]
pub enum Scope {
    Everything,
    /// One machine's orders. It does not grow with the cluster.
    Agent {
        machine: MachineId,
        /// Units that the machine has found running, and asks whether they exist.
        found: BTreeSet<UnitName>,
        /// The templates that its sockets start for each connection.
        templates: BTreeSet<UnitName>,
    },
    UnitNames,
    Machines,
    Statuses,
    Policy,
    Credentials,
    /// Who has access, and who has had it taken away.
    Access,
    Enrolment(MachineId),
    Controls,
    Operations,
    Operation(OperationId),
    /// Without their revisions.
    Stacks,
    /// With the revisions of this one.
    Stack(StackName),
    /// Units with their text, their placement and the status on their machine.
    Units(BTreeSet<UnitName>),
    /// The same with every machine, and what any of them reports.
    UnitsAnywhere(BTreeSet<UnitName>),
}

fn under(folder: &str) -> Selection {
    Selection::Under(folder.to_owned())
}

fn orders(machine: &MachineId) -> [Selection; 4] {
    let [assignments, staged] =
        [key::ASSIGNMENTS, key::STAGED].map(|folder| under(&format!("{folder}{machine}/")));
    [assignments, staged, under(key::GLOBALS), Selection::One(Key::Settings(machine.clone()))]
}

impl Scope {
    /// One machine's orders, and no other units.
    pub fn orders_of(machine: MachineId) -> Self {
        Self::Agent { machine, found: BTreeSet::new(), templates: BTreeSet::new() }
    }

    pub(crate) fn selections(&self) -> Vec<Selection> {
        let each_unit = |names: &BTreeSet<UnitName>| {
            let keys = names.iter().flat_map(|n| [Key::Unit(n.clone()), Key::Placement(n.clone())]);
            keys.map(Selection::One).chain([under(key::GLOBALS)]).collect::<Vec<_>>()
        };
        let mut selections = vec![Selection::One(Key::Cluster)];
        selections.extend(match self {
            Self::Everything => return vec![Selection::AllButEvents],
            Self::Agent { machine, found, templates } => {
                let asked =
                    found.union(templates).map(|name| Selection::One(Key::Unit(name.clone())));
                orders(machine).into_iter().chain(asked).collect()
            }
            Self::UnitNames => vec![under(key::UNITS)],
            Self::Machines => {
                [key::PRESENCES, key::SETTINGS, key::ROSTER, key::LOSSES, key::TROUBLES]
                    .map(under)
                    .into()
            }
            Self::Statuses => vec![under(key::PRESENCES), under(key::STATUSES)],
            Self::Credentials => vec![under(key::CREDENTIALS), under(key::CONTROLS)],
            Self::Enrolment(machine) => {
                let own = Selection::One(Key::Enrolment(machine.clone()));
                vec![own, under(key::CONTROLS), under(key::REVOCATIONS)]
            }
            Self::Access => [key::CREDENTIALS, key::ENROLMENTS, key::REVOCATIONS].map(under).into(),
            Self::Controls => vec![under(key::CONTROLS)],
            Self::Policy => vec![Selection::One(Key::Policy)],
            Self::Operations => vec![under(key::OPERATIONS)],
            Self::Operation(id) => vec![Selection::operation(*id)],
            Self::Stacks => vec![under(key::STACKS)],
            Self::Stack(name) => {
                vec![under(key::STACKS), under(&format!("{}{name}/", key::REVISIONS))]
            }
            Self::Units(names) => each_unit(names),
            Self::UnitsAnywhere(names) => {
                let everywhere = [key::PRESENCES, key::SETTINGS, key::STATUSES];
                each_unit(names).into_iter().chain(everywhere.map(under)).collect()
            }
        });
        selections
    }

    /// A unit's status can turn up under any machine, so its followers watch all and filter.
    pub(crate) fn watched(&self) -> Vec<Selection> {
        match self {
            Self::Units(_) | Self::UnitsAnywhere(_) => vec![Selection::AllButEvents],
            // A unit that was found must never be seen ahead of its assignment, so it is only listed.
            Self::Agent { machine, templates, .. } => {
                let found = BTreeSet::new();
                Self::Agent { machine: machine.clone(), found, templates: templates.clone() }
                    .selections()
            }
            _ => self.selections(),
        }
    }

    pub(crate) fn lists_texts(&self) -> bool {
        matches!(self, Self::Everything)
    }

    pub(crate) fn keeps(&self, key: &Key) -> bool {
        let (Self::Units(names) | Self::UnitsAnywhere(names)) = self else { return true };
        match key {
            Key::Global(_) => true,
            Key::Assignment(..) | Key::Operation(_) | Key::Step(..) => false,
            Key::Stack(_) | Key::Revision(..) | Key::Staged(..) => false,
            _ => key.unit().is_none_or(|name| names.contains(name)),
        }
    }

    /// Records that the selected ones point to. The watch brings the statuses of later placements.
    pub(crate) fn references(&self, records: &Records, just_listed: bool) -> BTreeSet<Key> {
        let mut keys = BTreeSet::new();
        if matches!(self, Self::Everything | Self::UnitNames) {
            return keys;
        }
        keys.extend(records.texts_in_use().map(Key::Text));
        for (name, placement) in &records.placements {
            if let (Some(machine), Self::Units(_)) = (placement.value.machine(), self) {
                keys.insert(Key::Presence(machine.clone()));
                keys.extend(just_listed.then(|| Key::Status(machine.clone(), name.clone())));
            }
        }
        keys
    }
}
