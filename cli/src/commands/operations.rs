//! list-operations, operation and cancel, and following an operation to its end.

use anyhow::Result;
use fleet_model::{Operation, OperationId, Request, Stage, Step, Steps, Verdict};
use fleet_proto::v1::OperationState;
use tokio::time::sleep;
use tonic::Streaming;

use super::list;
use crate::args::{Cancel, Listing, Show};
use crate::client::Client;
use crate::output::table::{Field, Table};
use crate::output::terminal::Spinner;
use crate::output::{complain, json, moves, say, time};
use crate::wait::{OUTAGE_PATIENCE, RECONNECT_PAUSE};

type Row = (OperationId, Operation, Steps);

const FIELDS: &[Field<Row>] = &[
    ("id", |(id, ..), _| id.to_string()),
    ("state", |(_, operation, _), _| moves::state(operation)),
    ("progress", |(.., steps), _| moves::progress(steps)),
    ("created", |(_, operation, _), _| time(operation.created)),
    ("request", |(_, operation, _), _| operation.request.to_string()),
];

fn read(state: OperationState) -> Result<Row> {
    let steps = state.steps.into_iter().map(|(index, step)| Ok((index, Step::try_from(step)?)));
    Ok((
        OperationId(state.id),
        state.operation.unwrap_or_default().try_into()?,
        steps.collect::<Result<_>>()?,
    ))
}

pub(crate) async fn list(client: &Client, args: &Listing) -> Result<bool> {
    let table = Table::new(FIELDS, "id,state,progress,created,request", args)?;
    let answer = client.operations().await?;
    let rows = answer.operations.into_iter().map(read).collect::<Result<Vec<_>>>()?;
    Ok(list::show(
        &table,
        &rows,
        |(id, operation, steps)| moves::operation_json(*id, operation, steps),
        &answer.unreadable,
    ))
}

pub(crate) async fn show(client: &mut Client, args: &Show) -> Result<bool> {
    let id = OperationId(args.id);
    if args.follow {
        client.limit_to(args.timeout);
        return Ok(follow(client, id, args.format.json).await? == Verdict::Done);
    }
    client.limit_to(Some(OUTAGE_PATIENCE));
    let (_, operation, steps) = next(client, id, &mut None).await?;
    if args.format.json {
        json::print(&moves::operation_json(id, &operation, &steps));
        return Ok(true);
    }
    say!(
        "Operation {id} ({}): {}, {} steps",
        operation.request,
        moves::state(&operation),
        moves::progress(&steps)
    );
    operation
        .outcome
        .iter()
        .flat_map(|outcome| &outcome.problems)
        .for_each(|problem| say!("{problem}"));
    if !steps.is_empty() {
        say!("");
        moves::table(&steps);
    }
    Ok(true)
}

pub(crate) async fn cancel(client: &mut Client, args: &Cancel) -> Result<bool> {
    let id = OperationId(args.id);
    client.limit_to(args.wait.limit());
    client.cancel(id).await?;
    // One that could not be read is gone at once.
    let exists = client.operations().await?.operations.iter().any(|state| state.id == args.id);
    if args.wait.blocks() && exists {
        follow(client, id, false).await?;
    }
    Ok(true)
}

async fn next(
    client: &Client,
    id: OperationId,
    stream: &mut Option<Streaming<OperationState>>,
) -> Result<Row> {
    let stream = match stream {
        Some(stream) => stream,
        None => stream.insert(client.follow_operation(id).await?),
    };
    read(client.next(stream).await?)
}

/// Prints each step's progress until the operation ends.
pub(super) async fn follow(client: &Client, id: OperationId, as_json: bool) -> Result<Verdict> {
    let (mut stream, mut outage, mut steps) = (None, None, Steps::new());
    let spinner = Spinner::start();
    loop {
        let (_, operation, news) = match next(client, id, &mut stream).await {
            Ok(state) => state,
            Err(error) if client.may_recover(&error, &mut outage) => {
                spinner.show(error.to_string());
                stream = None;
                sleep(RECONNECT_PAUSE).await;
                continue;
            }
            Err(error) if steps.is_empty() && stream.is_some() && client.deadline.is_none() => {
                return Err(error);
            }
            Err(error) => {
                return Err(
                    error.context(format!("operation {id} goes on; see `fleetctl operation {id}`"))
                );
            }
        };
        outage = None;
        let news: Vec<_> =
            news.into_iter().filter(|(index, step)| steps.get(index) != Some(step)).collect();
        steps.extend(news.iter().cloned());
        for (index, step) in news.iter().filter(|(_, step)| step.stage != Stage::Queued) {
            let line =
                format!("[{}/{}] {step}", index + 1, steps.len().max(operation.planned as usize));
            if as_json || step.stage == Stage::Failed {
                complain!("{line}")
            } else {
                say!("{line}")
            }
        }
        spinner.show(format!("{} done; {}", moves::progress(&steps), awaited(&steps)));
        if let Some(outcome) = &operation.outcome {
            outcome.problems.iter().for_each(|problem| complain!("Error: {problem}"));
            match as_json {
                true => json::print(&moves::operation_json(id, &operation, &steps)),
                false => conclude(id, &operation.request, outcome.verdict),
            }
            return Ok(outcome.verdict);
        }
    }
}

fn awaited(steps: &Steps) -> String {
    match steps.values().find(|step| step.stage.is_in_flight()) {
        Some(step) => step.to_string(),
        None if steps.values().all(|step| step.stage.is_final()) => {
            "waiting for machines to confirm".into()
        }
        None => "waiting for the leader, another operation, or a rollout".into(),
    }
}

fn conclude(id: OperationId, request: &Request, verdict: Verdict) {
    match (request, verdict) {
        (Request::Drain { machines, .. }, Verdict::Done) => {
            machines.iter().for_each(|machine| {
                say!("Machine {} is drained: it confirms that it has no units", machine.short())
            });
        }
        (_, Verdict::Done) => say!("Operation {id} is done"),
        (Request::Drain { force: false, .. }, Verdict::Failed) => {
            complain!(
                "Operation {id} failed. What did not move keeps running; `drain --force` stops it, and `uncordon` lifts the cordon."
            );
        }
        (Request::Drain { .. }, _) => {
            complain!("Operation {id}: {verdict}. The cordon stays until `fleetctl uncordon`.")
        }
        _ => complain!("Operation {id}: {verdict}"),
    }
}
