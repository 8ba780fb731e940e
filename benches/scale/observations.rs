//! What the simulated machines and etcd are seen to do, from the lines that their processes print.

use std::collections::HashMap;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use anyhow::{Context, Result};

use crate::machines::{STARTED, STOPPED};

#[derive(Default)]
pub struct Observations {
    /// Each unit's starts.
    pub starts: HashMap<String, Starts>,
    /// How many units the simulated machines have stopped.
    pub stops: usize,
    /// When each machine's session ended, while that is watched.
    pub expired: HashMap<String, Instant>,
    /// When the leader's did, while that is watched.
    pub leader_expired: Option<Instant>,
    /// How many machines the leader has given up, while that is watched.
    pub given_up: usize,
    /// When each unit's placement was first written, while that is watched.
    pub placed: HashMap<String, Instant>,
    /// When each worker that has left a control host got its orders from another, by the first's address.
    pub departures: HashMap<String, Vec<Instant>>,
    /// How often each warning has been printed.
    warnings: HashMap<String, usize>,
}

#[derive(Clone)]
pub struct Starts {
    pub count: usize,
    /// Where and when the latest was.
    pub machine: String,
    pub at: Instant,
}

impl Observations {
    /// Takes in a line that a process of simulated machines has printed.
    pub fn note_machines_line(&mut self, line: &str) {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            [STARTED, unit, machine] => {
                let count = self.count_starts(unit) + 1;
                let starts = Starts { count, machine: machine.into(), at: Instant::now() };
                self.starts.insert(unit.into(), starts);
            }
            // A global that yields is meant to stop when a regular unit comes.
            [STOPPED, unit, _] => self.stops += usize::from(!unit.starts_with("global")),
            ["DEBUG", .., "not", "from", address] => {
                self.departures.entry(address.into()).or_default().push(Instant::now());
            }
            _ => *self.warnings.entry(line.into()).or_default() += 1,
        }
    }

    pub fn count_starts(&self, unit: &str) -> usize {
        self.starts.get(unit).map_or(0, |starts| starts.count)
    }

    pub fn has_warning(&self, words: &str) -> bool {
        self.warnings.keys().any(|line| line.contains(words))
    }

    /// Prints the commonest warnings since the last call.
    pub fn print_warnings(&mut self) {
        let mut warnings: Vec<_> =
            self.warnings.drain().map(|(line, count)| (count, line)).collect();
        warnings.sort();
        for (count, line) in warnings.iter().rev().take(5) {
            println!("  {count} times: {line}");
        }
    }
}

/// A child process, which is killed when this is dropped.
pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        if let Err(error) = self.0.kill().and_then(|()| self.0.wait()) {
            eprintln!("process {} may be left: {error}", self.0.id());
        }
    }
}

#[derive(Clone, Default)]
pub struct Observer(Arc<Mutex<Observations>>);

impl Observer {
    pub fn lock(&self) -> MutexGuard<'_, Observations> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Starts the command, and has `note` take in each line that it prints.
    pub fn listen(
        &self,
        command: &mut Command,
        mut note: impl FnMut(&mut Observations, &str) + Send + 'static,
    ) -> Result<Process> {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let output = BufReader::new(child.stdout.take().context("it has no output")?);
        let observer = self.clone();
        std::thread::spawn(move || {
            for line in output.split(b'\n').map_while(Result::ok) {
                note(&mut observer.lock(), &String::from_utf8_lossy(&line));
            }
        });
        Ok(Process(child))
    }
}
