//! Incremental planning: leaving out of a plan the machines on which nothing is to be done.
//!
//! Whether a unit may stay depends only on its machine, the units beside it, and any global that it
//! follows. So a machine is settled as a whole. It is unsettled when one of those changes, or when a
//! unit that is being planned, an operation or a rollout refers to it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fleet_model::{
    Cluster, Global, Invalidated, Location, Machine, MachineId, Occupancy, SettledMachine,
    UnitName, UnitSpec, WaitReason,
};

use crate::placement::{Plan, due_loss_margins};

/// The machines that may admit other globals than before. `earlier` are the globals as they were.
pub fn machines_for_changed_globals(
    cluster: &Cluster,
    earlier: &BTreeMap<UnitName, Global>,
) -> BTreeSet<MachineId> {
    let versions = earlier.iter().chain(&cluster.globals);
    let changed: Vec<_> =
        versions.filter(|(name, _)| earlier.get(name) != cluster.globals.get(name)).collect();
    let is_concerned = |machine: &&Machine| {
        let staged = cluster.staged.get(&machine.id);
        changed.iter().any(|(name, global)| {
            machine.suits(&global.unit.spec).is_ok()
                || staged.is_some_and(|staged| staged.contains_key(name))
        })
    };
    cluster.machines.values().filter(is_concerned).map(|machine| machine.id.clone()).collect()
}

/// Unsettles the machines that the next plan may concern, and returns their units.
///
/// The records of the invalidated units must be in the cluster already. The caller must then put
/// back those of the returned units.
pub fn unsettle_machines(cluster: &mut Cluster, invalidated: &Invalidated) -> Vec<UnitName> {
    let being_planned = cluster.units.keys().chain(&invalidated.units);
    let mut machines = machines_concerned_by(cluster, being_planned);
    machines.extend(invalidated.machines.iter().cloned());
    if needs_every_machine(cluster) {
        machines.extend(cluster.settled.ids().cloned());
    }
    for id in &invalidated.globals_on {
        if has_follower_of_global(cluster, id) {
            machines.insert(id.clone());
        } else if !machines.contains(id) {
            admit_globals_again(cluster, id);
        }
    }

    let changed_machines = count_changed_machines(cluster, invalidated);
    let settled = Arc::make_mut(&mut cluster.settled);
    settled.wear_down_margins(changed_machines);
    let mut units = Vec::new();
    for machine in machines.iter().filter_map(|id| settled.remove(id)) {
        units.extend(machine.unit_names().cloned());
    }
    units
}

/// Settles the machines for which this plan has had nothing to do, and takes their units' records
/// out of the cluster.
pub fn settle_machines(cluster: &mut Cluster, plan: &Plan) {
    if needs_every_machine(cluster) {
        return;
    }
    for (id, machine) in newly_settled(cluster, plan) {
        for name in machine.unit_names() {
            cluster.forget(name);
        }
        Arc::make_mut(&mut cluster.settled).insert(id, machine);
    }
    let renewed = due_loss_margins(cluster);
    let margins = &mut Arc::make_mut(&mut cluster.settled).loss_margins;
    margins.extend(renewed);
    margins.retain(|id, _| cluster.headroom.is_some() && cluster.machines.contains_key(id));
}

/// How many units have had no answer from a plan yet, or have lost their machine. Finding places for
/// these is most of a plan's work.
pub fn count_new_or_displaced(cluster: &Cluster) -> usize {
    let needs_place = |name: &&UnitName| match cluster.placements.get(name).map(|it| &it.location) {
        None => true,
        Some(Location::On(machine)) => !cluster.machines.contains_key(machine),
        Some(Location::Nowhere(reason)) => *reason == WaitReason::Displaced,
    };
    cluster.units.keys().filter(needs_place).count()
}

/// A settled unit's regular targets are beside it, so any other is a global.
fn has_follower_of_global(cluster: &Cluster, id: &MachineId) -> bool {
    let units = cluster.settled.on(id).into_iter().flat_map(SettledMachine::units);
    let mut targets = units.flat_map(|unit| &unit.placement.machine_of);
    targets.any(|target| cluster.settled.machine_of(target) != Some(id))
}

/// A global gives way to regular units, so a change to one leaves the machine settled.
fn admit_globals_again(cluster: &mut Cluster, id: &MachineId) {
    let Some((machine, settled)) = cluster.machines.get(id).zip(cluster.settled.on(id)) else {
        return;
    };
    let globals = admitted_globals(cluster, machine, settled);
    if let Some(settled) = Arc::make_mut(&mut cluster.settled).on_mut(id) {
        settled.globals = globals;
    }
}

/// It may count too many. A unit has changed the machines that it is on, and the one that it has left.
fn count_changed_machines(cluster: &Cluster, invalidated: &Invalidated) -> usize {
    let Invalidated { units, machines, globals_on, .. } = invalidated;
    let copies = units.iter().filter_map(|name| cluster.assignments.get(name));
    copies.map(BTreeMap::len).sum::<usize>() + units.len() + machines.len() + globals_on.len()
}

fn newly_settled(cluster: &Cluster, plan: &Plan) -> Vec<(MachineId, SettledMachine)> {
    let mut changing_units = Vec::new();
    let mut busy_machines = BTreeSet::new();
    for update in plan.updates() {
        changing_units.push(&update.name);
        busy_machines.extend(update.assign.iter().map(|(machine, _)| machine.clone()));
    }
    let mut units_by_machine = BTreeMap::<_, Vec<_>>::new();
    for (name, unit) in &cluster.units {
        match only_machine_of(cluster, name) {
            Some(machine) => units_by_machine.entry(machine).or_default().push(unit.spec.clone()),
            None => changing_units.push(name),
        }
    }
    busy_machines.extend(machines_concerned_by(cluster, changing_units.into_iter()));

    let mut settled = Vec::new();
    for (id, machine) in &cluster.machines {
        if cluster.settled.on(id).is_some() || busy_machines.contains(id) {
            continue;
        }
        let units = units_by_machine.remove(id).unwrap_or_default();
        // A unit that has been replaced is waiting for somewhere to go.
        if !has_replaced_unit(&units) {
            let mut newly = SettledMachine::new(units, |unit| cluster.is_bound(unit));
            newly.globals = admitted_globals(cluster, machine, &newly);
            settled.push((id.clone(), newly));
        }
    }
    settled
}

/// Damage spreads along `MachineOf=`.
fn needs_every_machine(cluster: &Cluster) -> bool {
    !cluster.unreadable.is_empty()
}

/// The live machine that has the unit's one copy, unless that is held back or has been refused.
fn only_machine_of<'a>(cluster: &'a Cluster, name: &UnitName) -> Option<&'a MachineId> {
    let placement = cluster.placements.get(name)?;
    let machine = placement.machine().filter(|machine| cluster.machines.contains_key(machine))?;
    let is_only_copy = cluster.assignments.get(name)?.keys().eq([machine]);
    let is_unhindered = placement.refused_by.is_empty() && !cluster.is_held_back(name, machine);
    (is_only_copy && is_unhindered).then_some(machine)
}

fn has_replaced_unit(units: &[Arc<UnitSpec>]) -> bool {
    let mut replacers = units.iter().filter(|unit| unit.has_replaces());
    replacers.any(|replacer| units.iter().any(|unit| replacer.replaces(unit)))
}

fn admitted_globals(
    cluster: &Cluster,
    machine: &Machine,
    settled: &SettledMachine,
) -> Vec<Arc<UnitSpec>> {
    let verdicts = cluster.verdicts_on_globals(machine, &Occupancy::from(settled)).into_iter();
    verdicts.filter(|(_, verdict)| verdict.is_ok()).map(|(unit, _)| unit.spec.clone()).collect()
}

/// The machines of these units and of their `MachineOf=` targets, and all the machines that
/// operations and rollouts are at work on.
fn machines_concerned_by<'a>(
    cluster: &'a Cluster,
    units: impl Iterator<Item = &'a UnitName>,
) -> BTreeSet<MachineId> {
    let steps = cluster.operations.values().flat_map(|(_, steps)| steps.values());
    let moving = steps.filter(|step| !step.stage.is_final()).flat_map(|step| &step.units);

    let mut machines = cluster.machines_in_operations();
    for name in units.chain(moving).chain(&cluster.rolling) {
        let unit = cluster.units.get(name);
        let targets = unit.into_iter().flat_map(|unit| &unit.spec.placement.machine_of);
        for name in targets.chain([name]) {
            machines.extend(cluster.assignments.get(name).into_iter().flat_map(BTreeMap::keys));
            machines.extend(cluster.settled.machine_of(name));
        }
    }
    machines.into_iter().cloned().collect()
}
