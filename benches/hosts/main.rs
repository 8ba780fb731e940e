//! fleetd, bare systemd and the peers that are at hand, each on three real hosts. It needs root.
//!
//! Time runs from launching the client command to the last workload's process.

mod contender;

use std::fs;
use std::ops::Range;
use std::process::Stdio;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use contender::{Contender, STARTS};
use fleet_lab::{Lab, finish, median, memory_mib, number_after};

const SINGLE_TRIALS: usize = 15;
const BATCH_TRIALS: usize = 3;
const BATCH: usize = 300;
const LARGE_BATCH: usize = 3_000;
const PATIENCE: Duration = Duration::from_secs(600);
const SETTLING: Duration = Duration::from_secs(5);
/// One `resync_interval`, so that a resync is part of it.
const IDLE: Duration = Duration::from_secs(60);

fn main() -> Result<()> {
    let mut contenders = vec![Contender::Floor, Contender::Ours];
    for (variable, peer) in
        [("PEER_BIN", Contender::Fleet as fn(_) -> _), ("NOMAD_BIN", Contender::Nomad)]
    {
        match std::env::var_os(variable) {
            Some(folder) => contenders.push(peer(folder.into())),
            None => println!(
                "skipped {}: set {variable} to the folder of its binaries",
                peer("".into()).name()
            ),
        }
    }
    compare("One unit", &contenders, one_unit)?;
    compare("300 units", &contenders, |contender| {
        median(BATCH_TRIALS, |_| time(contender, &contender.boot()?, 0..BATCH))
    })?;
    compare("3,000 units", &contenders[..2], |contender| {
        time(contender, &contender.boot()?, 0..LARGE_BATCH)
    })?;
    println!("\nIdle with 300 units");
    contenders.iter().try_for_each(idle)
}

/// The first contender is the floor.
fn compare(
    title: &str,
    contenders: &[Contender],
    measure: impl Fn(&Contender) -> Result<Duration>,
) -> Result<()> {
    println!("\n{title}");
    let mut floor = None;
    for contender in contenders {
        let time = measure(contender).with_context(|| contender.name())?;
        println!(
            "{:<10} {time:>9.1?} {:>7.2}x",
            contender.name(),
            time.div_duration_f64(*floor.get_or_insert(time))
        );
    }
    Ok(())
}

fn one_unit(contender: &Contender) -> Result<Duration> {
    let lab = contender.boot()?;
    median(SINGLE_TRIALS, |n| {
        // What is left of the last start must not slow this one.
        sleep(Duration::from_millis(300));
        time(contender, &lab, n..n + 1)
    })
}

fn time(contender: &Contender, lab: &Lab, numbers: Range<usize>) -> Result<Duration> {
    let (mut commands, starts) =
        (contender.start(lab, numbers.clone())?, lab.shared().join(STARTS));
    let start = Instant::now();
    let clients = commands.iter_mut().map(|command| command.stdout(Stdio::null()).spawn());
    let clients = clients.collect::<Result<Vec<_>, _>>()?;
    while let started = fs::metadata(&starts)?.len()
        && started < numbers.end as u64
    {
        ensure!(start.elapsed() < PATIENCE, "only {started} of {} have started", numbers.end);
        sleep((start.elapsed() / 200).max(Duration::from_micros(200)));
    }
    let elapsed = start.elapsed();
    for mut client in clients {
        ensure!(client.wait()?.success(), "the client has failed");
    }
    Ok(elapsed)
}

fn idle(contender: &Contender) -> Result<()> {
    let Some(daemon) = contender.daemon() else { return Ok(()) };
    let lab = contender.boot()?;
    time(contender, &lab, 0..BATCH)?;
    sleep(SETTLING);
    let pids = lab.hosts.iter().map(|host| host.main_process(daemon));
    let pids: Vec<_> = pids.collect::<Option<_>>().context("a daemon has ended")?;
    let busy = || pids.iter().map(|&pid| cpu_time(pid)).sum::<Result<Duration>>();
    let (before, revision_before) = (busy()?, revision(&lab)?);
    sleep(IDLE);
    let share = (busy()? - before).div_duration_f64(IDLE) * 100.0;
    let largest = pids
        .iter()
        .map(|&pid| memory_mib(pid, "VmRSS:"))
        .collect::<Result<Vec<_>>>()?
        .into_iter()
        .fold(0.0, f64::max);
    let writes = match contender {
        Contender::Ours => format!(", {} writes to etcd", revision(&lab)? - revision_before),
        _ => String::new(),
    };
    println!(
        "{:<10} {share:>6.3}% of a core in all, {:.1} MiB in the largest{writes}",
        contender.name(),
        largest
    );
    Ok(())
}

/// Of the threads that the process has now.
fn cpu_time(pid: u32) -> Result<Duration> {
    let threads = fs::read_dir(format!("/proc/{pid}/task"))?.map(|thread| {
        let counts = fs::read_to_string(thread?.path().join("schedstat"))?;
        Ok(Duration::from_nanos(number_after(&counts, "")?))
    });
    threads.sum()
}

fn revision(lab: &Lab) -> Result<u64> {
    number_after(
        &finish(lab.etcdctl().args(["get", "none", "--write-out", "fields"]))?.ok()?,
        "\"Revision\" :",
    )
}
