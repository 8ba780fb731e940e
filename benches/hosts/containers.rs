//! One container whose image is present, from the command until the client knows that it runs.

use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use fleet_lab::{Blueprint, Lab, median};

const TRIALS: usize = 15;

const QUADLET: &str = "[Container]\nImage=localhost/sleep\nRunInit=true\nExec=/busybox sleep 1d\n";

const SET_UP: &str = "set -e; tar -C /usr/bin -c busybox | podman import --quiet - localhost/sleep
    mkdir -p /etc/containers/systemd; cp /shared/web.container /etc/containers/systemd/bare.container
    systemctl daemon-reload";

/// One way to start the container. `before` brings it back to where that begins.
struct Start {
    label: &'static str,
    before: &'static str,
    command: &'static str,
}

const STARTS: [Start; 3] = [
    Start {
        label: "systemctl start",
        before: "systemctl stop bare",
        command: "systemctl start bare",
    },
    Start {
        label: "fleetd, loaded",
        before: "fleetctl load web.container; fleetctl stop web.container",
        command: "fleetctl start web.container",
    },
    Start {
        label: "fleetd, new",
        before: "fleetctl destroy web.container",
        command: "fleetctl start web.container",
    },
];

pub fn compare() -> Result<()> {
    let binaries = Path::new(env!("CARGO_BIN_EXE_fleetd")).with_file_name("");
    let lab = Lab::boot(&Blueprint { has_podman: true, ..Blueprint::new(binaries, [""]) })?;
    lab.share("web.container", QUADLET)?;
    let run = |script: &str| lab.hosts[0].run(&format!("cd /shared; {script}"));
    run(SET_UP)?;

    println!("\nOne container");
    let mut baseline = None;
    for Start { label, before, command } in STARTS {
        let time = median(TRIALS, |_| {
            run(before)?;
            // What is left of the last stop must not slow this start.
            sleep(Duration::from_millis(500));
            let began = Instant::now();
            run(command)?;
            Ok(began.elapsed())
        })?;
        run(before)?;
        let ratio = time.div_duration_f64(*baseline.get_or_insert(time));
        println!("{label:<16} {time:>9.1?} {ratio:>7.2}x");
    }
    Ok(())
}
