//! The commands that answer daily questions: logs, usage, filters, commands in units, and metrics.

mod exec;
mod folders;
mod journal;
mod metrics;
mod top;

use crate::harness::Cluster;

/// Long enough that a busy machine, or a daemon that a test stops, loses no unit.
const PATIENT: &str = "agent_ttl=60";

impl Cluster {
    /// Writes a stack with one group of that many instances.
    fn simple_stack(&self, file: &str, head: &str, unit: &str, count: usize) {
        let update = "[update]\nmin_healthy = '0.1s'\nhealthy_deadline = '10s'";
        let group = format!("[[group]]\nname = 'main'\nunit = '{unit}'\ncount = {count}");
        self.share(file, format!("{head}\n{update}\n{group}\n")).unwrap();
    }
}
