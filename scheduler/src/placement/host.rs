//! A live machine together with what the plan has put on it.

use std::collections::BTreeMap;

use fleet_model::{Cluster, Machine, MachineId, Occupancy, Resources, SettledMachine, UnitSpec};

/// A live machine and its units. Kubernetes calls this a `NodeInfo`.
#[derive(Clone)]
pub(super) struct Host<'a> {
    pub machine: &'a Machine,
    /// The units that are placed here, and the surge copies of units that are placed elsewhere.
    pub regular: Occupancy<'a>,
    /// The globals that the machine admits beside those.
    pub globals: Vec<&'a UnitSpec>,
    /// What the regular units and the globals reserve together.
    pub reserved: Resources,
}

impl<'a> Host<'a> {
    /// Every live machine, before the plan has put anything on it.
    pub fn all(cluster: &'a Cluster) -> BTreeMap<&'a MachineId, Self> {
        // Both lists are in order of ID, so going through them together saves a search for each.
        let mut all_settled = cluster.settled.machines().peekable();
        let hosts = cluster.machines.iter().map(|(id, machine)| {
            // This skips any settled machine that is no longer alive.
            while all_settled.next_if(|(other, _)| *other < id).is_some() {}
            let entry = all_settled.next_if(|(other, _)| *other == id);
            let settled = entry.map(|(_, settled)| settled);
            (id, Self::new(cluster, machine, settled))
        });
        hosts.collect()
    }

    /// The machine with its globals and, if it is settled, its regular units.
    fn new(
        cluster: &'a Cluster,
        machine: &'a Machine,
        settled: Option<&'a SettledMachine>,
    ) -> Self {
        let regular = settled.map(Occupancy::from).unwrap_or_default();
        let globals = match settled {
            Some(settled) => settled.globals.iter().map(|global| &**global).collect(),
            None => admitted_globals(cluster, machine, &regular),
        };
        let reserved = reserved_by(&regular, &globals);
        Self { machine, regular, globals, reserved }
    }

    pub fn id(&self) -> &'a MachineId {
        &self.machine.id
    }

    /// How many units run here, globals included.
    pub fn unit_count(&self) -> usize {
        self.regular.unit_count() + self.globals.len()
    }

    /// Brings `globals` and `reserved` up to date after a change to `regular`.
    pub fn recompute(&mut self, cluster: &'a Cluster) {
        self.globals = admitted_globals(cluster, self.machine, &self.regular);
        self.reserved = reserved_by(&self.regular, &self.globals);
    }

    /// Whether `Conflicts=` sets the unit against a global that runs here.
    pub fn has_global_in_conflict_with(&self, unit: &UnitSpec) -> bool {
        self.globals.iter().any(|global| global.conflicts_with(unit))
    }
}

/// The globals that the machine's agent would run beside these regular units.
pub(super) fn admitted_globals<'a>(
    cluster: &'a Cluster,
    machine: &Machine,
    regular: &Occupancy<'a>,
) -> Vec<&'a UnitSpec> {
    let verdicts = cluster.verdicts_on_globals(machine, regular);
    let admitted = verdicts.into_iter().filter(|(_, verdict)| verdict.is_ok());
    admitted.map(|(unit, _)| &*unit.spec).collect()
}

fn reserved_by(regular: &Occupancy, globals: &[&UnitSpec]) -> Resources {
    let mut reserved = regular.reserved().clone();
    for global in globals {
        reserved.add(&global.placement.resources);
    }
    reserved
}
