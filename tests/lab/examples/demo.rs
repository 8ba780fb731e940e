//! What `scripts/demo` runs: `demo BINARIES EXAMPLES [--keep]`.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use fleet_lab::{Blueprint, Host, Lab, eventually, finish};

const UNITS: [&str; 6] = ["web@1", "announce@1", "web@2", "announce@2", "db", "monitor"];

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let (binaries, examples, keep) = match &arguments[..] {
        [binaries, examples] => (binaries, examples, false),
        [binaries, examples, flag] if flag == "--keep" => (binaries, examples, true),
        _ => bail!("usage: scripts/demo [--keep]"),
    };

    println!("== Booting etcd and three hosts, each with its own systemd");
    let metadata = ["az=a", "az=b,disk=ssd", "az=c,disk=ssd"];
    let hosts = metadata.map(|metadata| format!("metadata={metadata}\nagent_ttl=5s"));
    let lab = Lab::boot(&Blueprint::new(binaries, hosts))?;
    let exit_code = |host: &Host, arguments: &str| -> Result<Option<i32>> {
        println!("\n$ fleetctl {arguments}");
        let status = host.fleetctl()?.current_dir(examples).args(arguments.split(' ')).status()?;
        Ok(status.code())
    };
    let fleetctl = |host: &Host, arguments: &str| -> Result<()> {
        ensure!(exit_code(host, arguments)? == Some(0), "fleetctl {arguments} failed");
        Ok(())
    };
    fleetctl(&lab.hosts[0], "list-machines")?;
    fleetctl(&lab.hosts[0], &format!("start {}", UNITS.join(" ")))?;
    fleetctl(&lab.hosts[0], "list-units")?;
    show_processes(&lab);

    let runs = |host: &Host, unit: &str| host.processes().contains_key(unit);
    let victim = lab.hosts.iter().find(|host| runs(host, "web@1.service")).context("no web@1")?;
    let survivor =
        lab.hosts.iter().find(|host| host.name != victim.name).context("no other host")?;
    println!("\n== Cutting the power of {}, which runs web@1 (agent_ttl is 5 s)", victim.name);
    victim.power_off()?;
    let start = Instant::now();
    eventually(|| {
        for unit in UNITS.map(|unit| format!("{unit}.service")) {
            ensure!(lab.hosts.iter().any(|host| runs(host, &unit)), "{unit} is not back");
        }
        Ok(())
    })?;
    println!("Everything is running again after {:.1?}.", start.elapsed());
    eventually(|| {
        let states = finish(survivor.fleetctl()?.args(["list-units", "--no-legend"]))?.ok()?;
        let running = states.lines().filter(|line| line.ends_with("running")).count();
        ensure!(running == UNITS.len() + 1, "not all are reported yet:\n{states}");
        Ok(())
    })?;
    fleetctl(survivor, "list-units")?;
    fleetctl(survivor, "explain web@1")?;
    show_processes(&lab);

    println!("\n== Powering {} on again", victim.name);
    victim.power_on()?;
    victim.await_registration()?;

    println!("\n== Declaring a database, as the child of a platform");
    fleetctl(survivor, "apply stack/platform.toml")?;
    fleetctl(survivor, "apply stack/db.toml")?;
    println!(
        "\n== A good rollout: the platform goes to 2.2, and the database follows zone by zone"
    );
    fleetctl(survivor, "apply stack/platform.toml --set version=2.2")?;
    println!("\n== A bad one: 2.3 crashes, so it gets no further than its canary");
    fleetctl(survivor, "diff stack/db.toml --set version=2.3")?;
    let bad = exit_code(survivor, "apply stack/db.toml --set version=2.3")?;
    ensure!(bad == Some(1), "the bad rollout has not failed");
    fleetctl(survivor, "rollout history db")?;

    println!("\n== One instance behind HAProxy, which finds it by a live file");
    fleetctl(survivor, "apply haproxy/ --min-healthy 1s")?;
    fleetctl(survivor, "services")?;
    let proxy = lab.hosts.iter().find(|host| runs(host, "balancer.service")).context("no proxy")?;
    println!("\n== A release of that instance, under requests that are never retried");
    under_load(proxy, || fleetctl(survivor, "apply haproxy/ --min-healthy 1s --set greeting=hi"))?;

    if !keep {
        println!("\n== Removing the lab");
        return Ok(());
    }
    let endpoint = survivor.endpoint()?;
    let fleetctl = survivor.fleetctl()?;
    let words = [fleetctl.get_program()].into_iter().chain(fleetctl.get_args());
    let fleetctl = words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
    let init = survivor.init_pid()?;
    let name = survivor.name.clone();
    let remove = lab.keep()?;
    println!("\nThe cluster is still up. To reach it:");
    println!("  sudo {fleetctl} --endpoint {endpoint} list-units");
    println!("For a shell on {name}:\n  sudo nsenter --all --target {init}");
    println!("To remove it:\n  sudo sh {}", remove.display());
    Ok(())
}

/// Keeps asking the proxy for its page during the change, and fails if any request does.
fn under_load(proxy: &Host, change: impl FnOnce() -> Result<()> + Send) -> Result<()> {
    std::thread::scope(|scope| {
        let changing = scope.spawn(change);
        let mut answers = BTreeMap::<_, u32>::new();
        while !changing.is_finished() {
            let answer =
                proxy.run("curl --silent --show-error --fail --max-time 10 127.0.0.1:8080")?;
            *answers.entry(answer.trim().to_owned()).or_default() += 1;
        }
        println!("\nNo request has failed. The answers were: {answers:?}");
        changing.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn show_processes(lab: &Lab) {
    println!("\n== Process IDs, from each host's cgroups");
    for host in &lab.hosts {
        let processes = host.processes();
        let ours = UNITS.iter().filter_map(|unit| {
            Some(format!("{unit}={}", processes.get(&format!("{unit}.service"))?.first()?))
        });
        let listed = if host.is_on() { ours.collect::<Vec<_>>().join(" ") } else { "off".into() };
        println!("{}: {listed}", host.name);
    }
}
