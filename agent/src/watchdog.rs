//! Noticing that the agent is getting nowhere, whatever the cause, and saying so for it.
//!
//! Heartbeats go on while the agent is stuck in a call to systemd or on a disk. The machine would
//! then look well, keep its last reports, and go on being given units that never start.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use fleet_link::{Delivery, Reports};
use fleet_model::MachineCondition;
use tokio::sync::watch;
use tokio::time::{sleep, sleep_until};

use crate::report::report_unobserved;

/// The longest that one step may take. A reload of systemd on a full host takes several seconds.
const STALL_TIMEOUT: Duration = Duration::from_secs(20);
/// How often the report of a stalled agent is brought up to date with its assignments.
const REPORT_INTERVAL: Duration = Duration::from_secs(1);

/// A timer that runs while the agent has work to do. Its clones share the timer.
#[derive(Clone, Default)]
pub(crate) struct Watchdog {
    /// When the agent last got anywhere, or `None` while it has nothing to do.
    last_progress: watch::Sender<Option<Instant>>,
}

impl Watchdog {
    /// Says that the agent has work to do. If it had some already, the time goes on running.
    pub fn arm(&self) {
        self.last_progress.send_if_modified(|last_progress| {
            let was_idle = last_progress.is_none();
            last_progress.get_or_insert_with(Instant::now);
            was_idle
        });
    }

    /// Says that the agent has taken a step.
    pub fn feed(&self) {
        self.set_without_waking(Some(Instant::now()));
    }

    /// Says that the agent has nothing to do but wait.
    pub fn disarm(&self) {
        self.set_without_waking(None);
    }

    /// `run` is asleep until the earlier deadline, and need not be woken for a later one.
    fn set_without_waking(&self, value: Option<Instant>) {
        self.last_progress.send_if_modified(|last_progress| {
            *last_progress = value;
            false
        });
    }

    fn has_expired(&self) -> bool {
        self.last_progress.borrow().is_some_and(|since| since.elapsed() >= STALL_TIMEOUT)
    }

    /// Reports in the agent's place while it is stuck. `adopted` is what the machine had when the
    /// daemon started, which stands until the agent's first report.
    pub async fn run(
        self,
        deliveries: watch::Receiver<Option<Delivery>>,
        reports: watch::Sender<Option<Reports>>,
        adopted: Reports,
    ) -> Infallible {
        let mut changes = self.last_progress.subscribe();
        loop {
            let armed_at = changes.wait_for(Option::is_some).await.ok().and_then(|since| *since);
            let deadline = armed_at.unwrap_or_else(Instant::now) + STALL_TIMEOUT;
            sleep_until(deadline.into()).await;
            if self.has_expired() {
                tracing::error!("this machine takes no orders: {}", MachineCondition::Stalled);
            }
            while self.has_expired() {
                self.report_stall(&deliveries, &reports, &adopted);
                sleep(REPORT_INTERVAL).await;
            }
        }
    }

    fn report_stall(
        &self,
        deliveries: &watch::Receiver<Option<Delivery>>,
        reports: &watch::Sender<Option<Reports>>,
        adopted: &Reports,
    ) {
        reports.send_if_modified(|published| {
            let last = published.as_ref().unwrap_or(adopted);
            let stalled = Some(stalled_reports(last, deliveries.borrow().as_ref()));
            // The agent feeds the watchdog before it reports, and this check is made under the
            // channel's lock. So the agent's own report always wins.
            if !self.has_expired() || *published == stalled {
                return false;
            }
            *published = stalled;
            true
        });
    }
}

fn stalled_reports(last: &Reports, delivery: Option<&Delivery>) -> Reports {
    let installed = last.units.iter().filter_map(|(name, status)| {
        let (version, _) = status.installed.as_ref()?;
        Some((name, *version))
    });
    let assignments = delivery.into_iter().flat_map(|delivery| &delivery.assignments.assigned);
    let assigned = assignments.map(|assignment| &assignment.unit);
    report_unobserved(MachineCondition::Stalled, installed, assigned)
}
