//! capacity, check, headroom, snapshot, and the dry runs of load and start.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use fleet_model::{Cluster, Command, FailureDomain, FileOutcome, Replace, UnitName, Verb};
use fleet_scheduler::{Limit, Loss};
use serde_json::{Value, json};

use crate::args::{Activate, Capacity, Check, Connection, Headroom, WhatIf};
use crate::client::Client;
use crate::output::table::align;
use crate::output::{self, complain, json, moves, say};
use crate::sources::{Argument, Source, Store, resolve, spec, warn_differs};
use crate::what_if::Sandbox;

pub(crate) async fn snapshot(connection: &Connection, what_if: &WhatIf) -> Result<bool> {
    let sandbox = Sandbox::open(connection, what_if).await?;
    if what_if.save.is_none() {
        say!("{}", sandbox.snapshot.to_json());
    }
    sandbox.close()
}

pub(crate) async fn activate(connection: &Connection, verb: Verb, args: &Activate) -> Result<bool> {
    let mut sandbox = Sandbox::open(connection, &args.what_if).await?;
    sandbox.settle();
    let arguments = Argument::parse_all(&args.submit.units)?;
    let replace = if args.submit.replace { Replace::UnlessFurther } else { Replace::Never };
    for Source { argument, text } in
        resolve(Store::Snapshot(&sandbox.snapshot), &arguments, args.submit.replace).await?
    {
        let name = argument.name;
        let spec = text.as_ref().and_then(|text| spec(&name, &text.contents)).map(Arc::new);
        let command = Command { name: name.clone(), verb, spec, replace };
        let outcome = sandbox.snapshot.execute(&command)?;
        let is_new = matches!(outcome, FileOutcome::Created | FileOutcome::Replaced);
        let mut machines = sandbox.snapshot.cluster.machines.values();
        if let Some(spec) = command.spec.as_ref().filter(|_| is_new)
            && let Some(why) = machines.find_map(|machine| machine.ambiguity(spec))
        {
            anyhow::bail!(why);
        }
        match (outcome, text) {
            (FileOutcome::Replaced, _) => say!("Would replace {name}"),
            (FileOutcome::Kept, Some(text)) => warn_differs(name.as_str(), &text.origin),
            _ => {}
        }
    }
    sandbox.settle();
    let mut succeeds = sandbox.close()?;
    let (cluster, effects) = (&sandbox.snapshot.cluster, sandbox.effects());
    moves::foretell_effects(&effects);
    for Argument { name, .. } in &arguments {
        match cluster.placements.get(name).map(|placement| (placement.machine(), &placement.reason))
        {
            Some((None, reason)) => {
                complain!("Unit {name} could not be placed: {reason}");
                succeeds = false;
            }
            Some((Some(at), _)) if !effects.added.contains(&(name.clone(), at.clone())) => {
                say!("Would keep {name} on {}", at.short())
            }
            Some(_) => {}
            None => {
                let obstacles = cluster
                    .globals
                    .get(name)
                    .map(|global| fleet_scheduler::explain(cluster, &global.unit.spec));
                for (machine, why) in
                    obstacles.into_iter().flatten().filter_map(|(id, why)| Some((id, why?)))
                {
                    complain!("Unit {name}: not on {}: {why}", machine.short());
                }
            }
        }
    }
    Ok(succeeds)
}

pub(crate) async fn capacity(connection: &Connection, args: &Capacity) -> Result<bool> {
    let mut sandbox = Sandbox::open(connection, &args.what_if).await?;
    sandbox.settle();
    let argument = Argument::parse(&args.unit)?;
    let name = &argument.name.clone();
    let text = resolve(Store::Snapshot(&sandbox.snapshot), &[argument], true)
        .await?
        .pop()
        .and_then(|source| source.text);
    let stored = || sandbox.snapshot.unit(name).map(|unit| (*unit.spec).clone());
    let unit = text
        .and_then(|text| spec(name, &text.contents))
        .or_else(stored)
        .context("the unit has no text")?;
    let capacity = fleet_scheduler::capacity(sandbox.snapshot.cluster.clone(), &unit)?;
    let is_whole = sandbox.close()?;
    let (total, limit) = (capacity.total(), capacity.limit());
    let machines = capacity.machines.iter().map(|(id, fit)| {
        (id, fit.as_ref().map(|(count, _)| count), fit.as_ref().map(|(_, limit)| limit.to_string()))
    });
    if args.format.json {
        let machines =
            machines.map(|(id, fits, limit)| json!({"id": id, "fits": fits, "limit": limit}));
        let limit = limit.map(ToString::to_string);
        json::print(&json!({
            "unit": name,
            "fits": total,
            "limit": limit,
            "machines": machines.collect::<Value>(),
        }));
        return Ok(is_whole);
    }
    match (total, limit) {
        (None, _) => {
            say!("Any number of {name} fit: it has no Resources=, and no Conflicts= with its like")
        }
        (Some(total), Some(Limit::Untried)) => say!("At least {total} more of {name} fit"),
        (Some(total), Some(Limit::Conflicts)) => {
            say!("{total} more of {name} fit; Conflicts= rules out any further")
        }
        (Some(total), Some(limit @ (Limit::Resource(_) | Limit::Headroom))) => {
            say!("{total} more of {name} fit; {limit} runs out first")
        }
        (Some(total), _) => say!("{total} more of {name} fit; no machine suits it"),
    }
    let rows = machines.map(|(id, fits, limit)| {
        vec![
            output::machine_id(id.as_str(), false),
            fits.map_or("any".into(), ToString::to_string),
            limit.unwrap_or("-".into()),
        ]
    });
    let header = ["MACHINE", "FITS", "LIMIT"].map(String::from).to_vec();
    say!("");
    output::print(align(&[header].into_iter().chain(rows).collect::<Vec<_>>()));
    Ok(is_whole)
}

pub(crate) async fn check(connection: &Connection, args: &Check) -> Result<bool> {
    let mut sandbox = Sandbox::open(connection, &args.what_if).await?;
    sandbox.settle();
    let (cluster, by) = (&sandbox.snapshot.cluster, &args.by);
    let losses = fleet_scheduler::check(cluster, by)?;
    let is_whole = sandbox.close()?;
    let waiting = waiting(cluster);
    let bad: Vec<_> = losses.iter().filter(|loss| !loss.stranded.is_empty()).collect();
    let passes = bad.is_empty() && waiting.is_empty();
    if args.format.json {
        let reasons = |units: &mut dyn Iterator<Item = (&UnitName, &String)>| {
            units.map(|(unit, why)| json!({"unit": unit, "reason": why})).collect::<Value>()
        };
        let losses = losses.iter().map(|loss| {
            json!({
                "zone": loss.zone,
                "machines": loss.machines,
                "units": loss.units,
                "stranded": reasons(&mut loss.stranded.iter()),
            })
        });
        let waiting = reasons(&mut waiting.into_iter());
        json::print(&json!({
            "by": by.to_string(),
            "ok": passes,
            "waiting": waiting,
            "losses": losses.collect::<Value>(),
        }));
        return Ok(passes && is_whole);
    }
    waiting.iter().for_each(|(unit, why)| say!("{unit} has no place even now: {why}"));
    for Loss { zone, machines, units, stranded } in &bad {
        let machine = || format!("machine {}", machines.first().map_or("", |id| id.short()));
        let lost = zone.as_ref().map_or_else(machine, |zone| format!("{by}={zone}"));
        say!("Without {lost}, {} of its {units} units would find no place:", stranded.len());
        stranded.iter().for_each(|(unit, why)| say!("  {unit}: {why}"));
    }
    match passes {
        true => say!(
            "Every unit would find a place after the loss of any one {by} ({} tried)",
            losses.len()
        ),
        false => say!(
            "{} of {} losses would leave further units without a place",
            bad.len(),
            losses.len()
        ),
    }
    Ok(passes && is_whole)
}

fn waiting(cluster: &Cluster) -> Vec<(&UnitName, &String)> {
    let unplaced = cluster.placements.iter().filter(|(_, placement)| placement.machine().is_none());
    unplaced.map(|(name, placement)| (name, &placement.reason)).collect()
}

pub(crate) async fn headroom(connection: &Connection, args: &Headroom) -> Result<bool> {
    const OFF: &str = "off";
    let set = match args.by.as_deref() {
        Some("on") => {
            bail!("say what to keep headroom for: `machine`, or a metadata key such as az")
        }
        Some(OFF) => Some(None),
        by => by.map(|by| by.parse::<FailureDomain>().map(Some)).transpose()?,
    };
    let word =
        |by: &Option<FailureDomain>| by.as_ref().map(ToString::to_string).unwrap_or_default();
    let (by, effects, is_whole) = if args.what_if.is_asked()? {
        let mut sandbox = Sandbox::open(connection, &args.what_if).await?;
        let cluster = &mut sandbox.snapshot.cluster;
        if let Some(by) = set {
            by.iter().try_for_each(|by| by.check_against(cluster.machines.values()))?;
            cluster.headroom = by;
        }
        sandbox.settle();
        (word(&sandbox.snapshot.cluster.headroom), Some(sandbox.effects()), sandbox.close()?)
    } else {
        (Client::new(connection)?.headroom(set.as_ref().map(word)).await?, None, true)
    };
    let by = Some(by.as_str()).filter(|by| !by.is_empty());
    match (args.format.json, &effects) {
        (true, None) => json::print(&json!({"headroom": by})),
        (true, Some(effects)) => {
            json::print(&moves::with_effects(json!({"headroom": by}), effects))
        }
        (false, _) => {
            say!("{}", by.unwrap_or(OFF));
            effects.iter().for_each(moves::foretell_effects);
        }
    }
    Ok(is_whole)
}
