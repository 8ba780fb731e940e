//! A 1 GiB artifact, fetched by fleetd and by `curl | tar` on a real host. It needs root.
//!
//! While fleetd fetches, other units are started on the same host, to show whether they are held up.

use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fleet_lab::{Blueprint, Host, Lab, eventually, finish, median, memory_mib};

const TRIALS: usize = 3;
const ARCHIVES: [&str; 3] = ["app.tar", "app.tar.gz", "app.tar.zst"];

/// 256 files of 4 MiB. As text that encodes random bytes, they shrink by a quarter.
const PACK: &str = "mkdir app www; head -c 768M /dev/urandom | base64 -w0 | split -b 4M - app/; \
    tar cf www/app.tar -C app .; rm -r app; gzip -1k www/app.tar; zstd -q www/app.tar";
const WEB_SERVER: &str = "daemon off; user root; pid /run/web.pid; events {} http { \
    access_log off; sendfile on; client_body_temp_path /run/web; proxy_temp_path /run/web; \
    fastcgi_temp_path /run/web; uwsgi_temp_path /run/web; scgi_temp_path /run/web; \
    server { listen 80; root /shared/www; } }";
const SLEEP: &str = "[Service]\nExecStart=/bin/sleep infinity\n";

fn main() -> Result<()> {
    let binaries = Path::new(env!("CARGO_BIN_EXE_fleetd")).with_file_name("");
    // With so short a TTL, a heartbeat that is a second late stops the fenced unit.
    let lab = Lab::boot(&Blueprint::new(binaries, ["agent_ttl=3"]))?;
    finish(Command::new("sh").args(["-ec", PACK]).current_dir(lab.shared()))?.ok()?;
    lab.share("web.conf", WEB_SERVER)?;
    lab.share("other.service", SLEEP)?;
    lab.share("fenced.service", format!("{SLEEP}[X-Fleet]\nOnMachineLoss=fence\n"))?;
    let host = &lab.hosts[0];
    host.run("systemd-run nginx -e stderr -c /shared/web.conf; sync")?;
    eventually(|| host.run("curl --silent --head 127.0.0.1"))?;
    host.run("fleetctl start /shared/fenced")?;
    let fenced = host.main_process("fenced.service");
    let daemon = host.main_process("fleet.service").context("fleetd has ended")?;
    let memory_before = memory_mib(daemon, "VmHWM:")?;

    for archive in ARCHIVES {
        let url = format!("http://127.0.0.1/{archive}");
        let option = host.run(&format!("fleetctl artifact pin {url}"))?;
        lab.share("app.service", format!("{SLEEP}[X-Fleet]\n{option}"))?;
        let baseline = median(TRIALS, |_| with_curl(host, &url))?;
        let fleetd = median(TRIALS, |_| with_fleetd(host))?;
        let ratio = fleetd.div_duration_f64(baseline);
        println!("{archive:<12} curl | tar {baseline:.2?}, fleetd {fleetd:.2?}, {ratio:.2}x");
    }

    let alone = median(TRIALS, |_| start_other_unit(host))?;
    println!("Another unit starts in {alone:.0?} alone, and {:.0?} beside", beside_download(host)?);
    let memory = memory_mib(daemon, "VmHWM:")?;
    println!("The daemon's peak memory: {memory_before:.1} MiB before, {memory:.1} MiB after");
    println!("The fenced unit has kept running: {}", host.main_process("fenced.service") == fenced);
    Ok(())
}

fn time(host: &Host, script: &str) -> Result<Duration> {
    let start = Instant::now();
    host.run(script)?;
    Ok(start.elapsed())
}

fn with_curl(host: &Host, url: &str) -> Result<Duration> {
    let flag = match url.rsplit('.').next() {
        Some("gz") => "--gzip",
        Some("zst") => "--zstd",
        _ => "",
    };
    let elapsed =
        time(host, &format!("mkdir /var/app; curl --silent {url} | tar -x {flag} -C /var/app"))?;
    host.run("rm -r /var/app; sync")?;
    Ok(elapsed)
}

/// The time runs until the unit is ready.
fn with_fleetd(host: &Host) -> Result<Duration> {
    let elapsed = time(host, "fleetctl start /shared/app")?;
    remove_app(host)?;
    Ok(elapsed)
}

fn remove_app(host: &Host) -> Result<()> {
    host.run(
        "fleetctl destroy app; sync; rm -r /var/lib/fleetd/artifacts /var/lib/fleetd/folders; sync",
    )
    .map(drop)
}

fn start_other_unit(host: &Host) -> Result<Duration> {
    let elapsed = time(host, "fleetctl start /shared/other")?;
    host.run("fleetctl destroy other")?;
    Ok(elapsed)
}

/// The slowest start of another unit, over one whole download.
fn beside_download(host: &Host) -> Result<Duration> {
    let mut download: Child =
        host.command("fleetctl start /shared/app")?.stdout(Stdio::null()).spawn()?;
    let mut slowest = Duration::ZERO;
    while download.try_wait()?.is_none() {
        slowest = slowest.max(start_other_unit(host)?);
    }
    ensure!(download.wait()?.success(), "the download has failed");
    Ok(slowest)
}
