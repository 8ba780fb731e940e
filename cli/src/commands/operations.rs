//! `list-operations`, `operation` and `cancel`, and following an operation to its end.

use anyhow::Result;
use fleet_client::decode::{self, OperationStatus};
use fleet_client::{Client, MAX_OUTAGE, Subscription};
use fleet_model::{OperationId, Request, Stage, Steps, Verdict};

use crate::args::operations::{Cancel, Show};
use crate::args::{Format, Listing};
use crate::exit::Exit;
use crate::output::table::{Field, Table, field};
use crate::output::{self, Spinner, complain, describe_client_error, format, json, moves, say};

const FIELDS: &[Field<OperationStatus>] = &[
    field("id", |status, _| status.id.to_string()),
    field("state", |status, _| status.operation.state()),
    field("progress", |status, _| moves::progress(&status.steps)),
    field("created", |status, _| format::time(status.operation.created)),
    field("request", |status, _| status.operation.request.to_string()),
];

/// Lists the operations that are under way, and the latest that have ended.
pub(super) async fn list(client: &Client, args: &Listing) -> Result<Exit> {
    let table = Table::new(FIELDS, "id,state,progress,created,request", args)?;
    let listing = client.list_operations().await?;
    let operations = listing.operations.into_iter().map(decode::operation);
    let operations = operations.collect::<Result<Vec<_>, _>>()?;
    Ok(table.print(&operations, moves::operation_json, &listing.unreadable))
}

/// Prints an operation's steps, or with `--follow` reports them until it ends.
pub(super) async fn show(mut client: Client, args: &Show) -> Result<Exit> {
    let id = OperationId(args.id);
    if args.follow {
        client.set_time_limit(args.timeout);
        let verdict = follow(&client, id, args.format).await?;
        return Ok(Exit::success_if(verdict == Verdict::Done));
    }
    // The first message of the stream has all the steps, and a stream has no deadline of its own.
    client.set_time_limit(Some(MAX_OUTAGE));
    let mut stream = client.follow_operation(id).await?;
    let status = decode::operation(client.next(&mut stream).await?)?;
    if args.format.json {
        json::print(&moves::operation_json(&status));
    } else {
        print_status(&status);
    }
    Ok(Exit::SUCCESS)
}

fn print_status(OperationStatus { id, operation, steps }: &OperationStatus) {
    let state = operation.state();
    say!("Operation {id} ({}): {state}, {} steps", operation.request, moves::progress(steps));
    for problem in operation.outcome.iter().flat_map(|outcome| &outcome.problems) {
        say!("{problem}");
    }
    if !steps.is_empty() {
        say!("");
        output::print(moves::steps_table(steps));
    }
}

/// Calls off an operation, and unless told not to, waits for it to end.
pub(super) async fn cancel(mut client: Client, args: &Cancel) -> Result<Exit> {
    let id = OperationId(args.id);
    client.set_time_limit(args.wait.limit());
    client.cancel_operation(id).await?;
    // An operation whose record could not be read is deleted at once, and cannot be followed.
    let operations = client.list_operations().await?.operations;
    let still_exists = operations.iter().any(|operation| operation.id == args.id);
    if args.wait.blocks() && still_exists {
        follow(&client, id, Format::TEXT).await?;
    }
    Ok(Exit::SUCCESS)
}

/// Prints each step's progress until the operation ends, and says how it ended.
pub(super) async fn follow(client: &Client, id: OperationId, format: Format) -> Result<Verdict> {
    let mut subscription = Subscription::new(client);
    let mut steps = Steps::new();
    let spinner = Spinner::start();
    loop {
        let on_retry = |error: &_| spinner.set_message(&describe_client_error(error));
        let message = subscription.next(|| client.follow_operation(id), on_retry).await;
        let update = match message.and_then(decode::operation) {
            Ok(update) => update,
            // fleetd took the call and has sent no step, so there may be no such operation.
            Err(error)
                if subscription.was_accepted()
                    && steps.is_empty()
                    && client.deadline().is_none() =>
            {
                return Err(error.into());
            }
            Err(error) => {
                let advice = format!("operation {id} goes on; see `fleetctl operation {id}`");
                return Err(anyhow::Error::from(error).context(advice));
            }
        };

        let operation = update.operation;
        // After a reconnection all steps come again, and those that are known are not repeated.
        let mut changed = update.steps;
        changed.retain(|index, step| steps.get(index) != Some(step));
        steps.extend(changed.clone());
        print_steps(&changed, steps.len().max(operation.planned as usize), format);
        spinner.set_message(&format!("{} done; {}", moves::progress(&steps), waiting_for(&steps)));

        let Some(outcome) = &operation.outcome else { continue };
        let verdict = outcome.verdict;
        for problem in &outcome.problems {
            complain!("Error: {problem}");
        }
        if format.json {
            json::print(&moves::operation_json(&OperationStatus { id, operation, steps }));
        } else {
            print_verdict(id, &operation.request, verdict);
        }
        return Ok(verdict);
    }
}

fn print_steps(steps: &Steps, total: usize, format: Format) {
    for (index, step) in steps.iter().filter(|(_, step)| step.stage != Stage::Queued) {
        let line = format!("[{}/{total}] {step}", index + 1);
        // With --json, standard output is kept for the document.
        if format.json || step.stage == Stage::Failed {
            complain!("{line}");
        } else {
            say!("{line}");
        }
    }
}

/// The spinner's message.
fn waiting_for(steps: &Steps) -> String {
    if let Some(step) = steps.values().find(|step| step.stage.is_in_flight()) {
        step.to_string()
    } else if steps.values().all(|step| step.stage.is_final()) {
        "waiting for machines to confirm".into()
    } else {
        "waiting for the leader, another operation, or a rollout".into()
    }
}

fn print_verdict(id: OperationId, request: &Request, verdict: Verdict) {
    match (request, verdict) {
        (Request::Drain { machines, .. }, Verdict::Done) => {
            for machine in machines {
                say!("Machine {} is drained: it confirms that it has no units", machine.short());
            }
        }
        (_, Verdict::Done) => say!("Operation {id} is done"),
        (Request::Drain { force: false, .. }, Verdict::Failed) => complain!(
            "Operation {id} failed. What did not move keeps running; `drain --force` stops it, and `uncordon` lifts the cordon."
        ),
        (Request::Drain { .. }, _) => {
            complain!("Operation {id}: {verdict}. The cordon stays until `fleetctl uncordon`.");
        }
        _ => complain!("Operation {id}: {verdict}"),
    }
}
