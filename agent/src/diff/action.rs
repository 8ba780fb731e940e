//! The diff's result: what each unit does next.

use std::collections::BTreeMap;

use fleet_model::{MachineId, UnitName};

/// Something that the agent does to a unit.
///
/// The variants are in the order in which they are taken: every step of one kind comes before any
/// of the next, so that a batch of units shares one reload of systemd.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Step {
    /// Begin to get the wanted version ready, without touching the installed one.
    Prepare,
    Stop,
    /// Remove the files of a unit that has stopped.
    Remove,
    /// Put the wanted version's files in place.
    Install,
    /// Put the wanted version's files and secrets in place under a unit that stays as it is.
    Switch,
    /// Have systemd tell a running unit that its files have been switched.
    Reload,
    /// Note the request as served, with nothing for systemd to do.
    Acknowledge,
    Start,
}

impl Step {
    /// Whether the step changes files that systemd reads.
    pub fn changes_files(self) -> bool {
        matches!(self, Self::Remove | Self::Install)
    }
}

/// A step that is due, or what the unit waits for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    Take(Step),
    /// The wanted version is being prepared. Any installed version is left as it is.
    WaitForPreparation,
    /// The unit is left running, because it is tied to this other unit, which is not prepared.
    WaitForPreparationOf(UnitName),
    /// The unit is stopping, or others that were stopped with it are.
    WaitForStop,
    /// The unit is being reloaded, or has another job that must end before it can be.
    WaitForReload,
    /// This other unit conflicts with it or holds its resources, and must be removed first.
    WaitForConflict(UnitName),
    /// The unit's start needs this other unit, which is not in place yet.
    WaitForDependency(UnitName),
    /// The unit is fenced and may not run yet. The machine holds its lock, if that is the obstacle.
    WaitForFence(Option<MachineId>),
    /// The unit may not be started yet, for this reason, as when its `WaitFor=` is not met. Any
    /// version that runs is left running.
    WaitAtGate(String),
    /// The unit's live files are being brought up to date, before its process reads them.
    WaitForLiveFiles,
    /// The unit is an instance of a service, and its consumers must let go of it before it stops.
    Withdraw,
    /// The unit is to be stopped, and this instance needs it until it has been withdrawn.
    WaitForWithdrawalOf(UnitName),
}

impl Action {
    /// The step that is due, if the unit is not waiting.
    pub fn step(&self) -> Option<Step> {
        match self {
            Self::Take(step) => Some(*step),
            _ => None,
        }
    }

    /// Whether the unit's own preparation is due or running.
    pub fn is_preparing(&self) -> bool {
        matches!(self, Self::Take(Step::Prepare) | Self::WaitForPreparation)
    }
}

/// Each unit's next action. A unit that is as it should be, or as near as it can get, has no entry.
pub(crate) type Actions = BTreeMap<UnitName, Action>;
