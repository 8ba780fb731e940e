//! Noticing that the agent is getting nowhere, whatever the cause, and saying so for it.
//!
//! Heartbeats go on while the agent is stuck in a call to systemd or on a disk. The machine would
//! then look well, keep its last reports, and go on being given units that never start.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use fleet_link::Reports;
use fleet_model::MachineCondition;
use tokio::sync::watch;
use tokio::time::{sleep, sleep_until};

use crate::report::unobserved;
use fleet_link::Delivery;

/// The longest that one step may take. A reload of systemd on a full host takes several seconds.
const PATIENCE: Duration = Duration::from_secs(20);
const LOOK_EVERY: Duration = Duration::from_secs(1);

/// It holds when the agent last got anywhere, or `None` while the agent has nothing to do.
#[derive(Clone, Default)]
pub(crate) struct Watchdog(watch::Sender<Option<Instant>>);

impl Watchdog {
    /// The agent has work to do. If it had some already, the time goes on running.
    pub fn arm(&self) {
        self.0.send_if_modified(|since| {
            let was_idle = since.is_none();
            since.get_or_insert_with(Instant::now);
            was_idle
        });
    }

    /// The agent has taken a step.
    pub fn feed(&self) {
        self.set_quietly(Some(Instant::now()));
    }

    pub fn disarm(&self) {
        self.set_quietly(None);
    }

    /// `run` is asleep until the earlier deadline, and need not be woken for a later one.
    fn set_quietly(&self, value: Option<Instant>) {
        self.0.send_if_modified(|since| {
            *since = value;
            false
        });
    }

    fn has_expired(&self) -> bool {
        self.0.borrow().is_some_and(|since| since.elapsed() >= PATIENCE)
    }

    /// Reports in the agent's place while it is stuck. `adopted` is what the machine had when the
    /// daemon started, which stands until the agent's first report.
    pub async fn run(
        self,
        orders: watch::Receiver<Option<Delivery>>,
        reports: watch::Sender<Option<Reports>>,
        adopted: Reports,
    ) -> Infallible {
        let mut changes = self.0.subscribe();
        loop {
            let since = changes.wait_for(Option::is_some).await.ok().and_then(|since| *since);
            sleep_until((since.unwrap_or_else(Instant::now) + PATIENCE).into()).await;
            if self.has_expired() {
                tracing::error!("this machine takes no orders: {}", MachineCondition::Stalled);
            }
            while self.has_expired() {
                // The agent feeds the watchdog before it reports, so its own report always wins.
                reports.send_if_modified(|last| {
                    let stalled = stalled(last.as_ref().unwrap_or(&adopted), &orders.borrow());
                    self.has_expired() && last.replace(stalled) != *last
                });
                sleep(LOOK_EVERY).await;
            }
        }
    }
}

fn stalled(last: &Reports, delivery: &Option<Delivery>) -> Reports {
    let installed =
        last.units.iter().filter_map(|(name, status)| Some((name, status.installed.as_ref()?.0)));
    let assigned = delivery.iter().flat_map(|delivery| &delivery.assignments.assigned);
    unobserved(MachineCondition::Stalled, installed, assigned.map(|assignment| &assignment.unit))
}
