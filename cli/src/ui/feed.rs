//! What the page is sent. It ends with a message that says why, and the browser then asks again.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use fleet_model::stack::Stacks;
use fleet_model::{Operation, Resources, Steps};
use fleet_proto::v1 as pb;
use futures_util::{Stream, StreamExt, TryFutureExt, TryStreamExt, stream};
use serde_json::{Value, json};

use crate::client::Client;
use crate::output::rollouts::{Entry, progress};
use crate::output::{json, moves};

const EVENTS: u32 = 500;

fn machine(machine: &pb::Machine) -> Result<Value> {
    let [offered, reserved] = [&machine.resources, &machine.reserved].map(|pairs| {
        Resources::from_pairs(pairs.iter().map(|(name, amount)| (&**name, &**amount)))
    });
    let (offered, reserved) = (offered?, reserved?);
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

fn work(stacks: pb::ListStacksResponse, operations: Vec<pb::OperationState>) -> Result<Vec<Value>> {
    let stacks = stacks
        .stacks
        .into_iter()
        .map(|(name, stack)| Ok((name.parse()?, stack.try_into()?)))
        .collect::<Result<Stacks>>()?;
    let mut rows = Vec::new();
    for pb::OperationState { id, operation, steps } in operations {
        let operation: Operation = operation.unwrap_or_default().try_into()?;
        let steps = steps
            .into_iter()
            .map(|(index, step)| Ok((index, step.try_into()?)))
            .collect::<Result<Steps>>()?;
        rows.push(json!({
            "name": format!("operation {id}"),
            "what": operation.request.to_string(),
            "state": moves::state(&operation),
            "progress": moves::progress(&steps),
            "detail": "",
            "open": true,
        }));
    }
    for entry in stacks.keys().filter_map(|name| Entry::of(&stacks, name)) {
        let rollout = &entry.stack.rollout;
        rows.push(json!({
            "name": entry.name.as_str(),
            "what": format!("{}, revision {}", rollout.purpose, rollout.revision),
            "state": rollout.status(),
            "progress": progress(rollout),
            "detail": entry.detail(),
            "open": rollout.state.is_open(),
        }));
    }
    Ok(rows)
}

fn cluster(pb::Overview { machines, rows, stacks, operations }: pb::Overview) -> Result<Value> {
    let pb::ListMachinesResponse { machines, awaited, troubles, unreadable, .. } =
        machines.unwrap_or_default();
    let awaited =
        awaited.iter().map(|id| format!("Machine {id} is gone, and its units are held for it."));
    let troubles = troubles.iter().map(|(id, why)| format!("Machine {id} takes no orders: {why}."));
    let units = rows.into_iter().map(|row| {
        json!({
            "name": row.unit,
            "machine": row.machine,
            "state": row.state,
            "detail": row.detail,
            "stack": row.stack,
            "stuck": row.stuck,
        })
    });
    Ok(json!({"cluster": {
        "machines": machines.iter().map(machine).collect::<Result<Value>>()?,
        "units": units.collect::<Value>(),
        "work": work(stacks.unwrap_or_default(), operations)?,
        "notes": awaited.chain(troubles).chain(unreadable).collect::<Value>(),
    }}))
}

pub(super) fn messages(client: Arc<Client>) -> impl Stream<Item = Value> {
    let both = async move {
        let overviews = client.call(client.api().follow_overview(pb::OverviewRequest {})).await?;
        let events = client
            .call(client.api().events(pb::EventsRequest {
                latest: EVENTS,
                follow: true,
                ..Default::default()
            }))
            .await?;
        let events = events.map_ok(|page| {
            Ok(json!({"events": page.events.iter().map(json::event).collect::<Value>()}))
        });
        let messages = stream::select(overviews.map_ok(cluster), events)
            .map(move |message| message.map_err(|status| client.explain(&status))?);
        anyhow::Ok(messages.chain(stream::iter([Err(anyhow!("fleetd stopped reporting"))])))
    };
    stream::unfold(Some(both.try_flatten_stream().boxed()), |messages| async move {
        let mut messages = messages?;
        Some(match messages.next().await? {
            Ok(message) => (message, Some(messages)),
            Err(error) => (json!({"error": format!("{error:#}")}), None),
        })
    })
}
