//! An hour of rollouts and jobs on three real hosts from `init` and `join`. It needs root.
//!
//! Every release has a new text, a new file and a new artifact, so whatever is not collected grows.

use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fleet_lab::{Blueprint, Host, Lab, eventually, finish, memory_mib, number_after};

const MINUTES: u32 = 60;
const MINUTES_PER_ROW: u32 = 5;
const ROUND: Duration = Duration::from_secs(5);
const COMMANDS_PER_ROUND: usize = 3;
/// With the default of an hour, the caches would begin to level off only as the run ends.
const SETTINGS: &str = "cache_retention=10m";

const STACK: &str = r#"name = "app"
[vars]
release = 0
artifact = ""
[update]
min_healthy = "0s"
max_in_flight = "50%"
[[group]]
name = "migrate"
unit = "migrate.service.j2"
run = "once"
[[group]]
name = "web"
unit = "web@.service.j2"
count = 6
[[group]]
name = "tick"
unit = "tick.service"
"#;
const FILES: [(&str, &str); 5] = [
    ("app.toml", STACK),
    ("migrate.service.j2", "[Service]\nExecStart=/bin/echo {{ release }}\n"),
    (
        "web@.service.j2",
        "[Service]\nExecStart=/bin/sleep infinity\n[X-Fleet]\n\
         File=web.conf.j2\n{{ artifact }}\nSecret=password\nPort=http\nStopDelay=0s\n",
    ),
    ("web.conf.j2", "{% for line in range(500) %}{{ release }} {{ line }}\n{% endfor %}"),
    ("tick.service", "[Service]\nExecStart=/bin/date\n[X-Fleet]\nSchedule=*:*:0/5\n"),
];

fn main() -> Result<()> {
    let minutes = std::env::var("BENCH_CHURN_MINUTES").map_or(Ok(MINUTES), |it| it.parse())?;
    let binaries = Path::new(env!("CARGO_BIN_EXE_fleetd")).with_file_name("");
    let lab = Lab::join(&Blueprint::new(binaries, [SETTINGS; 3]), 1)?;
    for (name, text) in FILES {
        lab.share(&format!("app/{name}"), text)?;
    }
    let control = &lab.hosts[0];
    control.run("mkdir /shared/www; systemd-run busybox httpd -f -h /shared/www")?;
    eventually(|| control.run("touch /shared/www/ping; busybox wget -O - 127.0.0.1/ping"))?;

    println!("minute  releases  etcd: keys  in use  file (MiB)  daemons (MiB)  hosts' files (KiB)");
    let began = Instant::now();
    let mut releases = 0;
    for minute in (0..=minutes).step_by(MINUTES_PER_ROW as usize) {
        while began.elapsed() < Duration::from_secs(60) * minute {
            releases += 1;
            release(control, releases)?;
            sleep((ROUND * releases).saturating_sub(began.elapsed()));
        }
        println!("{minute:>6} {releases:>9} {}", sizes(&lab)?);
    }
    Ok(())
}

/// Rolls out a release and waits for it, and then runs some commands as jobs.
fn release(control: &Host, number: u32) -> Result<()> {
    let address = &control.ip;
    control.run(&format!(
        "set -e; cd /shared; rm -f www/app-*; head -c 256K /dev/urandom >www/app-{number}
        [ $(({number} % 10)) != 1 ] || echo {number} | fleetctl secret set password
        artifact=$(fleetctl artifact pin http://{address}/app-{number})
        fleetctl apply app/app.toml --set release={number} --set \"artifact=$artifact\"
        for _ in $(seq {COMMANDS_PER_ROUND}); do fleetctl run -- echo {number}; done"
    ))?;
    Ok(())
}

fn sizes(lab: &Lab) -> Result<String> {
    let etcd = |arguments: &[&str]| finish(lab.etcdctl_of(&lab.hosts[0]).args(arguments))?.ok();
    let keys =
        number_after(&etcd(&["get", "--prefix", "/", "--limit=1", "-w=fields"])?, "\"Count\" :")?;
    let status: serde_json::Value =
        serde_json::from_str(&etcd(&["endpoint", "status", "-w=json"])?)?;
    let size_mib = |field| {
        let bytes = status[0]["Status"][field].as_f64().context("etcd gives no size")?;
        anyhow::Ok(bytes / f64::from(1 << 20))
    };
    let mut daemons = Vec::new();
    let mut files = Vec::new();
    for host in &lab.hosts {
        let daemon = host.main_process("fleet.service").context("fleetd has ended")?;
        daemons.push(memory_mib(daemon, "VmRSS:")?);
        // A file may be collected while it is being counted.
        let usage = host.run("du -sck /var/lib/fleet /var/lib/fleetd /run/fleet 2>&- | tail -1")?;
        files.push(number_after(&usage, "")?);
    }
    let [in_use, file] = [size_mib("dbSizeInUse")?, size_mib("dbSize")?];
    Ok(format!("{keys:>11} {in_use:>7.1} {file:>5.1}  {daemons:.1?}  {files:?}"))
}
