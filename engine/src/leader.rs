//! The leader's loop: wait for changes, and run the controllers in order.
//!
//! The controllers take turns on one cache rather than run as tasks. That is what lets a rollout and
//! a drain see the same cluster, so that they never take down the same group's last two instances.

use std::time::Instant;

use fleet_link::SessionState;
use fleet_registry::metrics::METRICS;
use fleet_registry::{
    ClusterUpdate, ClusterWatch, Error, Housekeeper, Leadership, Registry, Stored,
};
use tokio::sync::watch;
use tokio::task::block_in_place;

use crate::controllers::endpoints::EndpointController;
use crate::controllers::jobs::JobController;
use crate::controllers::liveness::{LivenessController, RosterOutcome};
use crate::controllers::monitor::MonitorController;
use crate::controllers::placement::{PlacementController, PlanDue};
use crate::controllers::rollouts::RolloutController;
use crate::settings::EngineSettings;
use crate::standby::Standby;

/// It lasts for one term. All that it holds can be rebuilt from the registry.
pub(crate) struct Leader {
    leadership: Leadership,
    cache: ClusterWatch,
    /// The leader's own writes since the cache last caught up with etcd.
    stored: Stored,
    monitor: MonitorController,
    liveness: LivenessController,
    rollouts: RolloutController,
    placement: PlacementController,
    endpoints: EndpointController,
    jobs: JobController,
    /// When a plan is due even if no record changes.
    next_plan_at: Option<Instant>,
    /// When the cache last woke the leader for an alarm. Those before then have been served.
    woken_at: Instant,
    housekeeper: Housekeeper,
}

impl Leader {
    pub fn new(
        registry: Registry,
        leadership: Leadership,
        standby: Standby,
        session_state: watch::Receiver<SessionState>,
        settings: EngineSettings,
    ) -> Self {
        let Standby { mut cache, placement } = standby;
        // Nothing is decided before the cache has all that the last leader wrote.
        cache.catch_up_by(Instant::now());
        Self {
            leadership,
            stored: Stored::default(),
            monitor: MonitorController::new(registry.clone()),
            endpoints: EndpointController::new(registry.clone()),
            jobs: JobController::default(),
            next_plan_at: None,
            woken_at: Instant::now(),
            liveness: LivenessController::new(registry, session_state, settings),
            rollouts: RolloutController::new(cache.waker()),
            placement,
            housekeeper: Housekeeper::new(settings.compact_after),
            cache,
        }
    }

    /// Leads until the term ends.
    pub async fn lead(mut self) {
        let mut is_failing = false;
        loop {
            match self.reconcile().await {
                Ok(()) => is_failing = false,
                Err(Error::Superseded) => return,
                Err(error) => {
                    METRICS.reconcile_failures.of("run").inc();
                    if !is_failing {
                        tracing::warn!("scheduling is held up: {error}");
                    }
                    is_failing = true;
                    // A write that failed may have been stored all the same. The cache pauses before
                    // it catches up.
                    self.cache.distrust();
                }
            }
        }
    }

    async fn reconcile(&mut self) -> Result<(), Error> {
        // A machine is given up only on records that are known to be current, in case the watch is dead.
        if let Some(deadline) = self.liveness.next_deadline() {
            self.cache.catch_up_by(deadline);
        }
        self.next_plan_at.take_if(|at| *at <= self.woken_at);
        // Until the watch has brought the leader's own writes, it is the watch that wakes the jobs.
        let is_current = self.stored.is_reflected_in(self.cache.records());
        let next_run_at = self.jobs.next_deadline().filter(|_| is_current);
        let alarms = [self.next_plan_at, self.endpoints.next_deadline(), next_run_at];
        self.cache.set_alarm(alarms.into_iter().flatten().min());
        let update = self.cache.advance().await?;
        if update == ClusterUpdate::Woken {
            self.woken_at = Instant::now();
        }
        let records = &*self.cache.records();
        self.placement.observe(&update, records);
        self.jobs.observe(&update, records);
        self.liveness.observe(&update);
        // This comes before the rest, because requests fail for as long as a dead instance is published.
        self.endpoints.observe(&update, records);
        self.endpoints.reconcile(&self.leadership, records).await?;
        self.monitor.observe(&update, records).await;

        if update.is_current() {
            self.stored = Stored::default();
        }
        let is_resync = update.is_resync();
        // A large batch of changes should not stay in memory beside the plan.
        drop(update);

        // A plan made without the last one's writes would hand out the same places again.
        if self.stored.is_reflected_in(records) {
            if self.placement.is_outdated() {
                self.schedule().await?;
            }
            // Jobs come after the plan, so that no run is given to a machine that its job is leaving.
            let stored = self.jobs.reconcile(&self.leadership, self.cache.records()).await?;
            self.stored = self.stored.max(stored);
        }

        let records = &*self.cache.records();
        if is_resync {
            self.housekeeper.after_resync(&self.leadership, records).await?;
        }
        self.housekeeper.delete_unused(&self.leadership, records).await
    }

    async fn schedule(&mut self) -> Result<(), Error> {
        match self.liveness.reconcile(&self.leadership, self.cache.records()).await? {
            RosterOutcome::Unchanged => {}
            RosterOutcome::ManyUnjudged => return Ok(()),
            RosterOutcome::Amended(stored) => {
                // The plan must see the new roster, so it is made when the watch has brought that.
                self.stored = stored;
                self.placement.mark_urgent();
                return Ok(());
            }
        }
        match self.placement.due(Instant::now()) {
            PlanDue::Now => self.plan_and_store().await,
            PlanDue::At(time) => {
                self.next_plan_at = Some(time);
                Ok(())
            }
        }
    }

    async fn plan_and_store(&mut self) -> Result<(), Error> {
        let began = Instant::now();
        let records = self.cache.records();
        // This can take seconds, so heartbeats must move to another thread meanwhile.
        let (rollout_writes, plan) = block_in_place(|| {
            if self.rollouts.needs_whole_cluster(records) {
                self.placement.invalidate_everything();
            }
            let cluster = self.placement.refresh(records);
            // Rollouts go first, because they say which units must not be moved now.
            let rollout_writes = self.rollouts.advance(records, cluster, began);
            (rollout_writes, self.placement.plan(began))
        });

        let plan_stored =
            self.leadership.store_plan(records, &plan.groups, &plan.operations).await?;
        let rollouts_stored = rollout_writes.store(&self.leadership, records).await?;
        self.stored = plan_stored.max(rollouts_stored);
        block_in_place(|| self.placement.finish(&plan));

        METRICS.reconciles.inc();
        METRICS.reconcile_seconds.observe(began.elapsed().as_secs_f64());
        let deadlines = [self.placement.next_deadline(), self.rollouts.next_deadline()];
        self.next_plan_at = deadlines.into_iter().flatten().min();
        Ok(())
    }
}
