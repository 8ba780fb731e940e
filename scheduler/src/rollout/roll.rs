//! The leader's entry point: one pass over every stack.

use std::collections::BTreeMap;

use fleet_model::stack::{Secret, SecretChange, Stack, StackName, StackWrite};
use fleet_model::{Holds, MachineId, UnitName};

use super::advance::advance_rollout;
use super::children::{ChildUpdates, FinishedRenders, RenderInput};
use super::clock::Clock;
use super::input::{RolloutInput, Stamp};
use super::secrets::change::{SecretWrite, advance_secret};

/// What one pass has decided.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct RolloutPlan {
    /// One write for each stack that changes.
    pub writes: Vec<StackWrite>,
    /// One write for each secret whose new value gets further.
    pub secrets: Vec<SecretWrite>,
    /// The units that placement must not move or stop just now.
    pub holds: Holds,
    /// The staged versions of globals whose rollout is over, which are to be deleted.
    pub stale: Vec<(MachineId, UnitName)>,
    /// The children to render for a later pass. One stays here until its write is stored.
    pub renders: BTreeMap<StackName, RenderInput>,
}

/// How much of the cluster [`roll`] needs to see, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RolloutScope {
    /// It would do nothing, unless globals are staged.
    Nothing,
    /// It looks only at the units that the open rollouts name.
    RollingUnits,
    /// A child is about to follow its parent, or a secret to go to its next stack. Either may then
    /// name any unit.
    Everything,
}

/// Says how much of the cluster the leader must load before it calls [`roll`].
pub fn scope<'a>(
    stacks: impl Iterator<Item = (&'a StackName, &'a Stack)>,
    secrets: impl Iterator<Item = &'a Secret>,
) -> RolloutScope {
    let scope_of_change = |change: &SecretChange| match change.rollout {
        Some(_) => RolloutScope::RollingUnits,
        None => RolloutScope::Everything,
    };
    let for_secrets = secrets.filter_map(|secret| secret.change.as_ref()).map(scope_of_change);

    let stacks: BTreeMap<_, _> = stacks.collect();
    let scope_of = |stack: &&Stack| {
        let parent = stack.parent.as_ref().and_then(|parent| stacks.get(parent));
        if parent.is_some_and(|parent| parent.is_being_deleted() || stack.is_due(parent)) {
            RolloutScope::Everything
        } else if stack.rollout.state.is_open() {
            RolloutScope::RollingUnits
        } else {
            RolloutScope::Nothing
        }
    };
    stacks.values().map(scope_of).chain(for_secrets).max().unwrap_or(RolloutScope::Nothing)
}

/// Makes one pass over all stacks. `renders` holds the results that earlier passes asked for.
pub fn roll(
    input: RolloutInput,
    renders: &FinishedRenders,
    clock: &mut Clock,
    stamp: Stamp,
) -> RolloutPlan {
    let mut writes = Vec::new();
    let mut holds = Holds::default();
    let mut children = ChildUpdates::new(input, renders, stamp);
    for (name, stack) in &input.catalog.stacks {
        if let Some(write) = children.follow_parent(name, stack) {
            writes.push(write);
        } else if stack.rollout.state.is_open()
            && let Some(write) = advance_rollout(input, name, stack, clock, &mut holds)
        {
            writes.push(write);
        }
    }
    let secrets = input.catalog.secrets.iter();
    let secrets = secrets.filter_map(|(name, secret)| advance_secret(input, name, secret, stamp));
    let stale = stale_staged_globals(input);
    RolloutPlan {
        writes,
        secrets: secrets.collect(),
        holds,
        stale,
        renders: children.wanted_renders,
    }
}

/// Finds the staged versions that no rollout uses. One whose shared record cannot be read is kept,
/// because that record may well say that it is still rolling.
fn stale_staged_globals(input: RolloutInput) -> Vec<(MachineId, UnitName)> {
    let mut stale = Vec::new();
    for (machine, staged) in &input.cluster.staged {
        for name in staged.keys() {
            let is_rolling = input.catalog.ownership(name).rolling.is_some();
            if !is_rolling && !input.cluster.unreadable.contains(name) {
                stale.push((machine.clone(), name.clone()));
            }
        }
    }
    stale
}
