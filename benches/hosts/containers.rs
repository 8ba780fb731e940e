//! One container whose image is present, from the command until it runs, and until the client says so.

use std::cell::RefCell;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use fleet_lab::{Blueprint, Lab, median};

const TRIALS: usize = 15;

/// systemd would otherwise refuse the sixth start within ten seconds.
const QUADLET: &str = "[Unit]\nStartLimitIntervalSec=0\n\
    [Container]\nImage=localhost/sleep\nRunInit=true\nExec=/busybox sleep 1d\n";

const SET_UP: &str = "set -e; tar -C /usr/bin -c busybox | podman import --quiet - localhost/sleep
    mkdir -p /etc/containers/systemd; cp /shared/web.container /etc/containers/systemd/bare.container
    systemctl daemon-reload";

/// One way to start the container. `before` brings it back to where that begins.
struct Start {
    label: &'static str,
    unit: &'static str,
    before: &'static str,
    command: &'static str,
}

const STARTS: [Start; 3] = [
    Start {
        label: "systemctl start",
        unit: "bare",
        before: "systemctl stop bare",
        command: "systemctl start bare",
    },
    Start {
        label: "fleetd, loaded",
        unit: "web",
        before: "fleetctl load web.container; fleetctl stop web.container",
        command: "fleetctl start web.container",
    },
    Start {
        label: "fleetd, new",
        unit: "web",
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

    println!("\nOne container: until systemd has it active, and until the command ends");
    let mut baseline = None;
    for Start { label, unit, before, command } in STARTS {
        let until_end = RefCell::new(Vec::new());
        let active = median(TRIALS, |_| {
            run(before)?;
            // What is left of the last stop must not slow this start.
            sleep(Duration::from_millis(500));
            let began = SystemTime::now();
            run(command)?;
            until_end.borrow_mut().push(began.elapsed()?);
            let show = "systemctl show --value --timestamp=us+utc --property ActiveEnterTimestamp";
            let micros =
                run(&format!("date +%s%6N --date \"$({show} {unit})\""))?.trim().parse()?;
            Ok((UNIX_EPOCH + Duration::from_micros(micros)).duration_since(began)?)
        })?;
        run(before)?;
        let end = median(TRIALS, |trial| Ok(until_end.borrow()[trial]))?;
        let times = [active, end];
        print!("{label:<16}");
        for (time, bare) in times.into_iter().zip(*baseline.get_or_insert(times)) {
            print!(" {time:>9.1?} {:>7.2}x", time.div_duration_f64(bare));
        }
        println!();
    }
    Ok(())
}
