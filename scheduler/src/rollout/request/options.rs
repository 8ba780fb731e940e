//! What an operator can ask for, and the flags that go with it.

use std::sync::Arc;

use fleet_model::stack::{PolicyValues, RevisionId, Source, StackName};
use fleet_model::{MachineSelector, Team, UnitName, UnitSpec};

/// A command that begins a rollout.
pub enum RolloutRequest {
    /// Make a stack what its file says.
    Apply(Source),
    /// Give a new text to a unit that is in no stack, or to a template's instances.
    Update(Arc<UnitSpec>),
    /// Give a template that many instances.
    Scale {
        template: UnitName,
        count: u32,
        /// The operator's own copy of the template, in case the cluster has none.
        local: Option<Arc<UnitSpec>>,
    },
    /// Restart these units in turn. A template stands for its instances.
    Restart(Vec<UnitName>),
    /// Go back to that revision, or else to the release before the latest.
    Undo(StackName, Option<RevisionId>),
    /// Make a change again that was rolled back, or catch up with the parent.
    Retry(StackName),
    /// Remove a stack and its units.
    Delete {
        stack: StackName,
        /// Whether its descendants go too. Without this, a stack that has children is refused.
        cascade: bool,
    },
}

/// The flags of a [`RolloutRequest`].
#[derive(Clone, Default)]
pub struct RolloutOptions {
    /// Whether it may take over from a rollout that is still open.
    pub supersede: bool,
    /// Whether a stack may take units that exist and have no owner.
    pub adopt: bool,
    /// What becomes of the values that an earlier apply was given.
    pub earlier_values: EarlierValues,
    /// Overrides every group's policy, for this rollout.
    pub policy: PolicyValues,
    pub confining: Confining,
    /// The caller's team, if the caller is a deployer.
    pub team: Option<Team>,
}

impl RolloutOptions {
    /// The machines that a stack is to be confined to, if `so_far` are those that it has been.
    pub(super) fn machines(&self, so_far: Option<&MachineSelector>) -> Option<MachineSelector> {
        match (&self.team, &self.confining) {
            (Some(team), _) => Some(team.machines.clone()),
            (None, Confining::Keep) => so_far.cloned(),
            (None, Confining::To(machines)) => Some(machines.clone()),
            (None, Confining::Lift) => None,
        }
    }
}

/// What an admin's apply does about the machines that the stack is confined to.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Confining {
    /// An admin who applies a team's files must not thereby run them on a control host.
    #[default]
    Keep,
    To(MachineSelector),
    Lift,
}

/// What an apply does with the values of earlier `--set`s that it does not repeat.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum EarlierValues {
    /// Refuse the apply, so that no value is taken back by oversight.
    #[default]
    Refuse,
    /// Drop them with a warning. A dry run does this to show what dropping them would do.
    Warn,
    /// Keep them, as `--reuse-values` asks.
    Keep,
    /// Drop them, as `--reset-values` asks.
    Drop,
}
