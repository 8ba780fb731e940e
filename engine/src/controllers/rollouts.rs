//! The rollout controller advances each stack's rollout by one step in every plan.

use std::sync::Arc;
use std::time::Instant;

use fleet_model::stack::{Catalog, StackWrite};
use fleet_model::{Cluster, MachineId, UnitName};
use fleet_registry::{Error, Leadership, Records, Stored};
use fleet_scheduler::rollout::{
    Clock, RolloutInput, RolloutPlan, RolloutScope, SecretWrite, Stamp, roll, scope,
};
use tokio::sync::Notify;

use super::child_renders::ChildRenders;

pub(crate) struct RolloutController {
    clock: Clock,
    child_renders: ChildRenders,
}

/// What rollouts have decided, and is yet to be stored.
pub(crate) struct RolloutWrites {
    stacks: Vec<StackWrite>,
    secrets: Vec<SecretWrite>,
    /// The staged versions of globals that no rollout needs any more.
    stale: Vec<(MachineId, UnitName)>,
}

impl RolloutController {
    /// `wake_leader` is notified when a child stack has been rendered.
    pub fn new(wake_leader: Arc<Notify>) -> Self {
        Self { clock: Clock::new(Instant::now()), child_renders: ChildRenders::new(wake_leader) }
    }

    /// Whether the next step may concern any unit, and so also those on settled machines.
    pub fn needs_whole_cluster(&self, records: &Records) -> bool {
        scope_of(records) == RolloutScope::Everything
    }

    /// Decides the next step of every rollout, and notes in the cluster which units must not move.
    pub fn advance(
        &mut self,
        records: &Records,
        cluster: &mut Cluster,
        now: Instant,
    ) -> RolloutWrites {
        // The catalog costs a pass over all units, and most plans have no rollout to advance.
        let has_rollouts = scope_of(records) != RolloutScope::Nothing || !cluster.staged.is_empty();
        let catalog = if has_rollouts { records.catalog() } else { Catalog::default() };
        self.clock.set(now);
        let input = RolloutInput { cluster, catalog: &catalog };
        let RolloutPlan { writes, secrets, holds, stale, renders } =
            roll(input, self.child_renders.finished(), &mut self.clock, Stamp::now());
        self.child_renders.reconcile(renders);
        cluster.holds = holds;
        RolloutWrites { stacks: writes, secrets, stale }
    }

    /// When a watch time or a timeout ends, and so a step is due even if no record changes.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.clock.next_deadline()
    }
}

fn scope_of(records: &Records) -> RolloutScope {
    scope(records.stacks(), records.secrets().map(|(_, secret)| secret))
}

impl RolloutWrites {
    pub async fn store(&self, leadership: &Leadership, seen: &Records) -> Result<Stored, Error> {
        let mut stored = leadership.store_rollouts(seen, &self.stacks, &self.stale).await?;
        for SecretWrite { name, secret, rollout } in &self.secrets {
            let latest = leadership.store_secret_progress(seen, name, secret, rollout.as_ref());
            stored = stored.max(latest.await?);
        }
        Ok(stored)
    }
}
