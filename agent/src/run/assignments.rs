//! Taking in new assignments: whether they can be trusted, and what the machine should then hold.

use fleet_link::{Delivery, MachineAssignments};
use fleet_model::{Machine, MachineCondition, UnitSpec};

use super::agent::Agent;
use super::inputs::Inputs;
use super::trust;
use crate::settings::AgentSettings;
use crate::state::{BootUnits, DesiredUnits, HostState};
use crate::storage::boot_units;
use crate::storage::disk::{DiskError, log_failure};
use crate::storage::last_assignments::LastAssignments;

/// The reason with which a daemon that is stopping hands its units back.
const LEAVING: &str = "the machine is leaving the cluster";

impl Agent {
    /// Takes in the latest delivery, if it is new.
    pub(super) fn take_delivery(&mut self, inputs: &mut Inputs) {
        let is_alone = inputs.take_news_of_being_alone();
        if !inputs.has_new_delivery() {
            if is_alone && self.may_boot_alone() {
                self.boot_alone();
            }
            return;
        }
        let latest = inputs.deliveries.borrow_and_update();
        let Some(delivery) = &*latest else {
            self.objection.get_or_insert(MachineCondition::NoOrders);
            return;
        };
        if let Err(error) = self.judge(delivery) {
            tracing::error!("{error}; units are left as they are");
        } else if self.objection.is_none() {
            self.accept(&delivery.assignments);
        } else if self.desired.is_none() {
            // A daemon that has accepted nothing yet must still report what it has found.
            let installed = self.host.installed.keys().cloned().collect();
            self.desired = Some(DesiredUnits::unknown(installed));
        }
    }

    /// A machine that has units has not just booted, and what it has is newer than what it saved.
    fn may_boot_alone(&self) -> bool {
        let has_heard_nothing = self.desired.is_none() && self.objection.is_none();
        has_heard_nothing && self.host.installed.is_empty() && !self.progress.borrow().rewound
    }

    /// Wants the units that were saved for this case, until assignments come.
    fn boot_alone(&mut self) {
        let AgentSettings { lasting_directory, machine, .. } = &self.settings;
        let boot = boot_units::load(lasting_directory, machine).unwrap_or_else(|error| {
            tracing::error!("{error}");
            BootUnits::default()
        });
        if !boot.units.is_empty() {
            tracing::warn!(
                "the cluster does not answer, so this machine goes on alone, with the units that cannot have moved"
            );
            self.discovery.go_alone(&self.presence.metadata);
            self.desired = Some(boot.into_desired());
        }
    }

    /// Sets the objection to the delivery, and saves how far the machine has come.
    fn judge(&mut self, delivery: &Delivery) -> Result<(), DiskError> {
        let mut cluster = self.store.cluster()?;
        let earlier = self.progress.borrow().clone();
        let objection = trust::objection(delivery, cluster.as_ref(), &earlier, &self.host);
        self.set_objection(objection);

        let progress = trust::next_progress(&earlier, delivery, objection);
        self.progress.send_replace(progress.clone());
        if progress != earlier {
            log_failure(self.store.set_progress(&progress));
        }
        let sender = &delivery.assignments.cluster;
        if objection.is_none() && cluster.as_ref() != Some(sender) {
            log_failure(self.store.set_cluster(sender));
            cluster = Some(sender.clone());
        }
        let cluster = cluster.map(|id| id.0);
        self.last_assignments.send_replace(LastAssignments { cluster, progress });
        Ok(())
    }

    fn set_objection(&mut self, objection: Option<MachineCondition>) {
        if objection == self.objection {
            return;
        }
        self.objection = objection;
        match objection {
            Some(why) => {
                tracing::error!("this machine takes no orders: {why}. {}", why.advice());
                self.discovery.distrust_cluster();
            }
            None => tracing::info!("this machine takes orders again"),
        }
    }

    fn accept(&mut self, assignments: &MachineAssignments) {
        let id = self.settings.machine.clone();
        let machine = Machine::new(id, &self.presence, assignments.settings.as_ref());
        let mut desired = DesiredUnits::new(&machine, assignments, self.units_with_room());
        desired.mark_strays(&self.host.unclaimed(), assignments);
        let HostState { installed, discovery, .. } = &self.host;
        // The leader does not know of allocated ports. It will look for another machine.
        desired.refuse_where(|spec| {
            discovery.port_clash(spec).filter(|_| !installed.contains_key(&spec.name))
        });
        self.discovery.follow_cluster(assignments, &machine.metadata);
        self.host.recover_lost_texts(&desired.wanted);
        let latest = Some(BootUnits::of(&desired));
        if *self.boot_units.borrow() != latest {
            self.boot_units.send_replace(latest);
        }

        // A socket may have been waiting for its template.
        if self.desired.as_ref().is_some_and(|earlier| earlier.templates != desired.templates) {
            self.host.allow_retries();
        }
        let installed = &self.host.installed;
        self.host
            .step_failures
            .retain(|name, _| desired.wanted.contains_key(name) || installed.contains_key(name));

        self.desired = Some(if self.is_leaving { desired.refuse_all(LEAVING) } else { desired });
    }

    /// The units that the machine has given room to. One that is on its way out has given that up.
    fn units_with_room(&self) -> Vec<&UnitSpec> {
        let installed = self.host.installed.values().map(|unit| &*unit.spec);
        let Some(desired) = &self.desired else { return installed.collect() };
        let left_alone = installed.filter(|spec| desired.leaves_alone(&spec.name));
        let wanted = desired.wanted.values().map(|unit| &*unit.spec);
        left_alone.chain(wanted).collect()
    }

    /// From now on the machine wants no unit, whatever it is assigned.
    pub(super) fn begin_to_leave(&mut self) {
        tracing::info!("stopping all units, and then leaving the cluster");
        self.is_leaving = true;
        let desired = self.desired.take().unwrap_or_default();
        self.desired = Some(desired.refuse_all(LEAVING));
    }
}
