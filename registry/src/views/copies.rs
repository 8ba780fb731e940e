//! What the leader needs to know of services, from the records of `Scope::Everything`.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};

use fleet_model::{
    Cluster, CopyFacts, CopyId, DesiredState, Intent, MachineId, MachineStanding, Phase,
    ServiceOrUnit, Stage, UnitName,
};

use crate::kinds::assignment::AssignmentRecord;
use crate::kinds::global::GlobalRecord;
use crate::kinds::roster::RosterRecord;
use crate::kinds::staged::StagedRecord;
use crate::kinds::text::TextRecord;
use crate::records::Records;
use crate::schema::ids::UnitOnMachine;

impl Records {
    /// Each copy of the unit that is assigned, reported or published.
    pub fn copies_of(&self, unit: &UnitName) -> BTreeSet<CopyId> {
        let lowest = MachineId::lowest();
        let assigned = self.table::<AssignmentRecord>().of_unit(unit).map(|(machine, _)| machine);
        let reported = self.statuses_of(unit).map(|(machine, _)| machine);
        let published = self.endpoints_from(unit, &lowest).map(|(id, _)| &id.copy.machine);
        let machines = assigned.chain(reported).chain(published);
        machines.map(|machine| CopyId { unit: unit.clone(), machine: machine.clone() }).collect()
    }

    /// Whether the unit's text may make it an instance of a service. This is much quicker than
    /// reading its options, which matters when thousands of units are assigned at once.
    pub fn may_provide_service(&self, unit: &UnitName) -> bool {
        let text =
            self.intent(unit).and_then(|intent| self.table::<TextRecord>().get(&intent.text));
        text.is_some_and(|file| file.may_provide_service())
    }

    /// It is `None` if a record that it needs cannot be read. Nothing may be concluded then.
    pub fn copy_facts(&self, copy: &CopyId) -> Option<CopyFacts<'_>> {
        let CopyId { unit, machine } = copy;
        let intent = self.intent_on(copy)?;
        let mut spec =
            intent.map(|intent| self.resolve(unit, &intent)).transpose().ok()?.map(|it| it.spec);
        let is_global = self.rank(unit).is_some();
        let standing = if self.is_alive(machine) {
            let live = self.machine(machine)?;
            spec.take_if(|spec| is_global && live.suits(spec).is_err());
            MachineStanding::Alive {
                address: self.presence(machine)?.public_ip,
                metadata: live.metadata,
            }
        } else if self.table::<RosterRecord>().exists(machine) {
            MachineStanding::Awaited
        } else {
            MachineStanding::Gone
        };

        // An assignment lags behind a command, and what it has asked for says nothing of that.
        let latest = if is_global { intent } else { self.intent(unit).copied() };
        let launched = latest.filter(|intent| intent.state == DesiredState::Launched);
        let placed_on = self.placement(unit).and_then(|placement| placement.machine());
        let stored = self.endpoints_from(unit, machine).take_while(|(id, _)| id.copy == *copy);
        Some(CopyFacts {
            machine: standing,
            spec,
            launched_by: launched.map(|intent| intent.request),
            is_placed_elsewhere: placed_on.is_some_and(|other| other != machine),
            status: self.status(unit, machine),
            stored: stored.map(|(id, endpoint)| (id.subject.clone(), endpoint)).collect(),
        })
    }

    /// The value of [`Cluster::unmet_waits`], for a cluster that has its operations.
    pub(super) fn unmet_waits(&self, cluster: &Cluster) -> BTreeMap<UnitName, ServiceOrUnit> {
        let ready_services = LazyCell::new(|| {
            let ready = self.endpoints().filter(|(_, endpoint)| endpoint.is_ready());
            BTreeSet::from_iter(ready.map(|(id, _)| &id.subject))
        });
        let is_met = |subject: &ServiceOrUnit| match subject {
            ServiceOrUnit::Service(_) => ready_services.contains(subject),
            ServiceOrUnit::Unit(unit) => self
                .statuses_of(unit)
                .any(|(_, it)| matches!(it.phase, Phase::Running | Phase::Finished)),
        };
        let steps = cluster.operations.values().flat_map(|(_, steps)| steps.values());
        let steps = steps.filter(|step| step.stage == Stage::Queued || step.stage.is_in_flight());
        let unmet = steps.flat_map(|step| &step.units).filter_map(|name| {
            // The cluster may lack the units of settled machines. One that cannot be read is not moved.
            let unit = self.unit(name).ok()??;
            let mut waits = unit.spec.discovery().waits_for.iter();
            Some((name.clone(), waits.find(|subject| !is_met(subject))?.clone()))
        });
        unmet.collect()
    }

    /// What the machine is told of the unit, if anything. The outer `None` is a damaged record.
    fn intent_on(&self, copy: &CopyId) -> Option<Option<Intent>> {
        let id = UnitOnMachine::new(&copy.unit, &copy.machine);
        if let Some(assignment) = self.table::<AssignmentRecord>().try_get(&id).ok()? {
            return Some(Some(assignment.intent));
        }
        let shared = self.table::<GlobalRecord>().try_get(&copy.unit).ok()?;
        let staged = self.table::<StagedRecord>().try_get(&id).ok()?;
        Some(shared.map(|shared| staged.unwrap_or(shared).intent))
    }
}
