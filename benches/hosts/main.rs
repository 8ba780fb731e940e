//! fleetd, bare systemd and the peers that are at hand, each on three real hosts. It needs root.
//!
//! Time runs from launching the client command to the last workload's process. With the
//! argument `jobs` or `containers`, it measures those instead.

mod containers;
mod jobs;
mod system;
mod update;

use std::fs;
use std::ops::Range;
use std::path::PathBuf;
use std::process::Stdio;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fleet_lab::{Lab, finish, memory_mib, middle, number_after};
use system::{STARTS, System};

const SINGLE_RUNS: usize = 3;
const SINGLE_TRIALS: usize = 21;
const BATCH_TRIALS: usize = 5;
const BATCH: usize = 300;
const LARGE_BATCH: usize = 3_000;
const PAUSE: Duration = Duration::from_millis(300);
const TIMEOUT: Duration = Duration::from_secs(600);
/// The threads that the start needed have ended by then, and take their time with them.
const SETTLING: Duration = Duration::from_secs(15);
/// The idle time lasts one `resync_interval`, so that a resync is part of it.
const IDLE: Duration = Duration::from_secs(60);

fn main() -> Result<()> {
    if std::env::args().any(|argument| argument == "containers") {
        return containers::compare();
    }
    let mut systems = vec![System::Baseline, System::Fleetd];
    systems.extend(peer_folder("Nomad", "NOMAD_BIN").map(System::Nomad));
    if std::env::args().any(|argument| argument == "jobs") {
        compare("One command", &systems[..2], jobs::one_command)?;
        compare("1,000 commands", &systems[1..2], jobs::many_commands)?;
        return compare("1,000 jobs in one batch", &systems[1..], jobs::one_batch);
    }

    systems.extend(peer_folder("fleet", "PEER_BIN").map(System::Fleet));
    (0..SINGLE_RUNS).try_for_each(|_| one_unit(&systems))?;
    many_units(&systems)?;
    update::compare(&systems[..2])?;
    compare("3,000 units", &systems[..2], |system| time(system, &system.boot()?, 0..LARGE_BATCH))?;
    println!("\nIdle with 300 units");
    systems.iter().try_for_each(idle)
}

fn peer_folder(peer: &str, variable: &str) -> Option<PathBuf> {
    let folder = std::env::var_os(variable);
    if folder.is_none() {
        println!("skipped {peer}: set {variable} to the folder of its binaries");
    }
    folder.map(PathBuf::from)
}

/// Measures one system after another.
fn compare(
    title: &str,
    systems: &[System],
    measure: impl Fn(&System) -> Result<Duration>,
) -> Result<()> {
    let times = systems.iter().map(|system| measure(system).with_context(|| system.name()));
    print_times(title, systems, times.collect::<Result<_>>()?);
    Ok(())
}

/// Has the systems take turns at each trial, so that a slow spell of the machine hits them alike.
fn in_turns(
    title: &str,
    systems: &[System],
    labs: &[Lab],
    trials: usize,
    trial: impl Fn(&System, &Lab, usize) -> Result<Duration>,
) -> Result<()> {
    let mut times = vec![Vec::new(); systems.len()];
    for number in 0..trials {
        for ((system, lab), times) in systems.iter().zip(labs).zip(&mut times) {
            // What is left of the last trial must not slow this one.
            sleep(PAUSE);
            times.push(trial(system, lab, number).with_context(|| system.name())?);
        }
    }
    print_times(title, systems, times.into_iter().map(middle).collect());
    Ok(())
}

fn boot_all(systems: &[System]) -> Result<Vec<Lab>> {
    systems.iter().map(System::boot).collect()
}

/// Prints each system's time, and that relative to the first one's.
fn print_times(title: &str, systems: &[System], times: Vec<Duration>) {
    println!("\n{title}");
    for (system, time) in systems.iter().zip(&times) {
        println!("{:<10} {time:>9.1?} {:>7.2}x", system.name(), time.div_duration_f64(times[0]));
    }
}

fn one_unit(systems: &[System]) -> Result<()> {
    in_turns("One unit", systems, &boot_all(systems)?, SINGLE_TRIALS, |system, lab, number| {
        time(system, lab, number..number + 1)
    })
}

/// Each trial has new hosts.
fn many_units(systems: &[System]) -> Result<()> {
    let mut times = vec![Vec::new(); systems.len()];
    for _ in 0..BATCH_TRIALS {
        for (system, times) in systems.iter().zip(&mut times) {
            let lab = system.boot()?;
            sleep(PAUSE);
            times.push(time(system, &lab, 0..BATCH).with_context(|| system.name())?);
        }
    }
    print_times("300 units", systems, times.into_iter().map(middle).collect());
    Ok(())
}

fn time(system: &System, lab: &Lab, numbers: Range<usize>) -> Result<Duration> {
    let mut commands = system.start(lab, numbers.clone())?;
    let starts = lab.shared().join(STARTS);
    let start = Instant::now();
    let clients = commands.iter_mut().map(|command| command.stdout(Stdio::null()).spawn());
    let clients = clients.collect::<Result<Vec<_>, _>>()?;
    while let started = fs::metadata(&starts)?.len()
        && started < numbers.end as u64
    {
        ensure!(start.elapsed() < TIMEOUT, "only {started} of {} have started", numbers.end);
        sleep((start.elapsed() / 200).max(Duration::from_micros(200)));
    }
    let elapsed = start.elapsed();
    for mut client in clients {
        ensure!(client.wait()?.success(), "the client has failed");
    }
    Ok(elapsed)
}

fn idle(system: &System) -> Result<()> {
    let Some(daemon) = system.daemon() else { return Ok(()) };
    let lab = system.boot()?;
    time(system, &lab, 0..BATCH)?;
    sleep(SETTLING);
    let pids = lab.hosts.iter().map(|host| host.main_process(daemon));
    let pids: Vec<_> = pids.collect::<Option<_>>().context("a daemon has ended")?;
    let busy = || pids.iter().map(|&pid| cpu_time(pid)).sum::<Result<Duration>>();
    let before = busy()?;
    let revision = || matches!(system, System::Fleetd).then(|| revision(&lab)).transpose();
    let revision_before = revision()?;
    sleep(IDLE);
    let share = busy()?
        .checked_sub(before)
        .context("a busy thread has ended; run it again")?
        .div_duration_f64(IDLE)
        * 100.0;
    let mut largest: f64 = 0.0;
    for &pid in &pids {
        largest = largest.max(memory_mib(pid, "VmRSS:")?);
    }
    let writes = match revision()?.zip(revision_before) {
        Some((after, before)) => format!(", {} writes to etcd", after - before),
        None => String::new(),
    };
    println!(
        "{:<10} {share:>6.3}% of a core in all, {:.1} MiB in the largest{writes}",
        system.name(),
        largest
    );
    Ok(())
}

/// The time that the process has spent on a core, counting only the threads that it has now.
fn cpu_time(pid: u32) -> Result<Duration> {
    let threads = fs::read_dir(format!("/proc/{pid}/task"))?.map(|thread| {
        let counts = fs::read_to_string(thread?.path().join("schedstat"))?;
        Ok(Duration::from_nanos(number_after(&counts, "")?))
    });
    threads.sum()
}

fn revision(lab: &Lab) -> Result<u64> {
    let mut etcdctl = lab.etcdctl_of(&lab.hosts[0]);
    let answer = finish(etcdctl.args(["get", "none", "--write-out", "fields"]))?.ok()?;
    number_after(&answer, "\"Revision\" :")
}
