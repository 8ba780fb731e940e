//! The scenarios' `show` command, which prints a part of the cluster's state.

use fleet_model::Unit;
use fleet_model::stack::{Stack, StackName};

use super::simulation::{Simulation, stack_name};
use super::trace::{EMPTY_SYSTEMD_STATE, short_instance};
use crate::world::short;

/// Returns the lines that `show SUBJECT...` prints.
pub fn show(simulation: &Simulation, subject: &[&str]) -> Vec<String> {
    let lines = match subject {
        ["processes"] => processes(simulation),
        ["units"] => units(simulation),
        ["stacks"] => stacks(simulation),
        ["records"] => records(simulation),
        ["secrets"] => secrets(simulation),
        ["history", stack] => history(simulation, stack),
        ["in-flight", stack] => {
            simulation.stack(stack).rollout.in_flight.keys().map(short_instance).collect()
        }
        ["units", "containing", text] => {
            let units = &simulation.world.cluster.units;
            let matching = units.values().filter(|unit| unit.spec.file.text().contains(text));
            vec![format!("{} of {}", matching.count(), units.len())]
        }
        _ => panic!("cannot show {subject:?}"),
    };
    if lines.is_empty() { vec!["none".into()] } else { lines }
}

fn processes(simulation: &Simulation) -> Vec<String> {
    let mut lines = Vec::new();
    for ((machine, unit), process) in &simulation.agents.processes {
        let phase = format!("{:?}", process.phase).to_lowercase();
        lines.push(format!("{machine} {} {} {phase}", short(unit), process.version()));
    }
    lines
}

fn units(simulation: &Simulation) -> Vec<String> {
    let cluster = &simulation.world.cluster;
    let globals = cluster.globals.values().map(|global| &global.unit);
    let all = cluster.units.values().chain(globals).chain(simulation.catalog.inactive.values());
    all.map(|unit| describe_unit(simulation, unit)).collect()
}

fn describe_unit(simulation: &Simulation, Unit { spec, intent }: &Unit) -> String {
    let version = spec.file.description().unwrap_or("-");
    let state = format!("{:?}", intent.state).to_lowercase();
    let mut line = format!("{} {version} {state}", short(&spec.name));
    for value in spec.file.manifest().values() {
        line += &format!(" with {value}");
    }
    let ownership = simulation.catalog.ownership(&spec.name);
    if let Some(owner) = &ownership.owner {
        line += &format!(", owned by {owner}");
    }
    if ownership.rolling.is_some() {
        line += ", rolling";
    }
    line
}

fn secrets(simulation: &Simulation) -> Vec<String> {
    let mut lines = Vec::new();
    for (name, secret) in &simulation.catalog.secrets {
        let change = secret.change.as_ref().map(|change| format!(", {} on its way", change.to.0));
        lines.push(format!("{name}: {} in force{}", secret.in_force.0, change.unwrap_or_default()));
        lines.extend(secret.change.iter().flat_map(|change| change.obstacle.clone()));
        lines.extend(secret.problems.iter().map(|it| it.replace(EMPTY_SYSTEMD_STATE, "")));
    }
    lines
}

fn stacks(simulation: &Simulation) -> Vec<String> {
    let stacks = simulation.catalog.stacks.iter();
    stacks.map(|(name, stack)| describe_stack(simulation, name, stack)).collect()
}

fn describe_stack(simulation: &Simulation, name: &StackName, stack: &Stack) -> String {
    let mut line =
        format!("{name}: revision {} {}", stack.rollout.revision, stack.rollout.status());
    if let Some(parent) = &stack.parent {
        line += &format!(", child of {parent}");
        if stack.is_behind(&simulation.catalog.stacks[parent]) {
            line += ", behind";
        }
    }
    if let Some(follow_error) = &stack.follow_error {
        line += &format!(": {}", follow_error.lines().next().unwrap_or_default());
    }
    line
}

fn history(simulation: &Simulation, stack: &str) -> Vec<String> {
    let mut lines = Vec::new();
    for rollout in simulation.stack(stack).rollouts() {
        lines.push(format!("{} {} {}", rollout.revision, rollout.purpose, rollout.status()));
    }
    let name = stack_name(stack);
    let stored = simulation.catalog.revisions.keys().filter(|(of, _)| *of == name);
    let stored: Vec<_> = stored.map(|(_, id)| id.to_string()).collect();
    lines.push(format!("stored revisions: {}", stored.join(" ")));
    lines
}

/// Counts each kind of record that there is any of.
fn records(simulation: &Simulation) -> Vec<String> {
    let catalog = &simulation.catalog;
    let cluster = &simulation.world.cluster;
    let counts = [
        ("stacks", catalog.stacks.len() + catalog.unreadable.len()),
        ("revisions", catalog.revisions.len()),
        ("units", cluster.units.len() + cluster.globals.len() + catalog.inactive.len()),
        ("ownerships", catalog.ownerships.len()),
        ("placements", cluster.placements.len()),
        ("staged globals", cluster.staged.values().map(|staged| staged.len()).sum()),
    ];
    let present = counts.into_iter().filter(|(_, count)| *count > 0);
    present.map(|(kind, count)| format!("{kind}: {count}")).collect()
}
