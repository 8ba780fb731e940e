//! The endpoint controller publishes the instances of services, as their machines report them.
//!
//! It looks only at the copies that a change concerns, so a cluster with no services pays nothing.

use std::collections::BTreeSet;
use std::time::Instant;

use fleet_model::{CopyId, MachineId, RecordChange, UnitName, UnitStatus};
use fleet_registry::{ClusterUpdate, ENGINE, Error, Leadership, Records, Registry};
use fleet_scheduler::endpoints::Publisher;

pub(crate) struct EndpointController {
    registry: Registry,
    publisher: Publisher,
    /// The copies whose endpoints may be out of date.
    outdated: BTreeSet<CopyId>,
}

impl EndpointController {
    pub fn new(registry: Registry) -> Self {
        Self { registry, publisher: Publisher::default(), outdated: BTreeSet::new() }
    }

    pub fn observe(&mut self, update: &ClusterUpdate, records: &Records) {
        if update.is_resync() {
            self.observe_everything(records);
        } else if let ClusterUpdate::Changed(changes) = update {
            self.observe_changes(changes, records);
        }
    }

    fn observe_everything(&mut self, records: &Records) {
        self.publisher.forget_statuses();
        for (unit, machine, status) in
            records.statuses().filter(|(_, _, it)| it.discovery.is_some())
        {
            self.observe_status(unit, machine, Some(status), records);
        }
        self.outdated.extend(records.endpoints().map(|(id, _)| id.copy.clone()));
    }

    fn observe_changes(&mut self, changes: &[RecordChange], records: &Records) {
        let awaited = self.publisher.awaited_units();
        let mut machines = BTreeSet::new();
        let mut have_globals_changed = false;
        for change in changes {
            match change {
                RecordChange::Status(unit, machine, status) => {
                    let mut both_sides = status.before.iter().chain(&status.after);
                    if both_sides.any(|it| it.discovery.is_some())
                        || awaited.contains(unit)
                        || records.has_endpoint(unit)
                    {
                        self.observe_status(unit, machine, status.after.as_deref(), records);
                    }
                }
                RecordChange::Unit(unit)
                | RecordChange::Assignment(unit)
                | RecordChange::Placement(unit, _) => {
                    if records.has_endpoint(unit) || records.may_provide_service(unit) {
                        self.outdated.extend(records.copies_of(unit));
                    }
                }
                RecordChange::Endpoint(copy) => {
                    self.outdated.insert(copy.clone());
                }
                RecordChange::Machine(machine) | RecordChange::Roster(machine) => {
                    machines.insert(machine);
                }
                RecordChange::Global => have_globals_changed = true,
                RecordChange::Condition(..)
                | RecordChange::Job(_)
                | RecordChange::PlanInput
                | RecordChange::Unrelated => {}
            }
        }
        if have_globals_changed || !machines.is_empty() {
            let concerned = records.endpoints().filter(|(id, endpoint)| {
                machines.contains(&id.copy.machine) || (have_globals_changed && endpoint.is_global)
            });
            self.outdated.extend(concerned.map(|(id, _)| id.copy.clone()));
        }
    }

    fn observe_status(
        &mut self,
        unit: &UnitName,
        machine: &MachineId,
        status: Option<&UnitStatus>,
        records: &Records,
    ) {
        let copy = CopyId { unit: unit.clone(), machine: machine.clone() };
        for awaited in self.publisher.observe(&copy, status) {
            self.outdated.extend(records.copies_of(&awaited));
        }
        self.outdated.insert(copy);
    }

    /// Stores what is out of date. If that fails, the cache catches up, and so all is looked at again.
    pub async fn reconcile(
        &mut self,
        leadership: &Leadership,
        records: &Records,
    ) -> Result<(), Error> {
        let mut copies = std::mem::take(&mut self.outdated);
        copies.extend(self.publisher.withdrawing().cloned());
        let facts = copies.iter().filter_map(|copy| Some((copy, records.copy_facts(copy)?)));
        let publication = self.publisher.publish(facts, Instant::now());
        if publication.changes.is_empty() {
            return Ok(());
        }
        leadership.store_endpoints(&publication.changes).await?;
        self.registry.record(ENGINE, publication.events).await;
        Ok(())
    }

    /// When a wait for consumers runs out, even if no record changes.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.publisher.next_deadline(Instant::now())
    }
}
