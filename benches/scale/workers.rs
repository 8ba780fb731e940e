//! A cluster from `init` and `join`, whose simulated workers hold real TLS connections.
//!
//! Hosts 1 to 3 are control hosts, and host 4 is a real worker.

use std::process::Command;
use std::sync::{Arc, Mutex};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fleet_lab::{Blueprint, Host, Lab, eventually, finish, memory_mib};

use crate::testbed::{Observations, Process, blueprint, listen, lock, note_machines_line, until};

const UNITS_PER_MACHINE: usize = 10;
const MACHINE_PROCESSES: usize = 10;
const TRIALS: usize = 61;
/// A machine that has not come back is given up within this time, which is longer than `agent_ttl`.
const SETTLING_TIME: Duration = Duration::from_secs(35);
const SLEEP: &str = "[Service]\nExecStart=/bin/sleep infinity\n";

struct Cluster {
    lab: Lab,
    observations: Arc<Mutex<Observations>>,
}

pub fn run(machines: usize) -> Result<()> {
    let cluster = Cluster::boot()?;
    cluster.compare_starts()?;
    let small = cluster.memory(4)?;

    cluster.ctl("cordon host1 host2 host3 host4")?;
    let folder = tempfile::Builder::new().prefix("fleet-workers-").tempdir_in("/dev/shm")?;
    let _processes = cluster.add_workers(machines, &folder.path().to_string_lossy())?;
    let units = machines * UNITS_PER_MACHINE;
    cluster.start_instances("web", units)?;
    println!("{machines} simulated workers run {units} units");
    println!(
        "The real worker's memory: {small:.1} MiB at first, {:.1} MiB now",
        cluster.memory(4)?
    );

    let began = Instant::now();
    cluster.restart_control_daemons()?;
    // Each machine is the least loaded in turn, so each gets one of these.
    cluster.start_instances("probe", machines)?;
    println!(
        "All control daemons restarted: a new unit ran on every worker after {:.1?}",
        began.elapsed()
    );
    sleep(SETTLING_TIME);

    let lost = cluster.ctl("events --lines 100000")?.matches("is lost").count();
    let listing = cluster.ctl("list-units --no-legend --fields=ready")?;
    let ready = listing.matches("true").count();
    let stops = lock(&cluster.observations).stops;
    println!(
        "  machines lost: {lost}; units stopped: {stops}; ready: {ready} of {}",
        units + machines
    );
    println!(
        "The control hosts' memory: {:.0?} MiB",
        [cluster.memory(1)?, cluster.memory(2)?, cluster.memory(3)?]
    );
    Ok(())
}

impl Cluster {
    fn boot() -> Result<Self> {
        let blueprint = Blueprint { etcd_members: 0, is_bare: true, ..blueprint(&[""; 4]) };
        let lab = Lab::build(&blueprint)?;
        let mut package = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/package"));
        package.arg(&blueprint.binaries).env("PACKAGE_FOLDER", lab.shared());
        finish(&mut package)?.ok()?;
        for host in &lab.hosts {
            host.power_on()?;
            eventually(|| host.run("systemctl is-active dbus"))?;
            host.run("dpkg --no-triggers --install /shared/*.deb")?;
        }

        let cluster = Self { lab, observations: Arc::default() };
        cluster.host(1).run("fleetd init --address 10.77.0.1 --no-tokens")?;
        for (host, flag) in [(2, "--control"), (3, "--control"), (4, "")] {
            let token = cluster.ctl(&format!("join-token {flag}"))?;
            cluster.host(host).run(&format!("fleetd join {token}"))?;
        }
        Ok(cluster)
    }

    fn host(&self, number: usize) -> &Host {
        &self.lab.hosts[number - 1]
    }

    fn ctl(&self, arguments: &str) -> Result<String> {
        let mut command = self.host(1).fleetctl()?;
        finish(command.arg("--request-timeout=60").args(arguments.split_whitespace()))?.ok()
    }

    fn memory(&self, host: usize) -> Result<f64> {
        memory_mib(
            self.host(host).main_process("fleet.service").context("fleetd has ended")?,
            "VmRSS:",
        )
    }

    /// A control host's agent talks to etcd itself, so it shows what a worker's link adds.
    fn compare_starts(&self) -> Result<()> {
        let mut times = [Vec::new(), Vec::new()];
        for trial in 0..TRIALS {
            for (times, host) in times.iter_mut().zip([2, 4]) {
                times.push(self.time_start(self.host(host), trial)?);
            }
        }
        let [direct, worker] = times.map(|mut times| {
            times.sort();
            times[TRIALS / 2]
        });
        println!(
            "One unit, median of {TRIALS}: {direct:.1?} on a control host, {worker:.1?} on a worker"
        );
        Ok(())
    }

    /// From the launch of fleetctl until the unit's program runs.
    fn time_start(&self, host: &Host, trial: usize) -> Result<Duration> {
        let name = format!("{}-{trial}.service", host.name);
        let stamp = self.lab.shared().join(format!("{name}.started"));
        let program = format!("/bin/sh -c ': >/shared/{name}.started; exec sleep infinity'");
        let text =
            format!("[Service]\nExecStart={program}\n[X-Fleet]\nMachineID={}\n", host.machine_id);
        self.lab.share(&name, text)?;

        let mut start = self.host(1).fleetctl()?;
        start.args(["start", &name]);
        let launched = Instant::now();
        let time = std::thread::scope(|scope| {
            let command = scope.spawn(|| finish(&mut start)?.ok());
            while !stamp.exists() && !command.is_finished() {
                sleep(Duration::from_micros(200));
            }
            let time = launched.elapsed();
            command.join().map_err(|_| anyhow::anyhow!("the thread has panicked"))?.map(|_| time)
        })?;
        self.ctl(&format!("destroy {name}"))?;
        Ok(time)
    }

    fn add_workers(&self, machines: usize, folder: &str) -> Result<Vec<Process>> {
        let token = self.ctl("join-token")?;
        let mut processes = Vec::new();
        for process in 0..MACHINE_PROCESSES {
            let [first, end] = [process, process + 1].map(|it| machines * it / MACHINE_PROCESSES);
            let mut command = self.lab.on_network(std::env::current_exe()?);
            command.args([
                "joining-machines",
                token.trim(),
                folder,
                &first.to_string(),
                &end.to_string(),
            ]);
            processes.push(listen(&mut command, &self.observations, note_machines_line)?);
            until(|| {
                Ok(self.ctl("list-machines --no-legend")?.lines().count()
                    == self.lab.hosts.len() + end)
            })?;
        }
        Ok(processes)
    }

    /// Returns once they have all been started.
    fn start_instances(&self, template: &str, count: usize) -> Result<()> {
        self.lab.share(&format!("{template}@.service"), SLEEP)?;
        let names: Vec<_> = (0..count).map(|number| format!("{template}@{number}")).collect();
        let expected = lock(&self.observations).starts.len() + count;
        self.ctl(&format!("start --no-block {}", names.join(" ")))?;
        until(|| Ok(lock(&self.observations).starts.len() == expected))
    }

    /// Every worker then has to connect again, all at once.
    fn restart_control_daemons(&self) -> Result<()> {
        let restarts =
            (1..=3).map(|host| Ok(self.host(host).command("systemctl restart fleet")?.spawn()?));
        for mut restart in restarts.collect::<Result<Vec<_>>>()? {
            anyhow::ensure!(restart.wait()?.success(), "a daemon has not restarted");
        }
        Ok(())
    }
}
