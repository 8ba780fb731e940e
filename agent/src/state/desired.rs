//! What this machine should hold, worked out from its assignments.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fleet_link::MachineAssignments;
use fleet_model::{
    DesiredState, History, Machine, Nonce, Obstacle, OperationId, Resources, Room, Unit, UnitName,
    UnitSpec, admit,
};

use crate::names;
use crate::placement::PlacementFacts;

/// The machine's assignments, after the machine's own admission check.
#[derive(Debug, Default)]
pub(crate) struct DesiredUnits {
    /// The units that the machine admits.
    pub wanted: BTreeMap<UnitName, Unit>,
    /// The units that are assigned here, and that the machine hands back.
    pub refused: BTreeMap<UnitName, RefusedUnit>,
    /// What the cluster knows of the past runs of regular units, where it knows anything.
    pub histories: BTreeMap<UnitName, History>,
    /// The stored templates of the sockets that have `Accept=yes`.
    pub templates: BTreeMap<UnitName, Arc<UnitSpec>>,
    /// The units whose assignments cannot be read. They are left as they are.
    pub unreadable: BTreeSet<UnitName>,
    /// The units that were found here and that the cluster has never heard of. They are left as
    /// they are, too.
    pub strays: BTreeSet<UnitName>,
    /// Whether the agent has yet to accept any assignments. All that is installed then counts as
    /// unreadable.
    pub is_unknown: bool,
    /// What the machine offers.
    pub resources: Resources,
    /// The drain that is emptying the machine, if there is one.
    pub drained_by: Option<OperationId>,
}

/// Why the machine hands an assignment back.
#[derive(Debug)]
pub(crate) struct RefusedUnit {
    /// The request that the refusal answers.
    pub request: Nonce,
    pub reason: String,
}

impl DesiredUnits {
    /// Admits the assignments. `present` are the units that the machine has already given room to.
    pub fn new<'a>(
        machine: &Machine,
        assignments: &MachineAssignments,
        present: impl IntoIterator<Item = &'a UnitSpec>,
    ) -> Self {
        // A socket finds its template by name alone. Without this filter, an admin's socket could
        // run a team's template on a machine that is not the team's.
        let templates =
            assignments.templates.iter().filter(|spec| machine.check_confinement(spec).is_ok());
        let templates = templates.map(|spec| (spec.name.clone(), spec.clone()));
        let mut desired = Self {
            histories: known_histories(assignments),
            templates: templates.collect(),
            unreadable: assignments.unreadable.clone(),
            resources: machine.resources.clone(),
            drained_by: assignments.settings.as_ref().and_then(|settings| settings.drained_by),
            ..Self::default()
        };

        let reservations: BTreeSet<_> =
            present.into_iter().map(|spec| (&spec.name, spec.reservation())).collect();
        let room = |spec: &UnitSpec| {
            let is_held = reservations.contains(&(&spec.name, spec.reservation()));
            if is_held { Room::Held } else { Room::Asked }
        };
        let admission = admit(machine, &assignments.assigned, &assignments.globals, room);
        for (name, (unit, verdict)) in admission {
            match verdict {
                Ok(()) => {
                    desired.wanted.insert(name.clone(), unit.clone());
                }
                // A global that is meant for other machines is not worth a report.
                Err(Obstacle::Metadata { .. } | Obstacle::Confined(_) | Obstacle::Drained)
                    if unit.spec.is_global() => {}
                Err(obstacle) => desired.refuse(unit, obstacle.to_string()),
            }
        }
        desired
    }

    /// The state of an agent that has accepted no assignments. It touches none of `installed`.
    pub fn unknown(installed: BTreeSet<UnitName>) -> Self {
        Self { unreadable: installed, is_unknown: true, ..Self::default() }
    }

    /// Notes which of the units that were found on the host are none of the cluster's business.
    pub fn mark_strays(
        &mut self,
        unclaimed: &BTreeSet<UnitName>,
        assignments: &MachineAssignments,
    ) {
        let unknown_to_cluster = unclaimed.difference(&assignments.known);
        let strays = unknown_to_cluster.filter(|name| !self.is_assigned(name));
        self.strays = strays.cloned().collect();
    }

    /// Hands back each unit for which `obstacle` gives a reason.
    pub fn refuse_where(&mut self, obstacle: impl Fn(&UnitSpec) -> Option<String>) {
        let with_reason = |unit: &Unit| obstacle(&unit.spec).map(|reason| (unit.clone(), reason));
        for (unit, reason) in Vec::from_iter(self.wanted.values().filter_map(with_reason)) {
            self.wanted.remove(&unit.spec.name);
            self.refuse(&unit, reason);
        }
    }

    /// Wants nothing, and hands each regular unit back to the engine once it has stopped.
    pub fn refuse_all(self, reason: &str) -> Self {
        let mut nothing = Self::default();
        for unit in self.wanted.values().filter(|unit| !unit.spec.is_global()) {
            nothing.refuse(unit, reason.to_owned());
        }
        nothing
    }

    fn refuse(&mut self, unit: &Unit, reason: String) {
        let refusal = RefusedUnit { request: unit.intent.request, reason };
        self.refused.insert(unit.spec.name.clone(), refusal);
    }

    /// Whether the cluster has given the unit to this machine, whether it is admitted or not.
    pub fn is_assigned(&self, name: &UnitName) -> bool {
        self.wanted.contains_key(name) || self.refused.contains_key(name)
    }

    /// Whether the agent must take no step for the unit.
    pub fn leaves_alone(&self, name: &UnitName) -> bool {
        self.unreadable.contains(name) || self.strays.contains(name)
    }

    /// Whether the unit is to be installed, and not started by the agent.
    pub fn is_only_loaded(&self, name: &UnitName) -> bool {
        self.wanted.get(name).is_some_and(|unit| unit.intent.state == DesiredState::Loaded)
    }

    /// What the cluster knows of the unit's past runs.
    pub fn history(&self, name: &UnitName) -> History {
        self.histories.get(name).copied().unwrap_or_default()
    }

    /// Whether the unit is a oneshot that has done its work, here or elsewhere, and is not to be
    /// started. One that another unit requires sets up the host for it, and so runs on each host.
    pub fn stays_finished(&self, unit: &Unit) -> bool {
        let name = &unit.spec.name;
        let requires_it = |other: &Unit| names::refers_to(&other.spec.requires(), name);
        self.history(name).has_finished(unit) && !self.wanted.values().any(requires_it)
    }

    /// The request that the unit is wanted under. A unit that is not wanted has none.
    pub fn request(&self, name: &UnitName) -> Option<Nonce> {
        self.wanted.get(name).map(|unit| unit.intent.request)
    }
}

fn known_histories(assignments: &MachineAssignments) -> BTreeMap<UnitName, History> {
    assignments
        .assigned
        .iter()
        .filter(|assignment| assignment.history != History::default())
        .map(|assignment| (assignment.unit.spec.name.clone(), assignment.history))
        .collect()
}
