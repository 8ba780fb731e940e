//! How long a unit is down when it is updated, on a host that has 300 others.
//!
//! The time runs from the old process's last act to the new one's first. The baseline only restarts.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fleet_lab::{Lab, eventually};

use crate::system::System;
use crate::{BATCH, boot_all, in_turns, time};

const TRIALS: usize = 15;
const PROGRAM: &str = "trap 'echo $EPOCHREALTIME >/shared/down; exit' TERM
    echo $EPOCHREALTIME >/shared/up; sleep infinity & wait";

/// systemd forgets a unit that has stopped, unless another refers to it, as an active target does.
const CASES: [Case; 2] = [
    Case { name: "plain.service", install: "" },
    Case { name: "wanted.service", install: "[Install]\nWantedBy=lab.target\n" },
];

struct Case {
    name: &'static str,
    install: &'static str,
}

pub fn compare(systems: &[System]) -> Result<()> {
    let labs = boot_all(systems)?;
    for (system, lab) in systems.iter().zip(&labs) {
        time(system, lab, 0..BATCH * lab.hosts.len())?;
        lab.share("program", PROGRAM)?;
    }
    for case in &CASES {
        for (system, lab) in systems.iter().zip(&labs) {
            case.replace(system, lab, 0)?;
        }
        let title = format!("How long {} is down in an update", case.name);
        in_turns(&title, systems, &labs, TRIALS, |system, lab, trial| {
            let up = case.replace(system, lab, trial + 1)?;
            Ok(up - read_time(lab, "down")?)
        })?;
    }
    Ok(())
}

impl Case {
    /// Starts that version of the unit on a worker, and says when its process began.
    fn replace(&self, system: &System, lab: &Lab, version: usize) -> Result<Duration> {
        let Self { name, install } = self;
        let worker = &lab.hosts[1];
        let text = format!(
            "[Unit]\nStartLimitIntervalSec=0\n[Service]\nExecStart=/bin/bash /shared/program {version}\n\
             {install}[X-Fleet]\nMachineID={}\n",
            worker.machine_id
        );
        lab.share(name, text)?;
        lab.share("up", "")?;
        match system {
            System::Baseline if version == 0 => worker.run(&format!(
                "cp /shared/{name} /run/systemd/system; systemctl enable --runtime --now {name}"
            )),
            System::Baseline => worker.run(&format!("systemctl restart {name}")),
            _ => lab.hosts[0].run(&format!("fleetctl start --replace /shared/{name}")),
        }?;
        eventually(|| read_time(lab, "up"))
    }
}

fn read_time(lab: &Lab, file: &str) -> Result<Duration> {
    let text = fs::read_to_string(lab.shared().join(file))?;
    ensure!(text.ends_with('\n'), "the unit has not written {file}");
    Ok(Duration::from_secs_f64(text.trim().parse().context("it is no time")?))
}
