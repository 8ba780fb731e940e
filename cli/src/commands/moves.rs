//! `drain`, `move` and `rebalance`. Each begins an operation, which the leader carries out.

use anyhow::{Result, ensure};
use fleet_client::Client;
use fleet_model::{Destination, OperationId, Pace, Request, Stage, Step, Verdict};
use serde_json::json;

use super::operations;
use crate::args::moves::{Drain, Move, MoveOptions, Rebalance};
use crate::args::{Connection, Format, Mode};
use crate::connect;
use crate::exit::Exit;
use crate::input::UnitArg;
use crate::lookup::KnownMachines;
use crate::output::{complain, json, moves, say};
use crate::simulation::Simulator;

/// Cordons machines, and moves their units off them.
pub(super) async fn drain(connection: &Connection, args: &Drain) -> Result<Exit> {
    let request = |known: &KnownMachines| {
        Ok(Request::Drain { machines: known.find_all(&args.machines)?, force: args.force })
    };
    run(connection, &args.options, request).await
}

/// Moves units, with their `MachineOf=` groups, to other machines.
pub(super) async fn move_units(connection: &Connection, args: &Move) -> Result<Exit> {
    let request = |known: &KnownMachines| {
        Ok(Request::Move {
            units: UnitArg::parse_names(&args.units)?.into_iter().collect(),
            to: destination(args.to.as_deref(), known)?,
            exclude: known.find_all(&args.exclude)?,
            leave_data: args.leave_data,
        })
    };
    run(connection, &args.options, request).await
}

/// Moves units to even out the cluster.
pub(super) async fn rebalance(connection: &Connection, args: &Rebalance) -> Result<Exit> {
    let request = Request::Rebalance {
        max_moves: args.max_moves,
        fenced: args.fenced,
        cpu_weight: args.cpu_weight,
    };
    run(connection, &args.options, |_| Ok(request)).await
}

/// Parses `--to`.
fn destination(to: Option<&str>, known: &KnownMachines) -> Result<Destination> {
    let Some(to) = to else { return Ok(Destination::Elsewhere) };
    let Some((key, value)) = to.split_once('=') else {
        return Ok(Destination::Machine(known.find(to)?));
    };
    ensure!(!key.is_empty() && !value.is_empty(), "--to {to} is not KEY=VALUE");
    Ok(Destination::Metadata { key: key.to_owned(), value: value.to_owned() })
}

/// The request is made late, because its machines are looked up in the cluster or in the copy.
async fn run(
    connection: &Connection,
    options: &MoveOptions,
    make_request: impl FnOnce(&KnownMachines) -> Result<Request>,
) -> Result<Exit> {
    match options.simulation.mode()? {
        Mode::Live => {
            let mut client = connect::client(connection)?;
            client.set_time_limit(options.wait.limit());
            let request = make_request(&KnownMachines::fetch(&client).await?)?;
            operate(&client, &request, options).await
        }
        Mode::DryRun => {
            let simulator = Simulator::load(connection, &options.simulation).await?;
            let request = make_request(&KnownMachines::of(&simulator.snapshot.cluster))?;
            simulate(simulator, &request, options.format)
        }
    }
}

/// Hands the request to the leader, and unless told not to, follows it to its end.
async fn operate(client: &Client, request: &Request, options: &MoveOptions) -> Result<Exit> {
    let default = Pace::default();
    let pace = Pace {
        max_in_flight: options.max_in_flight.unwrap_or(default.max_in_flight),
        ready_timeout: options.ready_timeout.unwrap_or(default.ready_timeout),
    };
    let response = client.operate(request, pace).await?;
    let expected = response.expected.into_iter().map(Step::try_from);
    let expected = expected.collect::<Result<Vec<_>, _>>()?;
    if response.id == 0 {
        print_nothing_to_do(&expected, options.format);
        return Ok(Exit::SUCCESS);
    }

    let id = OperationId(response.id);
    let is = if response.already_under_way { "is already" } else { "is" };
    complain!(
        "Operation {id} ({request}) {is} under way. It outlasts this command; `fleetctl cancel {id}` ends it."
    );
    if options.wait.blocks() {
        let verdict = operations::follow(client, id, options.format).await?;
        return Ok(Exit::success_if(verdict == Verdict::Done));
    }
    for step in expected.iter().filter(|step| step.stage == Stage::Failed) {
        complain!("WARNING: {step}");
    }
    if options.format.json {
        json::print(&json!({"id": response.id}));
    } else {
        say!("{id}");
    }
    Ok(Exit::SUCCESS)
}

fn print_nothing_to_do(skipped: &[Step], format: Format) {
    if format.json {
        json::print(&moves::plan_json(skipped, Verdict::Done));
        return;
    }
    for step in skipped {
        say!("{step}");
    }
    say!("Nothing to move");
}

/// Plans the request on the copy, and prints its steps. It fails if a step would.
fn simulate(mut simulator: Simulator, request: &Request, format: Format) -> Result<Exit> {
    let cluster = std::mem::take(&mut simulator.snapshot.cluster);
    let proposal = fleet_scheduler::propose(cluster, request)?;
    let steps = proposal.steps;
    simulator.snapshot.cluster = proposal.cluster;
    let exit = simulator.finish()?;

    let effects = simulator.effects().apart_from(&steps);
    let any_fails = steps.iter().any(|step| step.stage == Stage::Failed);
    if format.json {
        let verdict = if any_fails { Verdict::Failed } else { Verdict::Done };
        json::print(&moves::with_effects(moves::plan_json(&steps, verdict), &effects));
    } else {
        for step in &steps {
            moves::print_planned_step(step);
        }
        moves::print_effects(&effects);
        if steps.iter().all(|step| step.stage == Stage::Skipped) {
            say!("Nothing to move");
        }
    }
    Ok(exit.and(Exit::success_if(!any_fails)))
}
