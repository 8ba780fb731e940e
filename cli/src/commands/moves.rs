//! cordon, uncordon, drain, move and rebalance. Each says whether it succeeded.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use fleet_model::{Availability, Destination, OperationId, Pace, Request, Stage, Step, Verdict};
use fleet_scheduler::propose;
use serde_json::json;

use super::operations::follow;
use crate::args::{Connection, Drain, Machines, Move, Moving, Rebalance};
use crate::client::Client;
use crate::output::{complain, json, moves, say};
use crate::sources::Argument;
use crate::what_if::{Directory, Sandbox};

pub(crate) async fn cordon(
    connection: &Connection,
    args: &Machines,
    cordoned: bool,
) -> Result<bool> {
    let word = if cordoned { "cordon" } else { "uncordon" };
    if !args.what_if.is_asked()? {
        let client = Client::new(connection)?;
        let machines = Directory::fetch(&client).await?.find_all(&args.machines)?;
        client.set_cordon(&machines, cordoned).await?;
        match args.format.json {
            true => json::print(&json!({"machines": machines})),
            false => machines.iter().for_each(|id| say!("Machine {} {word}ed", id.short())),
        }
        return Ok(true);
    }
    let mut sandbox = Sandbox::open(connection, &args.what_if).await?;
    let machines = sandbox.directory().find_all(&args.machines)?;
    for machine in
        sandbox.snapshot.cluster.machines.values_mut().filter(|m| machines.contains(&m.id))
    {
        machine.availability = if cordoned {
            machine.availability.max(Availability::Cordoned)
        } else {
            Availability::Open
        };
    }
    sandbox.settle();
    let is_whole = sandbox.close()?;
    if args.format.json {
        json::print(&moves::with_effects(json!({"machines": machines}), &sandbox.effects()));
    } else {
        machines.iter().for_each(|id| say!("Would {word} {}", id.short()));
        moves::foretell_effects(&sandbox.effects());
    }
    Ok(is_whole)
}

pub(crate) async fn drain(connection: &Connection, args: &Drain) -> Result<bool> {
    operate(connection, &args.moving, |directory| {
        Ok(Request::Drain { machines: directory.find_all(&args.machines)?, force: args.force })
    })
    .await
}

pub(crate) async fn relocate(connection: &Connection, args: &Move) -> Result<bool> {
    operate(connection, &args.moving, |directory| {
        let units = Argument::parse_all(&args.units)?.into_iter().map(|unit| unit.name).collect();
        let to = match args.to.as_deref().map(|to| (to, to.split_once('='))) {
            None => Destination::Elsewhere,
            Some((machine, None)) => Destination::Machine(directory.find(machine)?),
            Some((to, Some((key, value)))) => {
                ensure!(!key.is_empty() && !value.is_empty(), "--to {to} is not KEY=VALUE");
                Destination::Metadata { key: key.to_owned(), value: value.to_owned() }
            }
        };
        let exclude = directory.find_all(&args.exclude)?;
        Ok(Request::Move { units, to, exclude, leave_data: args.leave_data })
    })
    .await
}

pub(crate) async fn rebalance(connection: &Connection, args: &Rebalance) -> Result<bool> {
    let request = Request::Rebalance { max_moves: args.max_moves, fenced: args.fenced };
    operate(connection, &args.moving, |_| Ok(request)).await
}

async fn operate(
    connection: &Connection,
    args: &Moving,
    request: impl FnOnce(&Directory) -> Result<Request>,
) -> Result<bool> {
    if args.what_if.is_asked()? {
        let sandbox = Sandbox::open(connection, &args.what_if).await?;
        let request = request(&sandbox.directory())?;
        return rehearse(sandbox, &request, args.format.json);
    }
    let mut client = Client::new(connection)?;
    client.limit_to(args.wait.limit());
    let request = request(&Directory::fetch(&client).await?)?;
    let usual = Pace::default();
    let pace = Pace {
        max_in_flight: args.max_in_flight.unwrap_or(usual.max_in_flight),
        ready_timeout: args.ready_timeout.unwrap_or(usual.ready_timeout),
    };
    let answer = client.operate(&request, pace).await?;
    let expected =
        answer.expected.into_iter().map(Step::try_from).collect::<Result<Vec<_>, _>>()?;
    let id = OperationId(answer.id);
    if answer.id == 0 {
        report_nothing_to_do(&expected, args.format.json);
        return Ok(true);
    }
    let verb = if answer.already_under_way { "is already" } else { "is" };
    complain!(
        "Operation {id} ({request}) {verb} under way. It outlasts this command; `fleetctl cancel {id}` ends it."
    );
    if args.wait.blocks() {
        return Ok(follow(&client, id, args.format.json).await? == Verdict::Done);
    }
    expected
        .iter()
        .filter(|step| step.stage == Stage::Failed)
        .for_each(|step| complain!("WARNING: {step}"));
    match args.format.json {
        true => json::print(&json!({"id": answer.id})),
        false => say!("{id}"),
    }
    Ok(true)
}

fn report_nothing_to_do(skipped: &[Step], as_json: bool) {
    if as_json {
        let mut value = moves::steps_json(skipped.iter());
        (value["id"], value["state"]) = (json!(null), Verdict::Done.to_string().into());
        return json::print(&value);
    }
    skipped.iter().for_each(|step| say!("{step}"));
    say!("Nothing to move");
}

fn rehearse(mut sandbox: Sandbox, request: &Request, as_json: bool) -> Result<bool> {
    let proposal = propose(std::mem::take(&mut sandbox.snapshot.cluster), request)?;
    let steps = proposal.steps;
    sandbox.snapshot.cluster = proposal.cluster;
    let is_whole = sandbox.close()?;
    let told: BTreeSet<_> = steps.iter().flat_map(|step| &step.units).collect();
    let mut effects = sandbox.effects();
    effects.added.retain(|(unit, _)| !told.contains(unit));
    effects.removed.retain(|(unit, _)| !told.contains(unit));
    let succeeds = steps.iter().all(|step| step.stage != Stage::Failed);
    if as_json {
        let mut value = moves::with_effects(moves::steps_json(steps.iter()), &effects);
        let verdict = if succeeds { Verdict::Done } else { Verdict::Failed };
        (value["id"], value["state"]) = (json!(null), verdict.to_string().into());
        json::print(&value);
    } else {
        steps.iter().for_each(moves::foretell);
        moves::foretell_effects(&effects);
        if steps.iter().all(|step| step.stage == Stage::Skipped) {
            say!("Nothing to move");
        }
    }
    Ok(succeeds && is_whole)
}
