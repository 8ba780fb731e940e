//! list-machines, list-units and list-unit-files.

use anyhow::Result;
use fleet_proto::v1::{Machine, MachineRef, Unit, UnitState};
use serde_json::Value;

use crate::args::Listing;
use crate::client::Client;
use crate::output::table::{Field, Table};
use crate::output::{self, complain, json};

const MACHINE_FIELDS: &[Field<Machine>] = &[
    ("machine", |machine, full| output::machine_id(&machine.id, full)),
    ("ip", |machine, _| machine.ip.clone()),
    ("metadata", |machine, _| {
        let pairs: Vec<_> = machine.metadata.iter().map(|(k, v)| format!("{k}={v}")).collect();
        pairs.join(",")
    }),
    ("hostname", |machine, _| machine.hostname.clone()),
];

const STATE_FIELDS: &[Field<UnitState>] = &[
    ("unit", |state, _| state.name.clone()),
    ("machine", |state, full| place(state.machine.as_ref(), full)),
    ("load", |state, _| state.load.clone()),
    ("active", |state, _| state.active.clone()),
    ("sub", |state, _| state.sub.clone()),
    ("hash", |state, full| output::hash(&state.hash, full)),
    ("detail", |state, _| state.detail.clone()),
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
];

fn place(machine: Option<&MachineRef>, full: bool) -> String {
    machine.map(|machine| output::machine(machine, full)).unwrap_or_default()
}

fn target(unit: &Unit, full: bool) -> String {
    if unit.global { "global".into() } else { place(unit.machine.as_ref(), full) }
}

pub(crate) async fn machines(client: &Client, args: &Listing) -> Result<bool> {
    let table = Table::new(MACHINE_FIELDS, "machine,ip,metadata", args)?;
    let response = client.machines().await?;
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
fn show<T>(table: &Table<T>, rows: &[T], to_json: fn(&T) -> Value, unreadable: &[String]) -> bool {
    match table.options.format.json {
        true => json::print(&rows.iter().map(to_json).collect()),
        false => output::print(format_args!("{}", table.render(rows))),
    }
    unreadable.iter().for_each(|line| complain!("Error: {line}"));
    unreadable.is_empty()
}
