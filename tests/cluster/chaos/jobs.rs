//! Jobs that run throughout the faults, and the check of their records against their own traces.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use fastrand::Rng;
use fleet_lab::finish;
use serde_json::Value;

use super::HOSTS;
use super::commands::fleetctl_output;
use crate::harness::Cluster;

/// How the names of all these units begin. They come and go, so the check of units passes them by.
pub const PREFIX: &str = "job-";

/// The lock is the kernel's proof that no two runs have overlapped.
const SCHEDULED: &str = "flock --nonblock /shared/job.lock sleep 1 || echo >>/shared/job-overlaps";
/// Each copy writes its own name when it starts, and again when it has done its work.
const COPIED: &str = "echo %n >>/shared/job-starts; sleep 1; echo %n >>/shared/job-ends";

#[derive(Default)]
pub struct JobHistory {
    /// The copies that fleetctl has acknowledged.
    copies: BTreeSet<String>,
    /// The slot of each of the scheduled job's runs, by number. The cluster keeps only the latest.
    slots: BTreeMap<u64, String>,
}

impl JobHistory {
    pub fn start(c: &Cluster) -> Self {
        c.job_file("job-tick", SCHEDULED, "Schedule=*:*:0/2\nOnMachineLoss=fence");
        c.job_file("job-copied", COPIED, "Retries=0");
        c.ctl("start --no-block job-tick");
        // The faults may let no other request through, and the check needs a run to list.
        let first = c.ctl("run --no-block ./job-copied").trim().to_owned();
        Self { copies: [first].into(), ..Self::default() }
    }

    /// Now and then asks for a run through a random host, and notes the scheduled job's runs.
    pub fn command(&mut self, c: &Cluster, rng: &mut Rng) {
        let host = &c.hosts[rng.usize(..HOSTS)];
        let ask = |words: &str| {
            let mut fleetctl = host.fleetctl().ok()?;
            finish(fleetctl.args(words.split(' ')).arg("--request-timeout=2")).ok()?.ok().ok()
        };
        match rng.u8(..8) {
            0 => self
                .copies
                .extend(ask("run --no-block ./job-copied").map(|name| name.trim().to_owned())),
            1 => self.note_slots(&ask("runs job-tick --json").unwrap_or("[]".into())),
            _ => {}
        }
    }

    fn note_slots(&mut self, listing: &str) {
        for run in serde_json::from_str::<Vec<Value>>(listing).unwrap() {
            self.slots.insert(run["run"].as_u64().unwrap(), run["slot"].as_str().unwrap().into());
        }
    }

    /// What can never come right again fails at once. The rest is an error, and is tried again.
    pub fn check(&mut self, c: &Cluster) -> Result<()> {
        self.note_slots(&fleetctl_output(c, "runs job-tick --json")?);
        let slots = Vec::from_iter(self.slots.values());
        assert!(slots.is_sorted_by(|one, next| one < next), "a slot has run twice: {slots:?}");

        let runs: Vec<Value> =
            serde_json::from_str(&fleetctl_output(c, "runs job-copied --json")?)?;
        let count =
            |file, name: &str| c.shared_text(file).lines().filter(|line| *line == name).count();
        for run in &runs {
            let name = run["job"].as_str().unwrap();
            assert!(count("job-starts", name) <= 1, "{name} has started twice");
            assert!(run["state"] != "succeeded" || count("job-ends", name) == 1, "{run:#}");
            ensure!(!run["ended"].is_null(), "{run:#} has not ended");
        }
        let unrecorded =
            self.copies.iter().find(|name| runs.iter().all(|run| run["job"] != **name));
        assert_eq!(unrecorded, None, "a run was acknowledged, and has no record");
        ensure!(!fleetctl_output(c, "list-unit-files")?.contains("job-copied"), "a copy is left");

        let tick = fleetctl_output(c, "jobs --no-legend --fields=result,problem")?;
        ensure!(tick.split_whitespace().eq(["succeeded", "-"]), "the scheduled job: {tick}");
        Ok(())
    }
}
