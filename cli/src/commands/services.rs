//! `services`.

use anyhow::{Result, ensure};
use fleet_client::{Client, Subscription};
use fleet_model::{Endpoint, ServiceName};
use fleet_proto::v1::ListServicesResponse;
use serde_json::{Value, json};

use crate::args::services::Services;
use crate::exit::Exit;
use crate::output::table::{Field, Table, field};
use crate::output::{Reader, Stream, complain, format, print};

struct Row {
    service: String,
    unit: String,
    machine: String,
    endpoint: Endpoint,
}

const FIELDS: &[Field<Row>] = &[
    field("service", |row, _| row.service.clone()),
    field("unit", |row, _| row.unit.clone()),
    field("machine", |row, length| format::machine_id(&row.machine, length)),
    field("address", |row, _| row.endpoint.address.to_string()),
    field("ports", |row, _| ports(&row.endpoint)),
    field("state", |row, _| row.endpoint.state.word().into()),
];

pub(super) async fn services(client: &Client, args: &Services) -> Result<Exit> {
    let name: Option<ServiceName> = args.name.as_deref().map(str::parse).transpose()?;
    let table = Table::new(FIELDS, "service,unit,machine,address,ports,state", &args.listing)?;
    if args.watch {
        return watch(client, name.as_ref(), args, &table).await;
    }
    let listing = client.list_services(name.as_ref()).await?;
    if let Some(name) = name {
        ensure!(
            !listing.instances.is_empty(),
            "{name} has no instances; a unit is one if it has Port= or Provides="
        );
    }
    Ok(table.print(&rows(&listing)?, to_json, &listing.unreadable))
}

async fn watch(
    client: &Client,
    name: Option<&ServiceName>,
    args: &Services,
    table: &Table<'_, Row>,
) -> Result<Exit> {
    let mut subscription = Subscription::new(client);
    loop {
        let on_retry = |error: &_| complain!("WARNING: the listing may be out of date: {error}");
        let listing = subscription.next(|| client.follow_services(name), on_retry).await?;
        let rows = rows(&listing)?;
        if args.listing.format.json {
            print(rows.iter().map(to_json).collect::<Value>().to_string().as_str());
        } else {
            // A damaged record is named, and is no reason to stop watching.
            _ = table.print(&rows, to_json, &listing.unreadable);
        }
        if Stream::Stdout.write(&"\n".into()) == Reader::Gone {
            return Ok(Exit::SUCCESS);
        }
    }
}

fn rows(listing: &ListServicesResponse) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for instance in listing.instances.iter().cloned() {
        let endpoint = instance.endpoint.unwrap_or_default().try_into()?;
        rows.push(Row {
            service: instance.service,
            unit: instance.unit,
            machine: instance.machine,
            endpoint,
        });
    }
    Ok(rows)
}

fn ports(endpoint: &Endpoint) -> String {
    let pairs = endpoint.ports.iter().map(|(name, number)| format!("{name}={number}"));
    Vec::from_iter(pairs).join(",")
}

fn to_json(Row { service, unit, machine, endpoint }: &Row) -> Value {
    json!({
        "service": service,
        "unit": unit,
        "machine": machine,
        "address": endpoint.address,
        "ports": endpoint.ports,
        "metadata": endpoint.metadata,
        "state": endpoint.state.word(),
        "ready": endpoint.is_ready(),
    })
}
