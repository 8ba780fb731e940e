//! One task for each active unit that has health checks, which runs them again and again.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fleet_model::UnitName;
use tokio::sync::{Notify, watch};
use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::check::Checks;
use crate::settings::{AgentSettings, SystemdScope};
use crate::state::{Health, HostState, InstalledUnit};

/// A unit that has just started is probed often, so that it is known to be ready soon after it is.
const FIRST_RETRY_PAUSE: Duration = Duration::from_millis(100);
const MAX_RETRY_PAUSE: Duration = Duration::from_secs(1);
const PAUSE_WHILE_PASSING: Duration = Duration::from_secs(5);
/// This many failures in a row make a healthy unit unhealthy, so one slow answer does not.
const FAILURE_THRESHOLD: u8 = 3;

/// All of the machine's probes.
pub(crate) struct Probes {
    scope: SystemdScope,
    running: BTreeMap<UnitName, Probe>,
    changes: Arc<Notify>,
}

/// The task that probes one unit. Dropping this ends the task.
struct Probe {
    /// When the unit last changed. What was learnt before that no longer counts.
    unit_changed_at: Option<Instant>,
    health: watch::Receiver<Health>,
    task: JoinHandle<()>,
}

impl Probes {
    pub fn new(settings: &AgentSettings) -> Self {
        Self { scope: settings.systemd_scope, running: BTreeMap::new(), changes: Arc::default() }
    }

    /// Probes the units that are active, and notes in each what has been found.
    pub fn exchange(&mut self, host: &mut HostState, now: Instant) {
        self.running
            .retain(|name, probe| host.installed.get(name).is_some_and(|unit| probe.is_of(unit)));
        for unit in host.installed.values_mut() {
            let mut health = Health::Unknown;
            if unit.observed.is_active() && !unit.spec.runtime.health_checks.is_empty() {
                let entry = self.running.entry(unit.spec.name.clone());
                let probe = entry.or_insert_with(|| {
                    let ports = host.discovery.ports(&unit.spec);
                    Probe::start(
                        unit,
                        Checks::new(unit.spec.clone(), ports, self.scope),
                        &self.changes,
                    )
                });
                health = probe.health.borrow().clone();
            }
            unit.set_health(health, now);
        }
    }

    /// Waits until some unit's health has changed.
    pub async fn changed(&self) {
        self.changes.notified().await;
    }
}

impl Probe {
    fn start(unit: &InstalledUnit, checks: Checks, changes: &Arc<Notify>) -> Self {
        let (sender, health) = watch::channel(Health::Unknown);

        let task = tokio::spawn(keep_probing(checks, sender, changes.clone()));
        Self { unit_changed_at: unit.changed_at, health, task }
    }

    /// Whether the probe is of the unit's present run.
    fn is_of(&self, unit: &InstalledUnit) -> bool {
        unit.observed.is_active() && unit.changed_at == self.unit_changed_at
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn keep_probing(mut checks: Checks, health: watch::Sender<Health>, changes: Arc<Notify>) {
    let publish = |found: Health| {
        if *health.borrow() != found {
            health.send_replace(found);
            changes.notify_one();
        }
    };
    let mut retry_pause = FIRST_RETRY_PAUSE;
    // A unit that has never passed gets no benefit of the doubt.
    let mut failures_left: u8 = 0;
    loop {
        let found = checks.run_all().await;
        if found == Health::Passing {
            publish(found);
            failures_left = FAILURE_THRESHOLD;
            retry_pause = MAX_RETRY_PAUSE;
            sleep(PAUSE_WHILE_PASSING).await;
        } else {
            failures_left = failures_left.saturating_sub(1);
            if failures_left == 0 {
                publish(found);
            }
            sleep(retry_pause).await;
            retry_pause = MAX_RETRY_PAUSE.min(retry_pause * 2);
        }
    }
}
