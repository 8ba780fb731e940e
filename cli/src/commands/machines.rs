//! `metadata`, `cordon`, `uncordon` and `remove-machine`.

use anyhow::{Context, Result, bail, ensure};
use fleet_client::Client;
use fleet_model::{Availability, MachineId, repeated_keys};
use fleet_proto::v1::{MetadataChange, RemoveMachineRequest, RemoveMachineResponse};
use serde_json::json;

use super::moves;
use crate::args::machines::{Cordon, MetadataCommand, RemoveMachine};
use crate::args::moves::{Drain, MoveOptions};
use crate::args::{Connection, Format, Mode, Wait};
use crate::connect;
use crate::exit::Exit;
use crate::lookup::{self, KnownMachines};
use crate::output::moves::{print_effects, with_effects};
use crate::output::{complain, json, say};
use crate::simulation::Simulator;

/// Runs a subcommand of `metadata`.
pub(super) async fn metadata(client: &Client, command: &MetadataCommand) -> Result<Exit> {
    match command {
        MetadataCommand::Get { machine, key, format } => {
            get_metadata(client, machine, key.as_deref(), *format).await?;
        }
        MetadataCommand::Set { machine, pairs } => set_metadata(client, machine, pairs).await?,
        MetadataCommand::Unset { machine, keys } => unset_metadata(client, machine, keys).await?,
    }
    Ok(Exit::SUCCESS)
}

async fn get_metadata(
    client: &Client,
    machine: &str,
    only_key: Option<&str>,
    format: Format,
) -> Result<()> {
    let mut metadata = lookup::live_machine(client, machine).await?.metadata;
    if let Some(wanted) = only_key {
        ensure!(metadata.contains_key(wanted), "machine {machine} has no {wanted}");
        metadata.retain(|key, _| key == wanted);
    }
    if format.json {
        json::print(&json!(metadata));
        return Ok(());
    }
    for (key, value) in metadata {
        match only_key {
            Some(_) => say!("{value}"),
            None => say!("{key}={value}"),
        }
    }
    Ok(())
}

async fn set_metadata(client: &Client, machine: &str, pairs: &[String]) -> Result<()> {
    let pairs = parse_pairs(pairs)?;
    let id = present_or_future_machine(client, machine).await?;
    let changes = pairs.into_iter().map(|(key, value)| MetadataChange {
        machine: id.clone(),
        key: key.to_owned(),
        value: Some(value.to_owned()),
    });
    Ok(client.set_metadata(changes.collect()).await?)
}

async fn unset_metadata(client: &Client, machine: &str, keys: &[String]) -> Result<()> {
    let id = present_or_future_machine(client, machine).await?;
    let removal =
        |key: &String| MetadataChange { machine: id.clone(), key: key.clone(), value: None };
    Ok(client.set_metadata(keys.iter().map(removal).collect()).await?)
}

/// Reads `KEY=VALUE` arguments, of which no two may give one key different values.
pub(super) fn parse_pairs(pairs: &[String]) -> Result<Vec<(&str, &str)>> {
    let pairs = pairs.iter().map(|pair| parse_pair(pair)).collect::<Result<Vec<_>>>()?;
    if let Some(repeat) = repeated_keys(pairs.iter().copied()).first() {
        bail!("{repeat}; nothing was changed");
    }
    Ok(pairs)
}

fn parse_pair(pair: &str) -> Result<(&str, &str)> {
    let (key, value) =
        pair.split_once('=').with_context(|| format!("{pair:?} is not KEY=VALUE"))?;
    // fleet.conf and the listings write `a=1,b=2`, so that is an easy mistake to make here.
    let is_list = value.split_once(',').is_some_and(|(_, rest)| rest.contains('='));
    ensure!(!is_list, "{pair:?} looks like several pairs; put blanks between them");
    Ok((key, value))
}

/// The ID of the live machine that the word names. A whole ID may also be of one that is not alive.
async fn present_or_future_machine(client: &Client, word: &str) -> Result<String> {
    if word.len() == MachineId::WHOLE_CHARS {
        let live = client.list_machines().await?.machines;
        if lookup::machine_among(&live, word)?.is_none() {
            complain!("Machine {word} is not alive. This takes effect when it joins.");
            return Ok(word.to_owned());
        }
    }
    Ok(lookup::live_machine(client, word).await?.id)
}

/// Closes machines to new units.
pub(super) async fn cordon(connection: &Connection, args: &Cordon) -> Result<Exit> {
    change_cordon(connection, args, CordonChange::Cordon).await
}

/// Opens machines again.
pub(super) async fn uncordon(connection: &Connection, args: &Cordon) -> Result<Exit> {
    change_cordon(connection, args, CordonChange::Uncordon).await
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum CordonChange {
    Cordon,
    Uncordon,
}

impl CordonChange {
    fn verb(self) -> &'static str {
        match self {
            Self::Cordon => "cordon",
            Self::Uncordon => "uncordon",
        }
    }

    fn applied_to(self, availability: Availability) -> Availability {
        match self {
            // A drained machine stays so.
            Self::Cordon => availability.max(Availability::Cordoned),
            Self::Uncordon => Availability::Open,
        }
    }
}

async fn change_cordon(
    connection: &Connection,
    args: &Cordon,
    change: CordonChange,
) -> Result<Exit> {
    if args.simulation.mode()? == Mode::DryRun {
        return simulate_cordon(connection, args, change).await;
    }
    let client = connect::client(connection)?;
    let machines = KnownMachines::fetch(&client).await?.find_all(&args.machines)?;
    client.set_cordon(&machines, change == CordonChange::Cordon).await?;
    if args.format.json {
        json::print(&json!({"machines": machines}));
    } else {
        for id in &machines {
            say!("Machine {} {}ed", id.short(), change.verb());
        }
    }
    Ok(Exit::SUCCESS)
}

async fn simulate_cordon(
    connection: &Connection,
    args: &Cordon,
    change: CordonChange,
) -> Result<Exit> {
    let mut simulator = Simulator::load(connection, &args.simulation).await?;
    let cluster = &mut simulator.snapshot.cluster;
    let machines = KnownMachines::of(cluster).find_all(&args.machines)?;
    for machine in cluster.machines.values_mut() {
        if machines.contains(&machine.id) {
            machine.availability = change.applied_to(machine.availability);
        }
    }
    simulator.schedule();
    let exit = simulator.finish()?;
    if args.format.json {
        json::print(&with_effects(json!({"machines": machines}), &simulator.effects()));
    } else {
        for id in &machines {
            say!("Would {} {}", change.verb(), id.short());
        }
        print_effects(&simulator.effects());
    }
    Ok(exit)
}

/// Drains a machine, unless it is dead or `--force` is given, and then takes away its access.
pub(super) async fn remove(
    client: &Client,
    connection: &Connection,
    args: &RemoveMachine,
) -> Result<Exit> {
    let check = |machine: &str| RemoveMachineRequest {
        machine: machine.to_owned(),
        dry_run: true,
        force: args.force,
    };
    // The dry run finds any reason to refuse before a unit has been moved.
    let RemoveMachineResponse { id, alive, .. } =
        client.remove_machine(check(&args.machine)).await?;

    let mut is_drained = false;
    if alive && !args.force {
        let options = MoveOptions { wait: Wait::at_most(args.timeout), ..MoveOptions::default() };
        let drain = Drain { machines: vec![id.clone()], force: false, options };
        is_drained = moves::drain(connection, &drain).await? == Exit::SUCCESS;
        // A host that has just died counts as alive until its lease ends, and that fails the drain.
        if !is_drained {
            if client.remove_machine(check(&id)).await?.alive {
                complain!(
                    "Machine {id} stays, cordoned, as its drain is not done. See `fleetctl drain --help`."
                );
                return Ok(Exit::FAILURE);
            }
            complain!("Machine {id} is no longer alive, so it needs no drain.");
        }
    }

    let removal = RemoveMachineRequest { dry_run: false, ..check(&id) };
    let removed = client.remove_machine(removal).await?;
    if !removed.enrolled {
        return Ok(report_removal_without_token(&id, &removed));
    }
    say!("Machine {id} is removed, and its access revoked");
    if !is_drained {
        complain!("Nothing can stop its units now but `systemctl stop fleet` there, or its power.");
    }
    if removed.rotation_requested {
        complain!(
            "It has the authority's key, so that is now being replaced; `fleetctl rotate status` says how far that is."
        );
    } else if removed.control {
        complain!(
            "It still has the authority's key. Upgrade every host, and then run `fleetctl rotate ca`."
        );
    }
    if removed.control {
        complain!("Stop fleet there, and delete /var/lib/fleet and /var/lib/fleet-etcd.");
    }
    Ok(Exit::SUCCESS)
}

/// fleetd cannot take away access that it did not give, so a live machine would just come back.
fn report_removal_without_token(id: &str, removed: &RemoveMachineResponse) -> Exit {
    if removed.alive {
        complain!(
            "Machine {id} did not join with a token, so it cannot be kept out. Run `systemctl disable --now fleet.socket fleet` there, and then this again."
        );
        return Exit::FAILURE;
    }
    say!(
        "Machine {id} is removed. It did not join with a token, so revoke its access to etcd yourself"
    );
    Exit::SUCCESS
}
