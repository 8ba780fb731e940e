//! `secret list`.

use std::collections::BTreeSet;

use anyhow::Result;
use fleet_client::Client;
use fleet_model::UnitName;
use fleet_model::stack::{Secret, StackName};
use fleet_proto::{format_set, parse_set};
use serde_json::{Value, json};

use crate::args::Listing;
use crate::exit::Exit;
use crate::output::complain;
use crate::output::table::{Field, Table, field};

struct Row {
    name: String,
    secret: Secret,
    units: BTreeSet<UnitName>,
    /// The cluster lacks the key of the value in force.
    is_locked: bool,
}

const FIELDS: &[Field<Row>] = &[
    field("name", |row, _| row.name.clone()),
    field("state", |row, _| state(row).into()),
    field("set", |row, _| row.secret.in_force.date()),
    field("stacks", |row, _| format_set(&row.secret.stacks).join(",")),
    // A template stands for its instances.
    field("units", |row, _| format_set(&row.units.iter().map(StackName::of).collect()).join(",")),
];

pub(super) async fn list(client: &Client, args: &Listing) -> Result<Exit> {
    let table = Table::new(FIELDS, "name,state,set,stacks,units", args)?;
    let listing = client.list_secrets(None).await?;
    let mut rows = Vec::new();
    for entry in listing.secrets {
        let secret: Secret = entry.secret.unwrap_or_default().try_into()?;
        let waits = secret.change.iter().filter_map(|change| change.obstacle.as_ref());
        for line in secret.problems.iter().chain(waits) {
            complain!("WARNING: the last value that was set for {}: {line}", entry.name);
        }
        let units = parse_set(&entry.units)?;
        rows.push(Row { name: entry.name, secret, units, is_locked: entry.locked });
    }
    Ok(table.print(&rows, to_json, &listing.unreadable))
}

fn state(row: &Row) -> &'static str {
    match &row.secret.change {
        None if row.is_locked => "locked",
        None => "in-force",
        Some(change) if change.back => "rolling-back",
        Some(_) => "rolling",
    }
}

fn to_json(row: &Row) -> Value {
    let Row { name, secret, units, .. } = row;
    let rollout = secret.change.as_ref().and_then(|change| change.rollout.as_ref());
    json!({
        "name": name,
        "state": state(row),
        "set": secret.in_force.date(),
        "stacks": format_set(&secret.stacks),
        "units": units,
        "rollout": rollout.map(|rollout| rollout.stack.as_str()),
        "problems": secret.problems,
    })
}
