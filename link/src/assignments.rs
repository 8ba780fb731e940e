//! What the cluster tells an agent.

use std::collections::BTreeSet;
use std::sync::Arc;

use fleet_model::{Assignment, Global, Machine, MachineSettings, Unit, UnitName, UnitSpec};

use crate::position::Position;

/// A random name that a cluster keeps for life. An agent uses it to notice a different cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClusterId(pub String);

/// All that one machine needs in order to know what it should run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MachineAssignments {
    pub cluster: ClusterId,
    pub position: Position,
    /// What operators have set for the machine, such as metadata or a cordon.
    pub settings: Option<MachineSettings>,
    /// The regular units that the leader has placed on the machine.
    pub assigned: Vec<Assignment>,
    /// Every global unit. The agent works out which of them suit its machine.
    pub globals: Vec<Global>,
    /// The templates that the machine's sockets start for each connection.
    pub templates: Vec<Arc<UnitSpec>>,
    /// Those of the adopted units that the cluster has a record of.
    pub known: BTreeSet<UnitName>,
    /// The units whose records are damaged. The agent leaves them as they are.
    pub unreadable: BTreeSet<UnitName>,
}

impl MachineAssignments {
    /// The regular units, and then the globals.
    pub fn units(&self) -> impl Iterator<Item = &Unit> {
        let regular = self.assigned.iter().map(|assignment| &assignment.unit);
        regular.chain(self.globals.iter().map(|global| &global.unit))
    }

    /// The templates that the sockets among these units start for each connection.
    pub fn connection_templates(&self) -> BTreeSet<UnitName> {
        self.units().filter_map(|unit| unit.spec.connection_template()).collect()
    }

    /// Takes out the texts that the machine has no business reading: the globals that are meant for
    /// other machines, and the templates that none of its sockets starts.
    pub fn confine_to(&mut self, machine: &Machine) {
        self.globals.retain(|global| machine.is_selected_by(&global.unit.spec));
        let needed = self.connection_templates();
        self.templates.retain(|template| needed.contains(&template.name));
    }
}

/// A machine's assignments, with the result of the check for a rewind.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Delivery {
    pub assignments: MachineAssignments,
    /// A position of the agent's that the registry has turned out never to have been at.
    pub lost: Option<Position>,
}
