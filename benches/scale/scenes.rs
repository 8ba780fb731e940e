//! What is done to the large cluster, in order, and what is measured each time.

use std::collections::BTreeSet;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fleet_lab::{Host, Lab, finish, median, memory_mib, number_after};
use fleet_model::UnitName;
use fleet_registry::DEFAULT_KEY_PREFIX;

use crate::rig::{Rig, Start, blueprint, helper, until};
use crate::workload::{self, Entry};

const UNITS_PER_MACHINE: usize = 50;
const UNITS_PER_COMMAND: usize = 50_000;
const EMPTY_CLUSTER: usize = 3;
const CROWDS: usize = 10;
const TRIALS: usize = 21;
/// What is left of one scene must not slow the next.
const INTERVAL: Duration = Duration::from_secs(5);
/// A text outlives two resyncs and its history two more, so the size is level only after four.
const CHURN_MINUTES: u32 = 8;

pub fn play(machines: usize) -> Result<()> {
    ensure!(machines >= 100, "BENCH_MACHINES must be at least 100");
    let units = workload::units(machines, machines * UNITS_PER_MACHINE);
    println!("{machines} machines and {} units, with systemd simulated", units.len());
    let mut rig = Rig::boot()?;
    rig.add_machines(0..EMPTY_CLUSTER)?;
    start(&rig, &workload::globals())?;
    let when_empty = one_more_unit(&rig, "in an empty cluster")?;
    let small_worker = memory(rig.worker(), "VmRSS:")?;
    for crowd in 0..CROWDS {
        rig.add_machines(
            (machines * crowd / CROWDS).max(EMPTY_CLUSTER)..machines * (crowd + 1) / CROWDS,
        )?;
    }
    sleep(INTERVAL);

    let filling = fill(&rig, &units)?;
    let records = tempfile::NamedTempFile::new()?;
    finish(&mut helper(&rig.lab, "save", records.path())?)?.ok()?;
    let when_full = one_more_unit(&rig, "in the full cluster")?;
    println!("  {:.2} times as long", when_full.div_duration_f64(when_empty));
    let listing = median(5, |_| {
        let start = Instant::now();
        rig.ctl(["list-units"]).map(|_| start.elapsed())
    })?;
    println!("list-units: {listing:.2?}");
    lose_machines(&mut rig)?;
    churn(&rig)?;
    println!("The leader's memory, at its peak: {:.0} MiB", memory(rig.leader(), "VmHWM:")?);
    println!(
        "A worker's memory: {small_worker:.1} MiB at first, {:.1} MiB now",
        memory(rig.worker(), "VmRSS:")?
    );
    lose_leader(&rig)?;
    let warnings = std::mem::take(&mut rig.seen().warnings);
    println!("Warnings from the simulated machines: {}", warnings.len());
    warnings.iter().take(5).for_each(|warning| println!("  {warning}"));
    drop(rig);
    let floor = etcd_alone(records.path())?;
    println!("  the cluster took {:.1} times as long", filling.div_duration_f64(floor));
    Ok(())
}

fn memory(host: &Host, field: &str) -> Result<f64> {
    memory_mib(host.main_process("fleet.service").context("fleetd has ended")?, field)
}

fn write_files(rig: &Rig, units: &[Entry]) -> Result<()> {
    let mut written = BTreeSet::new();
    for (name, options) in units {
        let name: UnitName = name.parse()?;
        let file = name.template().unwrap_or(name);
        if written.insert(file.clone()) {
            rig.lab.share(file.as_str(), workload::text(options))?;
        }
    }
    Ok(())
}

fn submit(rig: &Rig, units: &[Entry]) -> Result<()> {
    units.chunks(UNITS_PER_COMMAND).try_for_each(|units| {
        let names = units.iter().map(|(name, _)| name.as_str());
        rig.ctl(["start", "--no-block", "--replace"].into_iter().chain(names)).map(drop)
    })
}

fn start(rig: &Rig, units: &[Entry]) -> Result<()> {
    write_files(rig, units)?;
    submit(rig, units)
}

/// Waits for the unit's first start since then.
fn start_since(rig: &Rig, name: &str, since: Instant) -> Result<Instant> {
    let started = || rig.seen().starts.get(name).map(|start| start.at).filter(|at| *at > since);
    until(|| Ok(started().is_some())).with_context(|| format!("{name} has not started"))?;
    started().context("its start has been forgotten")
}

fn one_more_unit(rig: &Rig, setting: &str) -> Result<Duration> {
    sleep(INTERVAL);
    let unit = |n| (format!("more@{n}.service"), "Resources=memory=256M cpu=0.1".to_owned());
    let units: Vec<_> = (0..TRIALS).map(unit).collect();
    write_files(rig, &units)?;
    let most_woken = std::cell::Cell::new(0);
    let time = median(TRIALS, |n| {
        rig.seen().woken.clear();
        let launched = Instant::now();
        rig.ctl(["start", &units[n].0])?;
        let time = start_since(rig, &units[n].0, launched)? - launched;
        most_woken.set(rig.seen().woken.len().max(most_woken.get()));
        Ok(time)
    })?;
    println!("One more unit, {setting}: {time:.1?}; agents woken, at most: {}", most_woken.get());
    rig.ctl(["destroy"].into_iter().chain(units.iter().map(|(name, _)| name.as_str())))?;
    rig.seen().starts.retain(|name, _| !name.starts_with("more@"));
    Ok(time)
}

/// Ends when a listing has shown every unit running, so it includes the time of that listing.
fn fill(rig: &Rig, units: &[Entry]) -> Result<Duration> {
    write_files(rig, units)?;
    let launched = Instant::now();
    submit(rig, units)?;
    let submitted = launched.elapsed();
    until(|| Ok(rig.seen().starts.len() == units.len()))?;
    let started = launched.elapsed();
    until(|| {
        let listing = rig.ctl(["list-units", "--no-legend", "--fields=unit,ready"])?;
        let ready =
            listing.lines().filter(|row| !row.starts_with("global") && row.ends_with("true"));
        Ok(ready.count() == units.len())
    })?;
    let running = launched.elapsed();
    println!(
        "All units: submitted in {submitted:.1?}, started in {started:.1?}, listed as running in {running:.1?}"
    );
    Ok(running)
}

fn lose_machines(rig: &mut Rig) -> Result<()> {
    let machines = rig.ctl(["list-machines", "--no-legend"])?.lines().count() - rig.lab.hosts.len();
    let lost: BTreeSet<_> = workload::hosts(machines)
        .into_iter()
        .skip(machines * (CROWDS - 1) / CROWDS)
        .map(|host| host.id)
        .collect();
    let mut displaced = rig.seen().starts.clone();
    displaced.retain(|_, start| lost.contains(&start.machine));
    let _watcher = rig.watch("placement/", "PUT", |seen| &mut seen.placed)?;
    let killed = Instant::now();
    rig.crowds.pop();
    displaced.keys().try_for_each(|name| start_since(rig, name, killed).map(drop))?;
    until(|| Ok(displaced.keys().all(|name| rig.seen().placed.contains_key(name))))?;

    println!(
        "{} machines lost, with {} units. From the end of a unit's machine's lease:",
        lost.len(),
        displaced.len()
    );
    let seen = rig.seen();
    let starts = seen.starts.iter().map(|(name, start)| (name.clone(), start.at)).collect();
    for (what, times) in [("placed", &seen.placed), ("started", &starts)] {
        let delay = |(name, Start { machine, .. }): (&String, &Start)| {
            Some(*times.get(name)? - *seen.lapsed.get(machine)?)
        };
        let mut delays: Vec<_> =
            displaced.iter().map(delay).collect::<Option<_>>().context("a lease has not ended")?;
        delays.sort();
        let (middle, worst) =
            delays.get(delays.len() / 2).zip(delays.last()).context("no unit was lost")?;
        println!("  {what} again: the median in {middle:.2?}, the last in {worst:.2?}");
    }
    let disturbed = starts.values().filter(|at| **at > killed).count() - displaced.len();
    println!("  other units started again: {disturbed}");
    Ok(())
}

fn lose_leader(rig: &Rig) -> Result<()> {
    let (name, killed) = ("orphan.service", Instant::now());
    rig.leader().power_off()?;
    start(rig, &[(name.into(), String::new())])?;
    let started = start_since(rig, name, killed)?;
    let lapsed = *rig.seen().lapsed.get("leader").context("the leader's lease has not ended")?;
    println!(
        "The leader lost: a waiting unit started {:.2?} after the lease's end",
        started - lapsed
    );
    Ok(())
}

/// Gives the same units new texts, over and over.
fn churn(rig: &Rig) -> Result<()> {
    const UNITS: usize = 50;
    const ROUND: Duration = Duration::from_millis(500);
    let minutes =
        std::env::var("BENCH_CHURN_MINUTES").map_or(Ok(CHURN_MINUTES), |count| count.parse())?;
    let (padding, began, mut rounds) = ("x".repeat(2_000), Instant::now(), 0);
    println!("Churn\n  minute  texts written  texts stored  etcd in use  etcd's file");
    for minute in 0..=minutes {
        while began.elapsed() < Duration::from_secs(60) * minute {
            rounds += 1;
            let unit = |n| {
                (format!("churn{n}.service"), format!("[Unit]\nDescription={rounds} {n} {padding}"))
            };
            start(rig, &(0..UNITS).map(unit).collect::<Vec<_>>())?;
            sleep((ROUND * rounds).saturating_sub(began.elapsed()));
        }
        let texts = format!("{DEFAULT_KEY_PREFIX}text/");
        let stored = number_after(
            &rig.etcd(&["get", "--prefix", &texts, "--limit=1", "-w=fields"])?,
            "\"Count\" :",
        )?;
        let status: serde_json::Value =
            serde_json::from_str(&rig.etcd(&["endpoint", "status", "-w=json"])?)?;
        let mib = |field| {
            status[0]["Status"][field]
                .as_u64()
                .map(|bytes| bytes >> 20)
                .context("etcd gives no size")
        };
        let (written, in_use, file) =
            (rounds as usize * UNITS, mib("dbSizeInUse")?, mib("dbSize")?);
        println!("  {minute:>6} {written:>14} {stored:>13} {in_use:>8} MiB {file:>8} MiB");
    }
    Ok(())
}

fn etcd_alone(records: &Path) -> Result<Duration> {
    let lab = Lab::boot(&blueprint(&[]))?;
    until(|| Ok(finish(lab.etcdctl().args(["endpoint", "health"]))?.ok().is_ok()))?;
    let report = finish(&mut helper(&lab, "replay", records)?)?.ok()?;
    let (count, seconds) = report.trim().split_once(' ').context("the replay gives no time")?;
    let time = Duration::from_secs_f64(seconds.parse()?);
    println!("etcd alone stores the same {count} records in {time:.1?}");
    Ok(time)
}
