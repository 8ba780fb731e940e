//! What is done to the large cluster, in order, and what is measured each time.

use std::collections::BTreeSet;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fleet_lab::{Host, Lab, finish, median, memory_mib, number_after};
use fleet_model::UnitName;
use fleet_registry::DEFAULT_KEY_PREFIX;

use crate::console;
use crate::testbed::{Start, Testbed, blueprint, helper, until};
use crate::workload::{self, Entry};

const UNITS_PER_MACHINE: usize = 50;
const UNITS_PER_COMMAND: usize = 50_000;
const EMPTY_CLUSTER: usize = 3;
const MACHINE_PROCESSES: usize = 10;
const TRIALS: usize = 21;
/// What is left of one phase must not slow the next.
const INTERVAL: Duration = Duration::from_secs(5);
/// A text outlives two resyncs and its history two more, so the size is level only after four.
const CHURN_MINUTES: u32 = 8;
const CHURNED_UNITS: usize = 50;
const CHURN_ROUND: Duration = Duration::from_millis(500);

pub fn run(machines: usize) -> Result<()> {
    ensure!(machines >= 100, "BENCH_MACHINES must be at least 100");
    let units = workload::units(machines, machines * UNITS_PER_MACHINE);
    println!("{machines} machines and {} units, with systemd simulated", units.len());
    let mut testbed = Testbed::boot()?;
    testbed.add_machines(0..EMPTY_CLUSTER)?;
    start(&testbed, &workload::globals())?;
    let when_empty = one_more_unit(&testbed, "in an empty cluster")?;
    let small_worker = memory(testbed.worker(), "VmRSS:")?;
    for process in 0..MACHINE_PROCESSES {
        let first = EMPTY_CLUSTER.max(machines * process / MACHINE_PROCESSES);
        let end = machines * (process + 1) / MACHINE_PROCESSES;
        testbed.add_machines(first..end)?;
    }
    sleep(INTERVAL);

    let filling = fill(&testbed, &units)?;
    let records = tempfile::NamedTempFile::new()?;
    finish(&mut helper(&testbed.lab, "save", records.path())?)?.ok()?;
    let when_full = one_more_unit(&testbed, "in the full cluster")?;
    println!("  {:.2} times as long", when_full.div_duration_f64(when_empty));
    let listing = median(5, |_| {
        let start = Instant::now();
        testbed.ctl(["list-units"]).map(|_| start.elapsed())
    })?;
    println!("list-units: {listing:.2?}");
    let api_memory = memory(testbed.standby(), "VmHWM:")?;
    println!("The memory of the daemon that serves the API, at its peak: {api_memory:.0} MiB");
    console::load_pages(&testbed, &units[0].0)?;
    lose_machines(&mut testbed)?;
    churn(&testbed)?;
    println!("The leader's memory, at its peak: {:.0} MiB", memory(testbed.leader(), "VmHWM:")?);
    println!(
        "A worker's memory: {small_worker:.1} MiB at first, {:.1} MiB now",
        memory(testbed.worker(), "VmRSS:")?
    );
    lose_leader(&testbed)?;
    let warnings = std::mem::take(&mut testbed.observed().warnings);
    println!("Warnings from the simulated machines: {}", warnings.len());
    for warning in warnings.iter().take(5) {
        println!("  {warning}");
    }
    drop(testbed);
    let baseline = etcd_alone(records.path())?;
    println!("  the cluster took {:.1} times as long", filling.div_duration_f64(baseline));
    Ok(())
}

fn memory(host: &Host, field: &str) -> Result<f64> {
    memory_mib(host.main_process("fleet.service").context("fleetd has ended")?, field)
}

fn write_files(testbed: &Testbed, units: &[Entry]) -> Result<()> {
    let mut written = BTreeSet::new();
    for (name, options) in units {
        let name: UnitName = name.parse()?;
        let file = name.template().unwrap_or(name);
        if written.insert(file.clone()) {
            testbed.lab.share(file.as_str(), workload::text(options))?;
        }
    }
    Ok(())
}

fn submit(testbed: &Testbed, units: &[Entry]) -> Result<()> {
    units.chunks(UNITS_PER_COMMAND).try_for_each(|units| {
        let names = units.iter().map(|(name, _)| name.as_str());
        testbed.ctl(["start", "--no-block", "--replace"].into_iter().chain(names)).map(drop)
    })
}

fn start(testbed: &Testbed, units: &[Entry]) -> Result<()> {
    write_files(testbed, units)?;
    submit(testbed, units)
}

/// Waits for the unit's first start since then.
fn start_since(testbed: &Testbed, name: &str, since: Instant) -> Result<Instant> {
    let started =
        || testbed.observed().starts.get(name).map(|start| start.at).filter(|at| *at > since);
    until(|| Ok(started().is_some())).with_context(|| format!("{name} has not started"))?;
    started().context("its start has been forgotten")
}

fn one_more_unit(testbed: &Testbed, setting: &str) -> Result<Duration> {
    sleep(INTERVAL);
    let unit = |n| (format!("more@{n}.service"), "Resources=memory=256M cpu=0.1".to_owned());
    let units: Vec<_> = (0..TRIALS).map(unit).collect();
    write_files(testbed, &units)?;
    let most_woken = std::cell::Cell::new(0);
    let time = median(TRIALS, |n| {
        testbed.observed().woken.clear();
        let launched = Instant::now();
        testbed.ctl(["start", &units[n].0])?;
        let time = start_since(testbed, &units[n].0, launched)? - launched;
        most_woken.set(testbed.observed().woken.len().max(most_woken.get()));
        Ok(time)
    })?;
    println!("One more unit, {setting}: {time:.1?}; agents woken, at most: {}", most_woken.get());
    testbed.ctl(["destroy"].into_iter().chain(units.iter().map(|(name, _)| name.as_str())))?;
    testbed.observed().starts.retain(|name, _| !name.starts_with("more@"));
    Ok(time)
}

/// Ends when a listing has shown every unit running, so it includes the time of that listing.
fn fill(testbed: &Testbed, units: &[Entry]) -> Result<Duration> {
    write_files(testbed, units)?;
    let launched = Instant::now();
    submit(testbed, units)?;
    let submitted = launched.elapsed();
    until(|| Ok(testbed.observed().starts.len() == units.len()))?;
    let started = launched.elapsed();
    until(|| {
        let listing = testbed.ctl(["list-units", "--no-legend", "--fields=unit,ready"])?;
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

fn lose_machines(testbed: &mut Testbed) -> Result<()> {
    let machines =
        testbed.ctl(["list-machines", "--no-legend"])?.lines().count() - testbed.lab.hosts.len();
    let lost: BTreeSet<_> = workload::hosts(machines)
        .into_iter()
        .skip(machines * (MACHINE_PROCESSES - 1) / MACHINE_PROCESSES)
        .map(|host| host.id)
        .collect();
    let mut displaced = testbed.observed().starts.clone();
    displaced.retain(|_, start| lost.contains(&start.machine));
    let _watcher = testbed.watch("placement/", "PUT", |observed| &mut observed.placed)?;
    let killed = Instant::now();
    testbed.machine_processes.pop();
    displaced.keys().try_for_each(|name| start_since(testbed, name, killed).map(drop))?;
    until(|| Ok(displaced.keys().all(|name| testbed.observed().placed.contains_key(name))))?;

    println!(
        "{} machines lost, with {} units. From the end of a unit's machine's lease:",
        lost.len(),
        displaced.len()
    );
    let observed = testbed.observed();
    let starts = observed.starts.iter().map(|(name, start)| (name.clone(), start.at)).collect();
    for (what, times) in [("placed", &observed.placed), ("started", &starts)] {
        let delay = |(name, Start { machine, .. }): (&String, &Start)| {
            Some(*times.get(name)? - *observed.expired.get(machine)?)
        };
        let mut delays: Vec<_> =
            displaced.iter().map(delay).collect::<Option<_>>().context("a lease has not ended")?;
        delays.sort();
        let worst = delays.last().context("no unit was lost")?;
        let middle = delays[delays.len() / 2];
        println!("  {what} again: the median in {middle:.2?}, the last in {worst:.2?}");
    }
    let disturbed = starts.values().filter(|at| **at > killed).count() - displaced.len();
    println!("  other units started again: {disturbed}");
    Ok(())
}

fn lose_leader(testbed: &Testbed) -> Result<()> {
    let name = "orphan.service";
    let killed = Instant::now();
    testbed.leader().power_off()?;
    start(testbed, &[(name.into(), String::new())])?;
    let started = start_since(testbed, name, killed)?;
    let expired =
        *testbed.observed().expired.get("leader").context("the leader's lease has not ended")?;
    println!(
        "The leader lost: a waiting unit started {:.2?} after the lease's end",
        started - expired
    );
    Ok(())
}

/// Gives the same units new texts, over and over, and prints etcd's size each minute.
fn churn(testbed: &Testbed) -> Result<()> {
    let minutes =
        std::env::var("BENCH_CHURN_MINUTES").map_or(Ok(CHURN_MINUTES), |count| count.parse())?;
    let began = Instant::now();
    let mut rounds = 0;
    println!("Churn\n  minute  texts written  texts stored  etcd in use  etcd's file");
    for minute in 0..=minutes {
        while began.elapsed() < Duration::from_secs(60) * minute {
            rounds += 1;
            start(testbed, &churned_units(rounds))?;
            sleep((CHURN_ROUND * rounds).saturating_sub(began.elapsed()));
        }
        let written = rounds as usize * CHURNED_UNITS;
        let stored = count_texts(testbed)?;
        let status = serde_json::from_str(&testbed.etcd(&["endpoint", "status", "-w=json"])?)?;
        let in_use = size_mib(&status, "dbSizeInUse")?;
        let file = size_mib(&status, "dbSize")?;
        println!("  {minute:>6} {written:>14} {stored:>13} {in_use:>8} MiB {file:>8} MiB");
    }
    Ok(())
}

fn churned_units(round: u32) -> Vec<Entry> {
    let padding = "x".repeat(2_000);
    let text = |n| format!("[Unit]\nDescription={round} {n} {padding}");
    (0..CHURNED_UNITS).map(|n| (format!("churn{n}.service"), text(n))).collect()
}

fn count_texts(testbed: &Testbed) -> Result<u64> {
    let prefix = format!("{DEFAULT_KEY_PREFIX}text/");
    let answer = testbed.etcd(&["get", "--prefix", &prefix, "--limit=1", "-w=fields"])?;
    number_after(&answer, "\"Count\" :")
}

fn size_mib(endpoint_status: &serde_json::Value, field: &str) -> Result<u64> {
    let bytes = endpoint_status[0]["Status"][field].as_u64().context("etcd gives no size")?;
    Ok(bytes >> 20)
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
