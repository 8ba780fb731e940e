//! How much of each resource the whole cluster offers and reserves.
//!
//! Scores compare a machine with the cluster's mean. The totals are updated with every change, so
//! that no score has to add up all the machines.

use std::collections::BTreeMap;

use fleet_model::{MachineId, Resource, Resources};

use super::host::Host;

/// The totals of every resource that some live machine offers.
#[derive(Clone)]
pub(super) struct ResourceTotals<'a> {
    by_resource: BTreeMap<&'a Resource, Total>,
}

/// The totals of one resource.
#[derive(Clone, Copy, Default)]
struct Total {
    /// How many machines offer any of it.
    machines: u32,
    offered: u128,
    reserved: u128,
}

impl<'a> ResourceTotals<'a> {
    pub fn of(hosts: &BTreeMap<&'a MachineId, Host<'a>>) -> Self {
        let mut by_resource = BTreeMap::<_, Total>::new();
        for host in hosts.values() {
            for (resource, amount) in host.machine.resources.iter() {
                let total = by_resource.entry(resource).or_default();
                total.machines += 1;
                total.offered += u128::from(amount);
            }
        }
        let mut totals = Self { by_resource };
        for host in hosts.values() {
            totals.update_reserved(&Resources::default(), &host.reserved);
        }
        totals
    }

    /// Notes that what one machine's units reserve has changed.
    pub fn update_reserved(&mut self, before: &Resources, after: &Resources) {
        for (resource, total) in &mut self.by_resource {
            total.reserved += u128::from(after.get(resource));
            total.reserved -= u128::from(before.get(resource));
        }
    }

    pub fn resources(&self) -> impl Iterator<Item = &'a Resource> {
        self.by_resource.keys().copied()
    }

    /// The share of the cluster's resource that is reserved, once `extra` is reserved too.
    pub fn mean_utilization(&self, resource: &Resource, extra: u64) -> f64 {
        let Some(total) = self.by_resource.get(resource) else { return 0.0 };
        (total.reserved + u128::from(extra)) as f64 / total.offered as f64
    }

    /// The amount as a share of what an average machine offers, which makes resources comparable.
    pub fn share_of_mean_machine(&self, resource: &Resource, amount: u64) -> f64 {
        let Some(total) = self.by_resource.get(resource) else { return 1.0 };
        amount as f64 * f64::from(total.machines) / total.offered as f64
    }
}
