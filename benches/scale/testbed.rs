//! The cluster under test, and what is seen to happen in it.
//!
//! Three real hosts run fleetd itself: the leader, a standby that serves the API, and a worker. They
//! are cordoned, so the regular units all go to the simulated machines.

use std::collections::{BTreeSet, HashMap};
use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fleet_lab::{Blueprint, Host, Lab, finish};
use fleet_registry::DEFAULT_KEY_PREFIX;
use tempfile::TempDir;

use crate::machines::{STARTED, STOPPED};

const TIMEOUT: Duration = Duration::from_secs(300);
const ENGINE: &str = "etcd_compact_after=1m";

#[derive(Default)]
pub struct Observations {
    /// Each regular unit's latest start on a simulated machine.
    pub starts: HashMap<String, Start>,
    /// The machines that have been sent a change.
    pub woken: BTreeSet<String>,
    /// When etcd deleted each machine's key, or `leader`.
    pub expired: HashMap<String, Instant>,
    /// When each unit's placement was last written, while that is watched.
    pub placed: HashMap<String, Instant>,
    pub warnings: Vec<String>,
    /// How many units the simulated machines have stopped.
    pub stops: usize,
}

#[derive(Clone)]
pub struct Start {
    pub machine: String,
    pub at: Instant,
}

/// A child process, which is killed when this is dropped.
pub struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        if let Err(error) = self.0.kill().and_then(|()| self.0.wait()) {
            eprintln!("process {} may be left: {error}", self.0.id());
        }
    }
}

pub struct Testbed {
    /// Each of these holds a range of the simulated machines.
    pub machine_processes: Vec<Process>,
    watchers: Vec<Process>,
    pub lab: Lab,
    /// The simulated machines' files. They are in memory, as `/run` is.
    run_folder: TempDir,
    leader: usize,
    observations: Arc<Mutex<Observations>>,
}

pub fn blueprint(hosts: &[&str]) -> Blueprint {
    Blueprint::new(
        Path::new(env!("CARGO_BIN_EXE_fleetd")).with_file_name(""),
        hosts.iter().copied(),
    )
}

/// This program again, in one of its other roles, on the lab's network.
pub fn helper(lab: &Lab, role: &str, path: &Path) -> Result<Command> {
    let mut command = lab.on_network(std::env::current_exe()?);
    command.args([role, &lab.etcd[0].url()]).arg(path);
    Ok(command)
}

pub fn lock(observations: &Mutex<Observations>) -> MutexGuard<'_, Observations> {
    observations.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Testbed {
    pub fn boot() -> Result<Self> {
        let lab = Lab::boot(&blueprint(&[ENGINE, ENGINE, "disable_engine=true"]))?;
        let run_folder = tempfile::Builder::new().prefix("fleet-scale-").tempdir_in("/dev/shm")?;
        let mut testbed = Self {
            machine_processes: Vec::new(),
            watchers: Vec::new(),
            lab,
            run_folder,
            leader: 0,
            observations: Arc::default(),
        };
        let record = testbed.etcd(&["get", &format!("{DEFAULT_KEY_PREFIX}leader")])?;
        let leader = testbed.lab.hosts.iter().position(|host| record.contains(&host.machine_id));
        testbed.leader = leader.context("no host leads")?;
        testbed.ctl(["cordon", "host1", "host2", "host3"])?;
        for keys in ["alive/", "leader"] {
            testbed.watchers.push(testbed.watch(keys, "DELETE", |observed| &mut observed.expired)?);
        }
        Ok(testbed)
    }

    /// Notes when each of these keys last had such an event, by the last part of its name.
    pub fn watch(
        &self,
        keys: &str,
        event: &'static str,
        times: fn(&mut Observations) -> &mut HashMap<String, Instant>,
    ) -> Result<Process> {
        let mut watch = self.lab.etcdctl();
        watch.args(["watch", "--prefix", &format!("{DEFAULT_KEY_PREFIX}{keys}")]);
        let mut last = String::new();
        listen(&mut watch, &self.observations, move |line, observations| {
            // etcdctl prints each event's type on one line, and its key on the next.
            if last == event {
                let name = line.rsplit('/').next().unwrap_or(line);
                times(observations).insert(name.to_owned(), Instant::now());
            }
            line.clone_into(&mut last);
        })
    }

    pub fn leader(&self) -> &Host {
        &self.lab.hosts[self.leader]
    }

    pub fn standby(&self) -> &Host {
        &self.lab.hosts[1 - self.leader]
    }

    pub fn worker(&self) -> &Host {
        &self.lab.hosts[2]
    }

    pub fn observed(&self) -> MutexGuard<'_, Observations> {
        lock(&self.observations)
    }

    pub fn add_machines(&mut self, numbers: Range<usize>) -> Result<()> {
        let mut command = helper(&self.lab, "machines", self.run_folder.path())?;
        command.args([numbers.start, numbers.end].map(|number| number.to_string()));
        self.machine_processes.push(listen(&mut command, &self.observations, note_machines_line)?);
        let expected = self.lab.hosts.len() + numbers.end;
        until(|| Ok(self.ctl(["list-machines", "--no-legend"])?.lines().count() == expected))
    }

    pub fn ctl<'a>(&self, arguments: impl IntoIterator<Item = &'a str>) -> Result<String> {
        finish(self.standby().fleetctl()?.arg("--request-timeout=60").args(arguments))?.ok()
    }

    pub fn etcd(&self, arguments: &[&str]) -> Result<String> {
        finish(self.lab.etcdctl().args(arguments))?.ok()
    }
}

/// Takes in a line that a process of simulated machines has printed.
pub fn note_machines_line(line: &str, observations: &mut Observations) {
    match line.split_whitespace().collect::<Vec<_>>()[..] {
        [STARTED, unit, _] if unit.starts_with("global") => {}
        [STARTED, unit, machine] => {
            let start = Start { machine: machine.into(), at: Instant::now() };
            observations.starts.insert(unit.into(), start);
        }
        [STOPPED, ..] => observations.stops += 1,
        ["DEBUG", _, machine, .., "orders:", "Changes"] => {
            observations.woken.insert(machine.into());
        }
        ["DEBUG", ..] => {}
        _ => observations.warnings.push(line.into()),
    }
}

/// Starts the command, and has `note` take in each line that it prints.
pub fn listen(
    command: &mut Command,
    observations: &Arc<Mutex<Observations>>,
    mut note: impl FnMut(&str, &mut Observations) + Send + 'static,
) -> Result<Process> {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let output = BufReader::new(child.stdout.take().context("it has no output")?);
    let observations = observations.clone();
    std::thread::spawn(move || {
        for line in output.split(b'\n').map_while(Result::ok) {
            note(&String::from_utf8_lossy(&line), &mut lock(&observations));
        }
    });
    Ok(Process(child))
}

/// Polls until the condition holds.
pub fn until(mut is_done: impl FnMut() -> Result<bool>) -> Result<()> {
    let start = Instant::now();
    while !is_done()? {
        ensure!(start.elapsed() < TIMEOUT, "it is not done after {TIMEOUT:?}");
        std::thread::sleep(Duration::from_millis(50));
    }
    Ok(())
}
