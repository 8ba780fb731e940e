//! Finds a global that could start only after its own rollout's removals.
//!
//! A machine that refuses a global counts as done, and removals come last. So such a global would
//! pass its canaries without having run, and then take the place of what has worked.

use std::collections::{BTreeMap, BTreeSet};

use fleet_model::stack::Revision;
use fleet_model::{Assignment, Cluster, Global, Machine, MachineId, UnitName, UnitSpec, admit};

use super::pass::{Halt, RolloutPass};

impl RolloutPass<'_> {
    /// Fails if no machine admits the global now, and some machine would after the removals.
    pub fn check_can_be_tried(&self, versions: &[Global], revision: &Revision) -> Result<(), Halt> {
        let removed = revision.changes().filter(|change| change.after.is_none());
        let removed: BTreeSet<_> = removed.map(|change| &change.name).collect();
        if self.is_rolling_back() || removed.is_empty() {
            return Ok(());
        }

        let cluster = self.input.cluster;
        let admitted_now = admitted_somewhere(cluster, versions, &BTreeSet::new());
        if admitted_now.len() == versions.len() {
            return Ok(());
        }
        let admitted_later = admitted_somewhere(cluster, versions, &removed);
        let Some(name) = admitted_later.difference(&admitted_now).next() else { return Ok(()) };
        let reason = format!(
            "{name} cannot be tried on any machine, because units that this rollout would remove last are in its way; remove those in an earlier apply"
        );
        Err(Halt::Failed { instance: None, reason })
    }
}

/// The names of the versions that some machine would admit, if the `absent` units were gone.
fn admitted_somewhere<'a>(
    cluster: &Cluster,
    versions: &'a [Global],
    absent: &BTreeSet<&UnitName>,
) -> BTreeSet<&'a UnitName> {
    let mut assigned = BTreeMap::<&MachineId, Vec<&Assignment>>::new();
    for (_, copies) in cluster.assignments.iter().filter(|(name, _)| !absent.contains(name)) {
        for (machine, assignment) in copies {
            assigned.entry(machine).or_default().push(assignment);
        }
    }

    let names = || versions.iter().map(|version| &version.unit.spec.name);
    let stays = |global: &&Global| {
        let name = &global.unit.spec.name;
        !absent.contains(name) && names().all(|replaced| replaced != name)
    };
    let admits = |machine: &Machine, name: &UnitName| {
        let regular = assigned.get(&machine.id).into_iter().flatten().copied();
        let globals = cluster.globals_on(&machine.id).filter(stays).chain(versions);
        let room = |spec: &UnitSpec| cluster.room(&machine.id, spec);
        admit(machine, regular, globals, room).get(name).is_some_and(|(_, verdict)| verdict.is_ok())
    };
    names().filter(|name| cluster.machines.values().any(|machine| admits(machine, name))).collect()
}
