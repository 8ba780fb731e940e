//! The commands that are given during the faults, and the history of their answers.

use std::collections::BTreeSet;
use std::process::Command;

use anyhow::Result;
use fastrand::Rng;
use fleet_lab::finish;

use super::HOSTS;
use super::workloads::{KINDS, Kind, Workload};
use crate::harness::Cluster;

/// Past this many unanswered commands for one kind, more would only crowd the cluster.
const MAX_INDETERMINATE: usize = 10;

/// The workloads, by what fleetctl has answered about them. An acknowledged command must take
/// effect.
#[derive(Default)]
pub struct History {
    pub started: Vec<Workload>,
    pub destroyed: Vec<Workload>,
    /// A command failed, so it may or may not have been stored.
    pub indeterminate: Vec<Workload>,
    numbers_used: usize,
    pub acknowledged: usize,
    /// The ID of the latest operation.
    pub last_operation: u64,
}

/// What fleetctl prints on host 1, if it succeeds.
pub fn fleetctl_output(c: &Cluster, arguments: &str) -> Result<String> {
    finish(c.host(1).fleetctl()?.args(arguments.split(' ')))?.ok()
}

fn count(workloads: &[Workload], kind: Kind) -> usize {
    workloads.iter().filter(|workload| workload.kind == kind).count()
}

impl History {
    pub fn start_one_of_each(&mut self, c: &Cluster) {
        for (kind, _) in KINDS {
            self.start(c, c.host(1).fleetctl().unwrap(), kind);
        }
    }

    /// Gives one random command through one random host.
    pub fn command(&mut self, c: &Cluster, rng: &mut Rng) {
        let Ok(fleetctl) = c.hosts[rng.usize(..HOSTS)].fleetctl() else { return };
        if rng.u8(..8) == 0 {
            return self.request_operation(fleetctl, rng);
        }
        let (kind, most) = *rng.choice(&KINDS).unwrap();
        if count(&self.started, kind) < most && count(&self.indeterminate, kind) < MAX_INDETERMINATE
        {
            return self.start(c, fleetctl, kind);
        }
        let oldest = self.started.iter().position(|workload| workload.kind == kind);
        if let Some(index) = oldest.filter(|_| rng.u8(..4) == 0) {
            let workload = self.started.remove(index);
            if self.is_acknowledged(fleetctl, "destroy", &workload) {
                self.destroyed.push(workload);
            } else {
                self.indeterminate.push(workload);
            }
        }
    }

    fn start(&mut self, c: &Cluster, fleetctl: Command, kind: Kind) {
        self.numbers_used += 1;
        let workload = Workload::new(kind, self.numbers_used);
        workload.write_files(c);
        if self.is_acknowledged(fleetctl, "start", &workload) {
            self.started.push(workload);
        } else {
            self.indeterminate.push(workload);
        }
    }

    fn is_acknowledged(&mut self, mut fleetctl: Command, verb: &str, workload: &Workload) -> bool {
        fleetctl.args([verb, "--no-block", "--request-timeout=2"]).args(workload.names());
        let succeeded = finish(&mut fleetctl).unwrap().code == Some(0);
        self.acknowledged += usize::from(succeeded);
        succeeded
    }

    /// Asks for a move of some kind. A refusal is as good as any answer.
    fn request_operation(&mut self, mut fleetctl: Command, rng: &mut Rng) {
        let machine = rng.usize(1..=HOSTS);
        let pace = "--no-block --ready-timeout=8";
        let unit = rng.choice(&self.started).map_or("none", |workload| &workload.units[0].name);
        let words = match rng.u8(..8) {
            0 => format!("drain {machine} {pace}"),
            1 => format!("drain {machine} --force {pace}"),
            2 => format!("rebalance --fenced {pace}"),
            3 => format!("cancel --no-block {}", self.last_operation),
            4 | 5 => format!("move {unit} {pace}"),
            _ => "uncordon 1 2 3 4 5".into(),
        };
        let finished = finish(fleetctl.args(words.split(' ')).arg("--request-timeout=2")).unwrap();
        self.last_operation = finished.stdout.trim().parse().unwrap_or(self.last_operation);
    }

    /// Does what an operator would once the faults are over. A unit that someone has stopped or
    /// masked on its host stays down by design, so those units, and no others, are started again.
    pub fn restart_touched_units(&self, c: &Cluster, touched: &BTreeSet<String>) -> Result<()> {
        for workload in &self.started {
            if workload.names().any(|name| touched.contains(name)) {
                fleetctl_output(
                    c,
                    &format!("start --no-block {}", Vec::from_iter(workload.names()).join(" ")),
                )?;
            }
        }
        Ok(())
    }
}

/// Follows `doctor`'s advice for each of these units that is a socket which masking has closed.
pub fn restart_closed_sockets(c: &Cluster, touched: &BTreeSet<String>) -> Result<()> {
    let problems = c.problems();
    let closed = problems.lines().filter(|line| line.contains("unmask and restart it"));
    for line in closed {
        if let Some(name) = touched.iter().find(|name| line.contains(&format!("{name} on "))) {
            fleetctl_output(c, &format!("restart {name}"))?;
        }
    }
    Ok(())
}
