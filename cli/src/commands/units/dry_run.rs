//! `load` and `start` on a copy of the cluster.

use std::sync::Arc;

use anyhow::{Result, bail};
use fleet_model::{Cluster, Command, FileOutcome, Replace, Snapshot, UnitName, Verb, check};
use fleet_scheduler::effects::{Allocation, Effects};

use crate::args::Connection;
use crate::args::units::Activate;
use crate::exit::Exit;
use crate::input::{Store, UnitArg, UnitSource, resolve, warn_differs};
use crate::output::{complain, moves, say};
use crate::simulation::Simulator;

/// Says where the units would go. It fails if one would find no place.
pub(super) async fn activate(connection: &Connection, verb: Verb, args: &Activate) -> Result<Exit> {
    let mut simulator = Simulator::load(connection, &args.simulation).await?;
    // Units that already wait for a place get theirs first, as they would in the real cluster.
    simulator.schedule();

    let units = UnitArg::parse_all(&args.submit.units)?;
    let replace = args.submit.replace_policy();
    for source in resolve(Store::Snapshot(&simulator.snapshot), &units, replace).await? {
        execute(&mut simulator.snapshot, verb, source, replace)?;
    }
    simulator.schedule();

    let mut exit = simulator.finish()?;
    let effects = simulator.effects();
    moves::print_effects(&effects);
    for unit in &units {
        exit = exit.and(print_placement(&simulator.snapshot.cluster, &effects, &unit.name));
    }
    Ok(exit)
}

/// Stores one unit's command in the copy, with the checks that the API would make.
fn execute(
    snapshot: &mut Snapshot,
    verb: Verb,
    UnitSource { unit, text }: UnitSource,
    replace: Replace,
) -> Result<()> {
    let name = unit.name;
    let spec = text.as_ref().and_then(|text| check(&name, &text.contents).spec).map(Arc::new);
    let command = Command { name: name.clone(), verb, spec, replace };
    let outcome = snapshot.execute(&command)?;
    if matches!(outcome, FileOutcome::Created | FileOutcome::Replaced)
        && let Some(spec) = &command.spec
        && let Some(reason) = snapshot.cluster.machines.values().find_map(|m| m.ambiguity(spec))
    {
        bail!(reason);
    }
    match (outcome, text) {
        (FileOutcome::Replaced, _) => say!("Would replace {name}"),
        (FileOutcome::Kept, Some(text)) => warn_differs(name.as_str(), &text.origin),
        _ => {}
    }
    Ok(())
}

/// Prints what the effects leave unsaid of a unit: that it stays, or why it has no place.
fn print_placement(cluster: &Cluster, effects: &Effects, name: &UnitName) -> Exit {
    let Some(placement) = cluster.placements.get(name) else {
        print_obstacles_of_global(cluster, name);
        return Exit::SUCCESS;
    };
    let Some(machine) = placement.machine() else {
        complain!("Unit {name} could not be placed: {}", placement.reason);
        return Exit::FAILURE;
    };
    if !effects.added.contains(&Allocation { unit: name.clone(), machine: machine.clone() }) {
        say!("Would keep {name} on {}", machine.short());
    }
    Exit::SUCCESS
}

fn print_obstacles_of_global(cluster: &Cluster, name: &UnitName) {
    let Some(global) = cluster.globals.get(name) else { return };
    for (machine, obstacle) in fleet_scheduler::explain(cluster, &global.unit.spec) {
        if let Some(obstacle) = obstacle {
            complain!("Unit {name}: not on {}: {obstacle}", machine.short());
        }
    }
}
