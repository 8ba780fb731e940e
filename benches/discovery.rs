//! How soon a change in readiness reaches a consumer's live file, on three real hosts. It needs root.
//!
//! Host 1 leads and has the instance. Host 2 has the consumer. Host 3 uses another service, and should
//! hear nothing.

use std::path::Path;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fleet_lab::{Blueprint, Host, Lab, finish, number_after};

const TRIALS: usize = 20;
/// Changes that follow each other more closely are batched.
const PAUSE: Duration = Duration::from_millis(1500);
/// The lab has asked each daemon for a listing, after which that watches the cluster for a while.
const API_CACHE_LIFE: Duration = Duration::from_secs(15);
const PATIENCE: Duration = Duration::from_secs(20);

const SLEEP: &str = "[Service]\nExecStart=/bin/sleep infinity\n";
/// The check passes only once the unit has been up for long enough to count, and says when it has.
const INSTANCE: &str = "[X-Fleet]\nMachineID=11111111\nPort=http\n\
    HealthCheck=exec:test -e /shared/healthy && : >/shared/passed\n";

fn main() -> Result<()> {
    let binaries = Path::new(env!("CARGO_BIN_EXE_fleetd")).with_file_name("");
    // With so long a TTL and resync, no heartbeat or timer falls into the measurement.
    let quiet = "disable_engine=true\nagent_ttl=1h\nresync_interval=1h";
    let lab = Lab::boot(&Blueprint::new(binaries, ["", quiet, quiet]))?;
    let [provider, consumer, bystander] = &lab.hosts[..] else {
        unreachable!("three hosts have booted")
    };
    lab.share("api.service", format!("{SLEEP}{INSTANCE}"))?;
    for (unit, host, service) in [("proxy", consumer, "api"), ("other", bystander, "db")] {
        lab.share(&format!("{unit}.j2"), format!("{{{{ service('{service}') | length }}}}"))?;
        let options = format!(
            "ExecReload=true\n[X-Fleet]\nMachineID={}\nLiveFile={unit}.j2\n",
            host.machine_id
        );
        lab.share(&format!("{unit}.service"), format!("{SLEEP}{options}"))?;
    }
    provider.run("cd /shared; touch healthy; fleetctl start api proxy other")?;
    let file = consumer
        .path(consumer.run("readlink /run/fleet/files/proxy.service")?.trim())
        .join("proxy");
    let lists =
        |count: &str| wait_for(|| std::fs::read_to_string(&file).is_ok_and(|text| text == count));
    lists("1")?;
    sleep(API_CACHE_LIFE);

    let traffic = || anyhow::Ok([received_bytes(consumer)?, received_bytes(bystander)?]);
    let before = traffic()?;
    let began = Instant::now();
    let (mut down, mut up) = (Vec::new(), Vec::new());
    for _ in 0..TRIALS {
        let pid = provider.main_process("api.service").context("the instance has ended")?;
        let killed_at = Instant::now();
        finish(Command::new("kill").args(["-KILL", &pid.to_string()]))?.ok()?;
        down.push(lists("0")? - killed_at);

        provider.run("cd /shared; rm healthy passed; systemctl start api")?;
        sleep(PAUSE);
        lab.share("healthy", "")?;
        let passed_at = wait_for(|| lab.shared().join("passed").exists())?;
        up.push(lists("1")? - passed_at);
        sleep(PAUSE);
    }
    print_times("From the death of the process to the consumer's file", down);
    print_times("From the first check that passes to the consumer's file", up);

    let after = traffic()?;
    sleep(began.elapsed());
    let after_idling = traffic()?;
    for (index, host) in [consumer, bystander].into_iter().enumerate() {
        let busy = after[index] - before[index];
        let idle = after_idling[index] - after[index];
        println!(
            "{} has had {busy} bytes from etcd, and {idle} in as long with no change",
            host.name
        );
    }
    Ok(())
}

/// Returns when the condition was first seen to hold.
fn wait_for(holds: impl Fn() -> bool) -> Result<Instant> {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        ensure!(Instant::now() < deadline, "the change never came");
        sleep(Duration::from_millis(1));
    }
    Ok(Instant::now())
}

/// The payload that the host's connections to etcd have carried to it.
fn received_bytes(host: &Host) -> Result<u64> {
    let sockets = host.run("ss --tcp --info --no-header dport = :2379")?;
    let counted = sockets.lines().filter(|line| line.contains("bytes_received:"));
    counted.map(|line| number_after(line, "bytes_received:")).sum()
}

fn print_times(what: &str, mut times: Vec<Duration>) {
    times.sort();
    println!("{what}: median {:.0?}, slowest {:.0?}", times[TRIALS / 2], times[TRIALS - 1]);
}
