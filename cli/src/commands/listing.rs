//! `list-machines`, `list-units` and `list-unit-files`.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use fleet_client::Client;
use fleet_proto::v1::machine::Availability;
use fleet_proto::v1::{ListUnitStatesRequest, Machine, MachineRef, Unit, UnitState};

use crate::args::Listing;
use crate::args::filter::ListUnits;
use crate::exit::Exit;
use crate::lookup;
use crate::output::format::{self, Length};
use crate::output::table::{Field, Table, field};
use crate::output::{complain, json};

const MACHINE_FIELDS: &[Field<Machine>] = &[
    field("machine", |machine, length| format::machine_id(&machine.id, length)),
    field("ip", |machine, _| machine.ip.clone()),
    field("metadata", |machine, _| pairs(&machine.metadata)),
    field("hostname", |machine, _| machine.hostname.clone()),
    field("state", |machine, _| format::availability(machine.availability()).into()),
    field("resources", |machine, _| pairs(&machine.resources)),
    field("reserved", |machine, _| pairs(&machine.reserved)),
    field("podman", |machine, _| machine.podman.clone()),
];

const UNIT_STATE_FIELDS: &[Field<UnitState>] = &[
    field("unit", |state, _| state.name.clone()),
    field("machine", |state, length| machine_if_any(state.machine.as_ref(), length)),
    field("load", |state, _| state.load.clone()),
    field("active", |state, _| state.active.clone()),
    field("sub", |state, _| state.sub.clone()),
    field("hash", |state, length| format::hash(&state.hash, length)),
    field("detail", |state, _| state.detail.clone()),
    field("ready", |state, _| state.ready.to_string()),
];

const UNIT_FILE_FIELDS: &[Field<Unit>] = &[
    field("unit", |unit, _| unit.name.clone()),
    field("hash", |unit, length| format::hash(&unit.hash, length)),
    field("dstate", |unit, _| format::state(unit.desired_state()).into()),
    field("state", |unit, _| format::state(unit.current_state()).into()),
    field("target", target),
    field("tmachine", target),
    field("desc", |unit, _| unit.description.clone()),
    field("global", |unit, _| unit.global.to_string()),
    field("stack", |unit, _| unit.stack.clone()),
    field("ignored", |unit, _| unit.ignored.to_string()),
];

/// Lists the live machines. What the columns do not show of them goes to standard error.
pub(super) async fn machines(client: &Client, args: &Listing) -> Result<Exit> {
    let table = Table::new(MACHINE_FIELDS, "machine,ip,metadata", args)?;
    let listing = if table.shows("reserved") {
        client.list_machines_with_reserved().await?
    } else {
        client.list_machines().await?
    };
    // The usual columns are fleet's, which had no cordons.
    if !table.shows("state") {
        for machine in &listing.machines {
            let availability = machine.availability();
            if availability != Availability::Open {
                complain!("Machine {} is {}.", machine.id, format::availability(availability));
            }
        }
    }
    for id in &listing.cordoned {
        complain!("Machine {id} is cordoned, and not alive.");
    }
    for (id, reason) in &listing.troubles {
        complain!("Machine {id} takes no orders: {reason}.");
    }
    for id in &listing.awaited {
        complain!("Machine {id} is gone. Its units are held for it, in case it returns.");
    }
    Ok(table.print(&listing.machines, json::machine, &listing.unreadable))
}

/// Lists what systemd says of each unit on each machine.
pub(super) async fn units(client: &Client, args: &ListUnits) -> Result<Exit> {
    let default_fields =
        if args.failed { "unit,machine,active,sub,detail" } else { "unit,machine,active,sub" };
    let table = Table::new(UNIT_STATE_FIELDS, default_fields, &args.listing)?;
    let filter = lookup::unit_filter(client, &args.filter, args.machine.as_deref()).await?;
    let has_filter = args.failed || filter != Default::default();
    let request = ListUnitStatesRequest { filter: Some(filter), failed: args.failed };
    let listing = client.filter_unit_states(request).await?;
    ensure!(listing.filtered || !has_filter, "this fleetd is too old to filter units; upgrade it");
    Ok(table.print(&listing.states, json::unit_state, &listing.unreadable))
}

/// Lists the stored units.
pub(super) async fn unit_files(client: &Client, args: &Listing) -> Result<Exit> {
    let table = Table::new(UNIT_FILE_FIELDS, "unit,hash,dstate,state,target", args)?;
    if args.fields.as_deref().is_some_and(|fields| fields.contains("tmachine")) {
        complain!("WARNING: the field tmachine is deprecated; use target");
    }
    let listing = client.list_units().await?;
    Ok(table.print(&listing.units, json::unit, &listing.unreadable))
}

fn pairs(map: &BTreeMap<String, String>) -> String {
    let pairs: Vec<_> = map.iter().map(|(key, value)| format!("{key}={value}")).collect();
    pairs.join(",")
}

fn machine_if_any(machine: Option<&MachineRef>, length: Length) -> String {
    machine.map(|machine| format::machine(machine, length)).unwrap_or_default()
}

fn target(unit: &Unit, length: Length) -> String {
    if unit.global { "global".into() } else { machine_if_any(unit.machine.as_ref(), length) }
}
