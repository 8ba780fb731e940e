//! What the page is sent: `{"cluster": …}` and `{"events": …}` after each change.
//!
//! The feed ends with an `{"error": …}` that says why, and the browser then asks for it again.

use std::collections::BTreeMap;

use anyhow::Result;
use fleet_client::decode::{self, OperationStatus};
use fleet_client::{Client, Streaming};
use fleet_model::Resources;
use fleet_proto::v1 as pb;
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt, TryFutureExt, TryStreamExt};
use serde_json::{Value, json};

use crate::output::rollouts::{self, StackStatus};
use crate::output::{describe, json, moves};

/// How many past events the page begins with.
const PAST_EVENTS: u32 = 500;

/// The messages for one browser.
pub(super) fn messages(client: Client) -> impl Stream<Item = Value> {
    let updates = open(client).try_flatten_stream().boxed();
    // The state is `None` once an error has been sent, which ends the feed.
    stream::unfold(Some(updates), |updates| async move {
        let mut updates = updates?;
        match updates.next().await? {
            Ok(message) => Some((message, Some(updates))),
            Err(error) => Some((json!({"error": describe(&error)}), None)),
        }
    })
}

/// Opens the two streams of the API, and merges them.
async fn open(client: Client) -> Result<BoxStream<'static, Result<Value>>> {
    let overviews = client.follow_overview().await?;
    let request = pb::EventsRequest { latest: PAST_EVENTS, follow: true, ..Default::default() };
    let pages = client.events(request).await?;

    let clusters = read(client.clone(), overviews).map(|overview| cluster_message(overview?));
    let events = read(client, pages).map_ok(events_message);
    let end = stream::iter([Err(fleet_client::Error::StreamEnded.into())]);
    Ok(stream::select(clusters, events).chain(end).boxed())
}

/// The messages of a call, as a stream with the client's errors.
fn read<T>(client: Client, call: Streaming<T>) -> impl Stream<Item = Result<T>> {
    stream::try_unfold((client, call), |(client, mut call)| async move {
        let message = client.next_or_end(&mut call).await?;
        Ok(message.map(|message| (message, (client, call))))
    })
}

fn events_message(page: pb::EventsResponse) -> Value {
    json!({"events": page.events.iter().map(json::event).collect::<Value>()})
}

fn cluster_message(overview: pb::Overview) -> Result<Value> {
    let listing = overview.machines.unwrap_or_default();
    let machines = listing.machines.iter().map(machine_json).collect::<Result<Value>>()?;

    let stacks = decode::stacks(overview.stacks.unwrap_or_default().stacks)?;
    let mut work = Vec::new();
    for operation in overview.operations {
        work.push(operation_json(&decode::operation(operation)?));
    }
    work.extend(StackStatus::all(&stacks).map(|status| rollout_json(&status)));

    Ok(json!({"cluster": {
        "machines": machines,
        "units": overview.rows.iter().map(unit_json).collect::<Value>(),
        "work": work,
        "notes": notes(listing),
    }}))
}

/// The warnings at the top of the page.
fn notes(listing: pb::ListMachinesResponse) -> Vec<String> {
    let mut notes = Vec::new();
    for id in listing.awaited {
        notes.push(format!("Machine {id} is gone, and its units are held for it."));
    }
    for (id, reason) in listing.troubles {
        notes.push(format!("Machine {id} takes no orders: {reason}."));
    }
    notes.extend(listing.unreadable);
    notes
}

/// A machine, with how much of each of its resources is reserved.
fn machine_json(machine: &pb::Machine) -> Result<Value> {
    let offered = parse_resources(&machine.resources)?;
    let reserved = parse_resources(&machine.reserved)?;
    let uses = offered.iter().map(|(resource, amount)| {
        json!({
            "name": resource.to_string(),
            "share": reserved.get(resource) as f64 / amount.max(1) as f64,
            "reserved": resource.format(reserved.get(resource)),
            "offered": resource.format(amount),
        })
    });
    let mut value = json::machine(machine);
    value["uses"] = uses.collect();
    Ok(value)
}

fn parse_resources(amounts: &BTreeMap<String, String>) -> Result<Resources> {
    let pairs = amounts.iter().map(|(name, amount)| (name.as_str(), amount.as_str()));
    Ok(Resources::from_pairs(pairs)?)
}

fn unit_json(row: &pb::overview::Row) -> Value {
    json!({
        "name": row.unit,
        "machine": row.machine,
        "state": row.state,
        "detail": row.detail,
        "stack": row.stack,
        "stuck": row.stuck,
    })
}

/// Operations share a table with rollouts, so this has the keys of [`rollout_json`].
fn operation_json(OperationStatus { id, operation, steps }: &OperationStatus) -> Value {
    json!({
        "name": format!("operation {id}"),
        "what": operation.request.to_string(),
        "state": moves::state(operation),
        "progress": moves::progress(steps),
        "detail": "",
        "open": true,
    })
}

fn rollout_json(status: &StackStatus) -> Value {
    let rollout = &status.stack.rollout;
    json!({
        "name": status.name.as_str(),
        "what": format!("{}, revision {}", rollout.purpose, rollout.revision),
        "state": rollout.status(),
        "progress": rollouts::progress(rollout),
        "detail": status.detail(),
        "open": rollout.state.is_open(),
    })
}
