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

use crate::machines::STARTED;

const PATIENCE: Duration = Duration::from_secs(300);
const ENGINE: &str = "etcd_compact_after=1m";

#[derive(Default)]
pub struct Sightings {
    /// Each regular unit's latest start on a simulated machine.
    pub starts: HashMap<String, Start>,
    /// The machines that have been sent a change.
    pub woken: BTreeSet<String>,
    /// When etcd deleted each machine's key, or `leader`.
    pub lapsed: HashMap<String, Instant>,
    /// When each unit's placement was last written, while that is watched.
    pub placed: HashMap<String, Instant>,
    pub warnings: Vec<String>,
}

#[derive(Clone)]
pub struct Start {
    pub machine: String,
    pub at: Instant,
}

/// Dropping it kills it.
pub struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        if let Err(error) = self.0.kill().and_then(|()| self.0.wait()) {
            eprintln!("process {} may be left: {error}", self.0.id());
        }
    }
}

pub struct Rig {
    /// Each holds a range of the simulated machines.
    pub crowds: Vec<Process>,
    watchers: Vec<Process>,
    pub lab: Lab,
    /// In memory, as `/run` is.
    run: TempDir,
    leader: usize,
    sightings: Arc<Mutex<Sightings>>,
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

fn lock(sightings: &Mutex<Sightings>) -> MutexGuard<'_, Sightings> {
    sightings.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Rig {
    pub fn boot() -> Result<Self> {
        let lab = Lab::boot(&blueprint(&[ENGINE, ENGINE, "disable_engine=true"]))?;
        let run = tempfile::Builder::new().prefix("fleet-scale-").tempdir_in("/dev/shm")?;
        let mut rig = Self {
            crowds: Vec::new(),
            watchers: Vec::new(),
            lab,
            run,
            leader: 0,
            sightings: Arc::default(),
        };
        let record = rig.etcd(&["get", &format!("{DEFAULT_KEY_PREFIX}leader")])?;
        let leader = rig.lab.hosts.iter().position(|host| record.contains(&host.machine_id));
        rig.leader = leader.context("no host leads")?;
        rig.ctl(["cordon", "host1", "host2", "host3"])?;
        for keys in ["alive/", "leader"] {
            rig.watchers.push(rig.watch(keys, "DELETE", |seen| &mut seen.lapsed)?);
        }
        Ok(rig)
    }

    /// Notes when each of these keys last had such an event, by the last part of its name.
    pub fn watch(
        &self,
        keys: &str,
        event: &'static str,
        times: fn(&mut Sightings) -> &mut HashMap<String, Instant>,
    ) -> Result<Process> {
        let mut watch = self.lab.etcdctl();
        watch.args(["watch", "--prefix", &format!("{DEFAULT_KEY_PREFIX}{keys}")]);
        let mut last = String::new();
        self.listen(&mut watch, move |line, sightings| {
            if std::mem::replace(&mut last, line.to_owned()) == event {
                let name = line.rsplit('/').next().unwrap_or(line);
                times(sightings).insert(name.to_owned(), Instant::now());
            }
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

    pub fn seen(&self) -> MutexGuard<'_, Sightings> {
        lock(&self.sightings)
    }

    pub fn add_machines(&mut self, numbers: Range<usize>) -> Result<()> {
        let mut command = helper(&self.lab, "machines", self.run.path())?;
        command.args([numbers.start, numbers.end].map(|number| number.to_string()));
        self.crowds.push(self.listen(&mut command, |line, sightings| {
            match line.split_whitespace().collect::<Vec<_>>()[..] {
                [STARTED, unit, _] if unit.starts_with("global") => {}
                [STARTED, unit, machine] => {
                    let start = Start { machine: machine.into(), at: Instant::now() };
                    sightings.starts.insert(unit.into(), start);
                }
                ["DEBUG", _, machine, .., "orders:", "Changes"] => {
                    _ = sightings.woken.insert(machine.into())
                }
                ["DEBUG", ..] => {}
                _ => sightings.warnings.push(line.into()),
            }
        })?);
        let expected = self.lab.hosts.len() + numbers.end;
        until(|| Ok(self.ctl(["list-machines", "--no-legend"])?.lines().count() == expected))
    }

    fn listen(
        &self,
        command: &mut Command,
        mut note: impl FnMut(&str, &mut Sightings) + Send + 'static,
    ) -> Result<Process> {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let output = BufReader::new(child.stdout.take().context("it has no output")?);
        let sightings = self.sightings.clone();
        std::thread::spawn(move || {
            for line in output.split(b'\n').map_while(Result::ok) {
                note(&String::from_utf8_lossy(&line), &mut lock(&sightings));
            }
        });
        Ok(Process(child))
    }

    pub fn ctl<'a>(&self, arguments: impl IntoIterator<Item = &'a str>) -> Result<String> {
        finish(self.standby().fleetctl()?.arg("--request-timeout=60").args(arguments))?.ok()
    }

    pub fn etcd(&self, arguments: &[&str]) -> Result<String> {
        finish(self.lab.etcdctl().args(arguments))?.ok()
    }
}

pub fn until(mut is_done: impl FnMut() -> Result<bool>) -> Result<()> {
    let start = Instant::now();
    while !is_done()? {
        ensure!(start.elapsed() < PATIENCE, "it is not done after {PATIENCE:?}");
        std::thread::sleep(Duration::from_millis(50));
    }
    Ok(())
}
