//! The cluster under test.
//!
//! Four real hosts run fleetd itself: three control hosts and a worker. They are cordoned, so the
//! regular units all go to the simulated machines.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;
use std::sync::MutexGuard;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fleet_lab::{Blueprint, Host, Lab, finish};
use fleet_model::UnitName;
use fleet_registry::DEFAULT_KEY_PREFIX;
use tempfile::TempDir;

use crate::observations::{Observations, Observer, Process};
use crate::workload::{self, Entry};

const CONTROL_HOSTS: usize = 3;
/// Each simulated machine keeps a few files open.
const MACHINES_PER_PROCESS: usize = 1_000;
const TIMEOUT: Duration = Duration::from_secs(600);
/// A command line has room for no more.
const UNITS_PER_COMMAND: usize = 50_000;
/// What is left of one phase must not slow the next.
pub const INTERVAL: Duration = Duration::from_secs(7);

pub enum KeyEvent {
    Put,
    Delete,
}

pub struct Testbed {
    /// Each of these holds a range of the simulated machines.
    pub machine_processes: Vec<Process>,
    pub lab: Lab,
    /// The simulated machines' files. They are in memory, as `/run` is.
    run_folder: TempDir,
    observer: Observer,
}

impl Testbed {
    pub fn boot() -> Result<Self> {
        let binaries = Path::new(env!("CARGO_BIN_EXE_fleetd")).with_file_name("");
        let testbed = Self {
            machine_processes: Vec::new(),
            lab: Lab::join(&Blueprint::new(binaries, [""; CONTROL_HOSTS + 1]), CONTROL_HOSTS)?,
            run_folder: tempfile::Builder::new().prefix("fleet-scale-").tempdir_in("/dev/shm")?,
            observer: Observer::default(),
        };
        testbed.ctl(["cordon", "host1", "host2", "host3", "host4"])?;
        Ok(testbed)
    }

    pub fn control_hosts(&self) -> &[Host] {
        &self.lab.hosts[..CONTROL_HOSTS]
    }

    pub fn leader(&self) -> Result<&Host> {
        let mut get = self.lab.etcdctl_of(&self.lab.hosts[0]);
        let record = finish(get.args(["get", &format!("{DEFAULT_KEY_PREFIX}leader")]))?.ok()?;
        let leader = self.control_hosts().iter().find(|host| record.contains(&host.machine_id));
        leader.context("no host leads")
    }

    /// The control host that commands go to, until a failure is staged. The first host leads till then.
    pub fn standby(&self) -> &Host {
        &self.lab.hosts[1]
    }

    pub fn observed(&self) -> MutexGuard<'_, Observations> {
        self.observer.lock()
    }

    /// Calls `note` with the rest of the name of each key under `prefix` to which the event happens.
    pub fn watch(
        &self,
        member: &Host,
        event: KeyEvent,
        prefix: &str,
        note: fn(&mut Observations, &str),
    ) -> Result<Process> {
        let prefix = format!("{DEFAULT_KEY_PREFIX}{prefix}");
        let mut watch = self.lab.etcdctl_of(member);
        watch.args(["watch", "--prefix", &prefix]);
        let event = match event {
            KeyEvent::Put => "PUT",
            KeyEvent::Delete => "DELETE",
        };
        let mut is_wanted = false;
        self.observer.listen(&mut watch, move |observations, line| {
            // etcdctl prints each event's type on one line, and its key on the next.
            if std::mem::replace(&mut is_wanted, line == event)
                && let Some(name) = line.strip_prefix(&prefix)
            {
                note(observations, name);
            }
        })
    }

    /// Starts processes for these machines. Each waits until the machines of the last have joined.
    pub fn add_machines(&mut self, numbers: Range<usize>) -> Result<()> {
        let token = self.ctl(["join-token"])?;
        for first in numbers.clone().step_by(MACHINES_PER_PROCESS) {
            let end = numbers.end.min(first + MACHINES_PER_PROCESS);
            // They get the priority that fleet.service gives a daemon.
            let mut command = self.lab.on_network("nice");
            command.arg("--adjustment=-5").arg(std::env::current_exe()?);
            command.args(["machines", token.trim()]).arg(self.run_folder.path());
            command.args([first, end].map(|number| number.to_string()));
            let process = self.observer.listen(&mut command, Observations::note_machines_line)?;
            self.machine_processes.push(process);
            self.await_machines(self.lab.hosts.len() + end)?;
        }
        Ok(())
    }

    fn await_machines(&self, expected: usize) -> Result<()> {
        until(|| {
            std::thread::sleep(Duration::from_secs(2));
            Ok(self.ctl(["list-machines", "--no-legend"])?.lines().count() == expected)
        })
    }

    pub fn ctl<'a>(&self, arguments: impl IntoIterator<Item = &'a str>) -> Result<String> {
        ctl_on(self.standby(), arguments)
    }

    pub fn write_files(&self, units: &[Entry]) -> Result<()> {
        let mut written = BTreeSet::new();
        for (name, options) in units {
            let name: UnitName = name.parse()?;
            let file = name.template().unwrap_or(name);
            if written.insert(file.clone()) {
                self.lab.share(file.as_str(), workload::text(options))?;
            }
        }
        Ok(())
    }

    /// Starts units whose files have been written, and does not wait for them.
    pub fn submit(&self, units: &[Entry]) -> Result<()> {
        units.chunks(UNITS_PER_COMMAND).try_for_each(|units| {
            let names = units.iter().map(|(name, _)| name.as_str());
            self.ctl(["start", "--no-block", "--replace"].into_iter().chain(names)).map(drop)
        })
    }

    pub fn start(&self, units: &[Entry]) -> Result<()> {
        self.write_files(units)?;
        self.submit(units)
    }

    /// Waits until the unit has been started since then, and says when that was.
    pub fn start_since(&self, name: &str, since: Instant) -> Result<Instant> {
        let started = || self.observed().starts.get(name).map(|it| it.at).filter(|at| *at > since);
        until(|| Ok(started().is_some())).with_context(|| format!("{name} has not started"))?;
        started().context("its start has been forgotten")
    }
}

pub fn ctl_on<'a>(host: &Host, arguments: impl IntoIterator<Item = &'a str>) -> Result<String> {
    finish(host.fleetctl()?.arg("--request-timeout=200").args(arguments))?.ok()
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
