//! Measures the time from a host's power loss to its unit's process on another: `failover BINARIES`.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fleet_lab::{Blueprint, Lab, eventually, finish};

const TTL_SECONDS: u32 = 5;
const TRIALS: u32 = 6;

fn main() -> Result<()> {
    let binaries = std::env::args().nth(1).context("usage: failover BINARIES")?;
    for (victim, leads) in [("a worker", false), ("the leader", true)] {
        let times = (0..TRIALS).map(|trial| measure(&binaries, leads, trial));
        let mut times = times.collect::<Result<Vec<_>>>()?;
        times.sort();
        println!("agent_ttl {TTL_SECONDS} s, losing {victim}: {times:.2?}");
    }
    Ok(())
}

fn measure(binaries: &str, leads: bool, trial: u32) -> Result<Duration> {
    let ttl = format!("agent_ttl={TTL_SECONDS}");
    let first = format!("{ttl}\ndisable_engine={}", !leads);
    let lab = Lab::build(&Blueprint::new(binaries, [first, ttl.clone(), ttl]))?;
    lab.etcd[0].start()?;
    // The first host to stand leads, and the lowest ID gets the first unit.
    for host in &lab.hosts {
        host.power_on()?;
        host.await_registration()?;
    }
    lab.share("web.service", "[Service]\nExecStart=/bin/sleep infinity\n")?;
    finish(lab.hosts[1].fleetctl()?.args(["start", "web"]))?.ok()?;
    let runs = |host: usize| lab.hosts[host].processes().contains_key("web.service");
    ensure!(runs(0), "the unit is not on the first host");

    // Spreads the trials over the time between two heartbeats.
    std::thread::sleep(Duration::from_millis(170) * trial);
    let start = Instant::now();
    lab.hosts[0].power_off()?;
    eventually(|| {
        ensure!(runs(1) || runs(2), "it has not moved");
        Ok(start.elapsed())
    })
}
