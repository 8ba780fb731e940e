//! Jobs, from the command until the client knows that they have succeeded.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fleet_lab::{Lab, median};

use crate::system::{PEER, STARTS, System, nomad_job};

const TRIALS: usize = 5;
const COMMANDS_PER_TRIAL: u32 = 20;
const JOBS: usize = 1000;
const WORK: &str = "echo >>/shared/starts";

pub fn one_command(system: &System) -> Result<Duration> {
    let command = match system {
        System::Baseline => "systemd-run --quiet --wait true",
        _ => "fleetctl run -- true",
    };
    let lab = system.boot()?;
    // The loop runs inside the host, so that entering that is hardly part of the time.
    median(TRIALS, |_| {
        let began = Instant::now();
        lab.hosts[0]
            .run(&format!("set -e; for _ in $(seq {COMMANDS_PER_TRIAL}); do {command}; done"))?;
        Ok(began.elapsed() / COMMANDS_PER_TRIAL)
    })
}

/// One command asks for all the jobs.
pub fn one_batch(system: &System) -> Result<Duration> {
    let lab = system.boot()?;
    if let System::Nomad(_) = system {
        lab.share("job.hcl", nomad_job("batch", &(0..JOBS), WORK))?;
        let summary = "curl --silent http://127.0.0.1:4646/v1/job/load0/summary";
        lab.share(
            "wait",
            format!("until {summary} | grep -q '\"Complete\":{JOBS}'; do sleep 0.2; done"),
        )?;
        return time_jobs(
            &lab,
            &format!("{PEER}/nomad job run -detach job.hcl && timeout 20m sh wait"),
        );
    }
    lab.share(
        "short@.service",
        format!("[Service]\nExecStart=/bin/sh -c '{WORK}'\n[X-Fleet]\nRetries=0\n"),
    )?;
    time_jobs(&lab, &format!("fleetctl start $(seq --format short@%g {JOBS})"))
}

/// Each job has a `fleetctl run` of its own, and twenty of those run at once.
pub fn many_commands(system: &System) -> Result<Duration> {
    let script = format!("seq {JOBS} | xargs --max-procs 20 -I % fleetctl run -- sh -c '{WORK}'");
    time_jobs(&system.boot()?, &script)
}

fn time_jobs(lab: &Lab, script: &str) -> Result<Duration> {
    let began = Instant::now();
    lab.hosts[0].run(&format!("cd /shared && {script}"))?;
    let time = began.elapsed();
    let count = std::fs::metadata(lab.shared().join(STARTS))?.len();
    ensure!(count == JOBS as u64, "{count} jobs have run");
    Ok(time)
}
