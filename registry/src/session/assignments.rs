//! Following one machine's assignments, for its agent.

use std::collections::BTreeSet;
use std::convert::Infallible;

use fleet_link::{Delivery, MachineAssignments, Position, Progress};
use fleet_model::{Machine, MachineId, UnitName};
use tokio::sync::watch;

use crate::cache::watch_cache::{CacheUpdate, WatchCache, WatchSource};
use crate::error::Error;
use crate::registry::Registry;
use crate::schema::catalog::followed_by;
use crate::scope::Scope;

impl Registry {
    /// The machine's assignments as they are now.
    pub async fn read_assignments(&self, machine: &MachineId) -> Result<MachineAssignments, Error> {
        let nothing = BTreeSet::new();
        self.read(&scope(machine, &nothing, &nothing)).await?.assignments_of(machine)
    }

    pub(super) async fn watch_assignments(
        &self,
        machine: &MachineId,
        adopted: BTreeSet<UnitName>,
        progress: watch::Receiver<Progress>,
        deliveries: &watch::Sender<Option<Delivery>>,
    ) -> Infallible {
        let source = WatchSource::own(self.clone());
        let mut follower = AssignmentWatch::new(source, machine.clone(), adopted, progress);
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
            // The heartbeat would not show such an error, so the agent is told.
            if error.makes_records_unusable() {
                deliveries.send_if_modified(|last| last.take().is_some());
            }
        }
    }
}

/// One machine's assignments, as they change.
pub struct AssignmentWatch {
    source: WatchSource,
    machine: MachineId,
    adopted: BTreeSet<UnitName>,
    /// The templates that the cache follows.
    templates: BTreeSet<UnitName>,
    cache: WatchCache,
    progress: watch::Receiver<Progress>,
    /// The agent's position, if the last listing has shown that etcd never was there.
    lost: Option<Position>,
}

impl AssignmentWatch {
    /// The arguments are as for [`fleet_link::ClusterLink::watch_assignments`].
    pub fn new(
        source: WatchSource,
        machine: MachineId,
        adopted: BTreeSet<UnitName>,
        progress: watch::Receiver<Progress>,
    ) -> Self {
        let templates = BTreeSet::new();
        let cache = source.watch_cache(scope(&machine, &adopted, &templates));
        Self { source, machine, adopted, templates, cache, progress, lost: None }
    }

    /// Gives the assignments at the first call. Each later call waits until they may have changed.
    pub async fn next(&mut self) -> Result<Delivery, Error> {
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
                self.cache.records().assignments_of(&self.machine)?
            };

            // A socket must not be delivered ahead of its template, or its start would fail.
            let templates = assignments.connection_templates();
            if templates == self.templates {
                return Ok(Delivery { assignments, lost: self.lost.clone() });
            }
            self.cache = self.source.watch_cache(scope(&self.machine, &self.adopted, &templates));
            self.templates = templates;
        }
    }

    /// Lets the watch leave out the globals that do not select the machine, whose settings must be
    /// those of the last delivery. It is for a caller that drops such globals anyway.
    pub fn narrow_to(&mut self, machine: Machine) {
        self.cache.narrow_to(machine);
    }

    /// Gives the assignments that have just been listed, and notes whether etcd has been rewound.
    async fn check_listing(&mut self) -> Result<MachineAssignments, Error> {
        let assignments = self.cache.records().assignments_of(&self.machine)?;
        let earlier = self.progress.borrow().position.clone();
        // A worker gives its own position, and must not learn about any other key through that.
        let mut checked = earlier.clone();
        let followed = followed_by(&self.machine);
        checked.latest_write.take_if(|(path, _)| !followed.iter().any(|it| it.contains(path)));
        let is_lost = self.source.registry.has_lost(&checked, &assignments.position).await?;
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
