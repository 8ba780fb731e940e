//! list-machines, list-units and list-unit-files.

use std::collections::BTreeMap;

use anyhow::Result;
use fleet_proto::v1::machine::Availability;
use fleet_proto::v1::{ListMachinesRequest, Machine, MachineRef, Unit, UnitState};
use serde_json::Value;

use crate::args::Listing;
use crate::client::Client;
use crate::output::table::{Field, Table};
use crate::output::{self, complain, json};

const MACHINE_FIELDS: &[Field<Machine>] = &[
    ("machine", |machine, full| output::machine_id(&machine.id, full)),
    ("ip", |machine, _| machine.ip.clone()),
    ("metadata", |machine, _| pairs(&machine.metadata)),
    ("hostname", |machine, _| machine.hostname.clone()),
    ("state", |machine, _| output::availability(machine.availability()).into()),
    ("resources", |machine, _| pairs(&machine.resources)),
    ("reserved", |machine, _| pairs(&machine.reserved)),
];

const STATE_FIELDS: &[Field<UnitState>] = &[
    ("unit", |state, _| state.name.clone()),
    ("machine", |state, full| place(state.machine.as_ref(), full)),
    ("load", |state, _| state.load.clone()),
    ("active", |state, _| state.active.clone()),
    ("sub", |state, _| state.sub.clone()),
    ("hash", |state, full| output::hash(&state.hash, full)),
    ("detail", |state, _| state.detail.clone()),
    ("ready", |state, _| state.ready.to_string()),
];

const UNIT_FIELDS: &[Field<Unit>] = &[
    ("unit", |unit, _| unit.name.clone()),
    ("hash", |unit, full| output::hash(&unit.hash, full)),
    ("dstate", |unit, _| output::state(unit.desired_state()).into()),
    ("state", |unit, _| output::state(unit.current_state()).into()),
    ("target", target),
    ("tmachine", target),
    ("desc", |unit, _| unit.description.clone()),
    ("global", |unit, _| unit.global.to_string()),
    ("stack", |unit, _| unit.stack.clone()),
    ("ignored", |unit, _| unit.ignored.to_string()),
];

fn pairs(map: &BTreeMap<String, String>) -> String {
    map.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",")
}

fn place(machine: Option<&MachineRef>, full: bool) -> String {
    machine.map(|machine| output::machine(machine, full)).unwrap_or_default()
}

fn target(unit: &Unit, full: bool) -> String {
    if unit.global { "global".into() } else { place(unit.machine.as_ref(), full) }
}

pub(crate) async fn machines(client: &Client, args: &Listing) -> Result<bool> {
    let table = Table::new(MACHINE_FIELDS, "machine,ip,metadata", args)?;
    let with_reserved = table.shows("reserved");
    let response = client.machines_with(ListMachinesRequest { with_reserved }).await?;
    // The usual columns are fleet's, which had no cordons.
    let closed =
        response.machines.iter().filter(|machine| machine.availability() != Availability::Open);
    for machine in closed.filter(|_| !table.shows("state")) {
        complain!("Machine {} is {}.", machine.id, output::availability(machine.availability()));
    }
    response.cordoned.iter().for_each(|id| complain!("Machine {id} is cordoned, and not alive."));
    response
        .troubles
        .iter()
        .for_each(|(id, why)| complain!("Machine {id} takes no orders: {why}."));
    for id in &response.awaited {
        complain!("Machine {id} is gone. Its units are held for it until mass_loss_grace ends.");
    }
    Ok(show(&table, &response.machines, json::machine, &response.unreadable))
}

pub(crate) async fn states(client: &Client, args: &Listing) -> Result<bool> {
    let table = Table::new(STATE_FIELDS, "unit,machine,active,sub", args)?;
    let response = client.states().await?;
    Ok(show(&table, &response.states, json::unit_state, &response.unreadable))
}

pub(crate) async fn units(client: &Client, args: &Listing) -> Result<bool> {
    let table = Table::new(UNIT_FIELDS, "unit,hash,dstate,state,target", args)?;
    if args.fields.as_deref().is_some_and(|fields| fields.contains("tmachine")) {
        complain!("WARNING: the field tmachine is deprecated; use target");
    }
    let response = client.all_units().await?;
    Ok(show(&table, &response.units, json::unit, &response.unreadable))
}

/// Says whether the listing is whole.
pub(super) fn show<T>(
    table: &Table<T>,
    rows: &[T],
    to_json: fn(&T) -> Value,
    unreadable: &[String],
) -> bool {
    match table.options.format.json {
        true => json::print(&rows.iter().map(to_json).collect()),
        false => output::print(table.render(rows)),
    }
    unreadable.iter().for_each(|line| complain!("Error: {line}"));
    unreadable.is_empty()
}
