//! What a dry run would change: which units it would put on machines, and which it would take off.

use std::collections::{BTreeMap, BTreeSet};

use fleet_model::{Cluster, MachineId, Step, UnitName};

/// A unit on a machine that admits it, which Nomad would call an allocation.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Allocation {
    pub unit: UnitName,
    pub machine: MachineId,
}

/// The allocations that a dry run would add and remove.
pub struct Effects {
    pub added: BTreeSet<Allocation>,
    pub removed: BTreeSet<Allocation>,
}

impl Effects {
    /// What has changed since the cluster had the allocations `before`.
    pub fn since(before: &BTreeSet<Allocation>, cluster: &Cluster) -> Self {
        let after = allocations(cluster);
        Self { added: &after - before, removed: before - &after }
    }

    /// Steps speak for their own units, which leaves the side effects, such as on globals.
    pub fn apart_from(mut self, steps: &[Step]) -> Self {
        let in_steps: BTreeSet<_> = steps.iter().flat_map(|step| &step.units).collect();
        self.added.retain(|allocation| !in_steps.contains(&allocation.unit));
        self.removed.retain(|allocation| !in_steps.contains(&allocation.unit));
        self
    }
}

/// What each machine would run: those of its assignments, and of the globals, that it admits.
pub fn allocations(cluster: &Cluster) -> BTreeSet<Allocation> {
    let mut assignments_by_machine = BTreeMap::<_, Vec<_>>::new();
    for (machine, assignment) in cluster.assignments.values().flatten() {
        assignments_by_machine.entry(machine).or_default().push(&**assignment);
    }
    let mut allocations = BTreeSet::new();
    for (id, machine) in &cluster.machines {
        let assignments = assignments_by_machine.remove(id).unwrap_or_default();
        for (unit, (_, admission)) in cluster.admission(machine, assignments) {
            if admission.is_ok() {
                allocations.insert(Allocation { unit: unit.clone(), machine: id.clone() });
            }
        }
    }
    allocations
}
