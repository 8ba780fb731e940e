//! Stands for election and, while leading, plans on every change and stores the plan.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use fleet_link::{SessionId, SessionState};
use fleet_model::{Cluster, Event, Liveness, MachineId};
use fleet_registry::metrics::METRICS;
use fleet_registry::{
    ENGINE, Error, Housekeeper, Leadership, News, Registry, Scope, Silence, Stored, WatchCache,
};
use tokio::sync::watch;

use crate::child_renders::ChildRenders;
use crate::gathering::Gathering;
use crate::observer::Observer;
use crate::roll_call::{RollCall, Roster};
use crate::stopwatch::Stopwatch;
use fleet_scheduler::plan;
use fleet_scheduler::rollout::{Clock, Need, RolloutInput, RolloutPlan, Stamp, need, roll};

const CALL_AGAIN_AFTER: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub mass_loss_grace: Duration,
    /// How much of etcd's history to keep, if it is ours to compact.
    pub compact_after: Option<Duration>,
}

/// Runs the engine for as long as the caller holds the lease.
pub async fn run(
    registry: &Registry,
    machine: &MachineId,
    lease: SessionId,
    standing: &watch::Receiver<SessionState>,
    settings: Settings,
) -> Infallible {
    loop {
        let leadership = registry.campaign(machine, lease).await;
        let mirror = registry.mirror(Scope::Everything);
        let leader = Leader {
            leadership,
            registry,
            child_renders: ChildRenders::new(mirror.waker()),
            mirror,
            cluster: Cluster::default(),
            roll_call: RollCall::new(settings.mass_loss_grace),
            silence: Silence::default(),
            gathering: Gathering::default(),
            observer: Observer::new(),
            housekeeper: Housekeeper::new(settings.compact_after),
            stopwatch: Stopwatch::default(),
            clock: Clock::new(Instant::now()),
            stored: Stored::default(),
            must_plan: false,
            standing,
            call_again_at: None,
        };
        tracing::info!("this machine now leads the cluster");
        registry.record(ENGINE, [Event::new("now leads the cluster").on(machine)]).await;
        leader.lead().await;
        tracing::warn!("this machine no longer leads the cluster");
    }
}

struct Leader<'a> {
    leadership: Leadership,
    registry: &'a Registry,
    mirror: WatchCache,
    child_renders: ChildRenders,
    /// Kept from pass to pass, so that most of it can rest.
    cluster: Cluster,
    roll_call: RollCall,
    silence: Silence,
    gathering: Gathering,
    observer: Observer,
    housekeeper: Housekeeper,
    stopwatch: Stopwatch,
    clock: Clock,
    stored: Stored,
    must_plan: bool,
    standing: &'a watch::Receiver<SessionState>,
    call_again_at: Option<Instant>,
}

impl Leader<'_> {
    async fn lead(mut self) {
        let mut failing = false;
        loop {
            match self.pass().await {
                Ok(()) => failing = false,
                Err(Error::Superseded) => return,
                Err(error) => {
                    METRICS.reconcile_failures.of("run").inc();
                    if !std::mem::replace(&mut failing, true) {
                        tracing::warn!("scheduling is held up: {error}");
                    }
                    self.mirror.distrust();
                }
            }
        }
    }

    async fn pass(&mut self) -> Result<(), Error> {
        if let Some(deadline) = self.call_again_at.or(self.roll_call.next_deadline()) {
            self.mirror.list_again_by(deadline);
        }
        let news = self.mirror.advance().await?;
        self.must_plan |= news != News::Reports;
        self.gathering.note(self.mirror.records().take_count_of_commands(), Instant::now());
        self.registry.record(ENGINE, self.observer.look_at(self.mirror.records())).await;
        // A plan made without the last one's writes would hand out the same places again.
        let is_current =
            news == News::Listing || self.stored.is_reflected_in(self.mirror.records());
        if self.must_plan && is_current && !self.call_the_roll().await? {
            match self.gathering.end(Instant::now()) {
                Some(end) => self.mirror.set_alarm(Some(end)),
                None => {
                    self.plan_and_store().await?;
                    (self.must_plan, self.gathering) = (false, Gathering::default());
                }
            }
        }

        if news >= News::Audit {
            self.housekeeper.round(&self.leadership, self.mirror.records()).await?;
        }
        self.housekeeper.sweep(&self.leadership, self.mirror.records()).await
    }

    async fn plan_and_store(&mut self) -> Result<(), Error> {
        let (records, began) = (self.mirror.records(), Instant::now());
        // Heartbeats move to another thread while this one is busy.
        let (plan, writes, stale) = tokio::task::block_in_place(|| {
            let (cluster, now, need) = (&mut self.cluster, Instant::now(), need(records.stacks()));
            if need == Need::Everything {
                records.forget_changes();
            }
            records.refresh(cluster);
            let has_rollouts = need != Need::Nothing || !cluster.staged.is_empty();
            let catalog = if has_rollouts { records.catalog() } else { Default::default() };
            self.clock.set(now);
            let scene = RolloutInput { cluster, catalog: &catalog };
            let RolloutPlan { writes, holds, stale, renders } =
                roll(scene, self.child_renders.finished(), &mut self.clock, Stamp::now());
            self.child_renders.reconcile(renders);
            (cluster.overdue, cluster.holds) = (self.stopwatch.overdue(cluster, now), holds);
            let plan = plan(cluster);
            tracing::debug!("planned for {} units in {:?}", cluster.units.len(), now.elapsed());
            (plan, writes, stale)
        });
        self.stored = self.leadership.store(records, &plan.groups, &plan.advances).await?;
        self.stored =
            self.stored.max(self.leadership.store_rollouts(records, &writes, &stale).await?);
        tokio::task::block_in_place(|| self.cluster.rest(plan.updates()));
        METRICS.reconciles.inc();
        METRICS.reconcile_seconds.observe(began.elapsed().as_secs_f64());
        self.mirror.set_alarm(
            self.stopwatch.next_deadline().into_iter().chain(self.clock.next_deadline()).min(),
        );
        Ok(())
    }

    /// Says whether it changed the roster, which the next plan must then see.
    async fn call_the_roll(&mut self) -> Result<bool, Error> {
        let records = &*self.mirror.records();
        let roster =
            records.roster().map(|(id, entry)| (id.clone(), (entry, records.is_alive(id))));
        let roster: Roster = roster.collect();
        // A machine that lost etcd when this one did may be about to return.
        let too_soon = RollCall::has_fresh_loss(&roster) && self.standing.borrow().is_unsteady();
        self.call_again_at = too_soon.then(|| Instant::now() + CALL_AGAIN_AFTER);
        if too_soon {
            return Ok(false);
        }
        let silent = match RollCall::has_fresh_loss(&roster) {
            true => {
                self.silence
                    .find(self.registry, records, RollCall::enough_to_hear_from(&roster))
                    .await?
            }
            false => [].into(),
        };
        let changes = self.roll_call.judge(&roster, &silent, Instant::now());
        self.stored = self.leadership.amend_roster(records, &changes).await?;
        let given_up = changes.iter().filter(|(_, attendance)| attendance.is_none());
        let given_up: Vec<_> = given_up.map(|(machine, _)| machine).collect();
        self.leadership.track_lost(records, &given_up).await?;
        let mut events = Vec::new();
        for (machine, change) in &changes {
            self.gathering.cut_short();
            let text = match change {
                None => "is lost",
                Some(Liveness::Held) => {
                    "has vanished along with most others, so its units are held for mass_loss_grace"
                }
                Some(_) => continue,
            };
            tracing::warn!(%machine, "machine {machine} {text}");
            METRICS.reconcile_failures.of("machine_away").inc_by(change.is_none().into());
            events.push(Event::new(text).on(machine));
        }
        self.registry.record(ENGINE, events).await;
        Ok(!changes.is_empty())
    }
}
