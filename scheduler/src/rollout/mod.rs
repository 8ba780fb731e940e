//! Rollouts, as a pure state machine: the cluster, its stacks and a clock in; writes out.
//!
//! Each pass compares a revision with the units' records and their machines' reports, so a new
//! leader neither repeats nor skips anything.

mod adhoc;
mod cascade;
mod clock;
mod condition;
mod control;
mod draft;
mod edit;
mod flight;
mod foresee;
mod order;
mod overrides;
mod run;
mod survey;
mod undo;
mod wave;
mod window;

use std::collections::BTreeMap;

use fleet_model::stack::{Catalog, Stack, StackName, StackWrite};
use fleet_model::{Cluster, Holds, MachineId, Nonce, Unit, UnitName};

use cascade::Cascade;
pub use cascade::{FinishedRender, FinishedRenders, RenderInput};
pub use clock::Clock;
pub use control::{Control, control};
pub use order::{Draft, RolloutOptions, RolloutRequest, draft};
pub use overrides::EarlierValues;
use run::Run;

#[derive(Clone, Copy)]
pub struct RolloutInput<'a> {
    pub cluster: &'a Cluster,
    pub catalog: &'a Catalog,
}

/// What a rollout that begins now is marked with.
#[derive(Clone, Copy)]
pub struct Stamp {
    pub nonce: Nonce,
    pub created: u64,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct RolloutPlan {
    pub writes: Vec<StackWrite>,
    pub holds: Holds,
    /// Staged globals whose rollout is over.
    pub stale: Vec<(MachineId, UnitName)>,
    /// The children to render for a later pass. One stays here until its write is stored.
    pub renders: BTreeMap<StackName, RenderInput>,
}

impl Stamp {
    pub fn now() -> Self {
        // Requests count up from the token, and must never reach the ones with a meaning.
        let nonce = Nonce(fastrand::u64(1 << 32..1 << 63));
        Self { nonce, created: std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() }
    }
}

impl<'a> RolloutInput<'a> {
    fn unit(self, name: &UnitName) -> Option<&'a Unit> {
        let global = || self.cluster.globals.get(name).map(|global| &global.unit);
        self.cluster.units.get(name).or_else(global).or_else(|| self.catalog.inactive.get(name))
    }
}

/// How much of the cluster `roll` needs to see.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    /// It would do nothing, unless globals are staged.
    Nothing,
    RollingUnits,
    /// A child is about to follow its parent, and may then name any unit.
    Everything,
}

pub fn need<'a>(stacks: impl Iterator<Item = (&'a StackName, &'a Stack)>) -> Need {
    let stacks: BTreeMap<_, _> = stacks.collect();
    let need = |stack: &&Stack| match stack.parent.as_ref().and_then(|parent| stacks.get(parent)) {
        Some(parent) if parent.is_being_deleted() || stack.is_due(parent) => Need::Everything,
        _ if stack.rollout.state.is_open() => Need::RollingUnits,
        _ => Need::Nothing,
    };
    stacks.values().map(need).max().unwrap_or(Need::Nothing)
}

/// One pass over all stacks. `renders` holds the results that earlier passes asked for.
pub fn roll(
    scene: RolloutInput,
    renders: &FinishedRenders,
    clock: &mut Clock,
    stamp: Stamp,
) -> RolloutPlan {
    let mut rolled = RolloutPlan::default();
    let mut cascade = Cascade::new(scene, renders, stamp);
    for (name, stack) in &scene.catalog.stacks {
        let write = cascade.follow_parent(name, stack).or_else(|| {
            stack
                .rollout
                .state
                .is_open()
                .then(|| Run::pass(scene, name, stack, clock, &mut rolled.holds))?
        });
        rolled.writes.extend(write);
    }
    rolled.renders = cascade.wanted;
    for (machine, staged) in &scene.cluster.staged {
        let is_over = |name: &&UnitName| {
            scene.catalog.tags(name).rolling.is_none() && !scene.cluster.unreadable.contains(name)
        };
        rolled
            .stale
            .extend(staged.keys().filter(is_over).map(|name| (machine.clone(), name.clone())));
    }
    rolled
}
