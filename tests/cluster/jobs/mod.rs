//! Jobs: commands, migrations and schedules, and what becomes of their runs when things fail.

mod calendar;
mod commands;
mod failures;
mod once;
mod schedules;

use fleet_lab::{Finished, finish};
use serde_json::Value;

use crate::harness::{Cluster, becomes};

/// A script that notes its start in `/shared/starts`, and ends once `/shared/gate` exists.
const GATED: &str =
    "echo %H >>/shared/starts; echo working; until [ -e /shared/gate ]; do sleep 0.1; done";

impl Cluster {
    /// Writes the file of a service that runs the script, with these `[X-Fleet]` options.
    pub fn job_file(&self, name: &str, script: &str, options: &str) {
        self.file(
            name,
            &format!("[Service]\nExecStart=/bin/sh -c '{script}'\n[X-Fleet]\n{options}\n"),
        );
    }

    /// Runs `fleetctl run` with these flags, and a script as its command.
    fn run_script(&self, flags: &str, script: &str) -> Finished {
        let mut command = self.host(1).fleetctl().unwrap();
        command.arg("run").args(flags.split_whitespace()).args(["--", "sh", "-c", script]);
        finish(&mut command).unwrap()
    }

    fn run_states(&self, job: &str) -> Vec<String> {
        self.rows(&format!("runs {job} --fields=state"))
    }

    fn runs_json(&self, job: &str) -> Vec<Value> {
        serde_json::from_str(&self.ctl(&format!("runs {job} --json"))).unwrap()
    }

    fn count_starts(&self) -> usize {
        self.shared_text("starts").lines().count()
    }

    /// Waits until the job's latest run is under way, and returns its host.
    fn await_running(&self, job: &str) -> usize {
        becomes(true, || self.run_states(job).last().is_some_and(|state| state == "running"));
        let machines = self.rows(&format!("runs {job} --fields=machine"));
        machines.last().unwrap()[..1].parse().unwrap()
    }
}
