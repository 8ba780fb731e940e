//! Following one machine's assignments, for its agent.

use std::collections::BTreeSet;
use std::convert::Infallible;

use fleet_link::{Delivery, MachineAssignments, Position, Progress};
use fleet_model::{MachineId, UnitName};
use tokio::sync::watch;

use crate::cache::watch_cache::{CacheUpdate, WatchCache};
use crate::error::Error;
use crate::registry::Registry;
use crate::scope::Scope;

impl Registry {
    pub(super) async fn watch_assignments(
        &self,
        machine: &MachineId,
        adopted: BTreeSet<UnitName>,
        progress: watch::Receiver<Progress>,
        deliveries: &watch::Sender<Option<Delivery>>,
    ) -> Infallible {
        let mut follower = Follower::new(self, machine, adopted, progress);
        let mut is_failing = false;
        // After an error, the follower's cache pauses by itself.
        loop {
            let error = match follower.next().await {
                Ok(delivery) => {
                    is_failing = false;
                    deliveries.send_replace(Some(delivery));
                    continue;
                }
                Err(error) => error,
            };
            if !is_failing {
                tracing::warn!("cannot read this machine's orders: {error}; units keep running");
            }
            is_failing = true;
            // These errors last, and the heartbeat would not show them. So the agent is told.
            if matches!(error, Error::Restoring | Error::Unreadable(_)) {
                deliveries.send_if_modified(|last| last.take().is_some());
            }
        }
    }
}

struct Follower<'a> {
    registry: &'a Registry,
    machine: &'a MachineId,
    adopted: BTreeSet<UnitName>,
    /// The templates that the cache follows.
    templates: BTreeSet<UnitName>,
    cache: WatchCache,
    progress: watch::Receiver<Progress>,
    /// The agent's position, if the last listing has shown that etcd never was there.
    lost: Option<Position>,
}

impl<'a> Follower<'a> {
    fn new(
        registry: &'a Registry,
        machine: &'a MachineId,
        adopted: BTreeSet<UnitName>,
        progress: watch::Receiver<Progress>,
    ) -> Self {
        let templates = BTreeSet::new();
        let cache = registry.watch_cache(scope(machine, &adopted, &templates));
        Self { registry, machine, adopted, templates, cache, progress, lost: None }
    }

    async fn next(&mut self) -> Result<Delivery, Error> {
        loop {
            let is_listing = self.cache.advance().await? == CacheUpdate::Listed;
            let how = if is_listing { "Listing" } else { "Changes" };
            tracing::debug!("{} has read its orders: {how}", self.machine);

            let assignments = if is_listing {
                // No watch outlasts a rewind, so only a listing can show one.
                let was_rewound = self.lost.is_some();
                // If the check fails, what the watch brings must not pass unchecked.
                let assignments =
                    self.check_listing().await.inspect_err(|_| self.cache.distrust())?;
                // Some releases of etcd give one stale answer after a pause, so it is asked again.
                if self.lost.is_some() && !was_rewound {
                    self.cache.distrust();
                    continue;
                }
                assignments
            } else {
                self.cache.records().assignments_of(self.machine)?
            };

            // A socket must not be delivered ahead of its template, or its start would fail.
            let templates = connection_templates(&assignments);
            if templates == self.templates {
                return Ok(Delivery { assignments, lost: self.lost.clone() });
            }
            self.cache = self.registry.watch_cache(scope(self.machine, &self.adopted, &templates));
            self.templates = templates;
        }
    }

    /// Gives the assignments that have just been listed, and notes whether etcd has been rewound.
    async fn check_listing(&mut self) -> Result<MachineAssignments, Error> {
        let assignments = self.cache.records().assignments_of(self.machine)?;
        let earlier = self.progress.borrow().position.clone();
        let is_lost = self.registry.has_lost(&earlier, &assignments.position).await?;
        self.lost = is_lost.then_some(earlier);
        Ok(assignments)
    }
}

fn scope(
    machine: &MachineId,
    adopted: &BTreeSet<UnitName>,
    templates: &BTreeSet<UnitName>,
) -> Scope {
    Scope::Agent {
        machine: machine.clone(),
        adopted: adopted.clone(),
        templates: templates.clone(),
    }
}

fn connection_templates(assignments: &MachineAssignments) -> BTreeSet<UnitName> {
    let regular = assignments.assigned.iter().map(|assignment| &assignment.unit);
    let globals = assignments.globals.iter().map(|global| &global.unit);
    regular.chain(globals).filter_map(|unit| unit.spec.connection_template()).collect()
}
