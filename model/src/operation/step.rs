//! The steps of an operation. Each moves one `MachineOf=` group, through a series of stages.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use crate::machine::id::MachineId;
use crate::name::UnitName;

/// An operation's steps, by their place in its order.
pub type Steps = BTreeMap<u32, Step>;

/// The move of one `MachineOf=` group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    pub units: BTreeSet<UnitName>,
    pub from: MachineId,
    /// The destination is absent if no machine would do, or the group is to be stopped.
    pub to: Option<MachineId>,
    pub stage: Stage,
    /// This is known once the step has begun.
    pub order: MoveOrder,
    /// This says why the step has not gone as asked. Otherwise it is empty.
    pub detail: String,
    /// These members had failed before they moved, so their new copies need do no better.
    pub broken: BTreeSet<UnitName>,
    /// These jobs were still running when their time was up, and were stopped.
    pub cut_short: BTreeSet<UnitName>,
}

/// Which of a group's two copies a move deals with first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MoveOrder {
    /// The new copy gets ready while the old one runs, which is called a surge.
    StartFirst,
    /// The group may not overlap, so the new copy starts when the old one has stopped.
    StopFirst,
}

/// How far a step has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// It waits for its turn.
    Queued,
    /// The group's timers and paths are paused, and its running jobs are given time to finish.
    Finishing,
    /// The new machine is getting the group's files, artifacts and secrets, and starts nothing yet.
    Preparing,
    /// The new copy is getting ready. With [`MoveOrder::StopFirst`], that begins with the old one's
    /// stop.
    Starting,
    /// The new copy is ready, and the old machine has yet to confirm that its copy is gone.
    Stopping,
    /// The new copy is being taken back.
    Undoing,
    /// The group is on its new machine.
    Moved,
    /// It could not move, and was stopped: by force, or because its data is on the machine.
    Stopped,
    /// It could not move.
    Failed,
    /// There was no more need or wish for it.
    Skipped,
}

impl Stage {
    /// Whether the step has begun and not ended.
    pub fn is_in_flight(self) -> bool {
        matches!(
            self,
            Self::Finishing | Self::Preparing | Self::Starting | Self::Stopping | Self::Undoing
        )
    }

    /// Whether the step has ended, well or not.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Moved | Self::Stopped | Self::Failed | Self::Skipped)
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Queued => "queued",
            Self::Finishing => "finishing",
            Self::Preparing => "preparing",
            Self::Starting => "starting",
            Self::Stopping => "stopping",
            Self::Undoing => "undoing",
            Self::Moved => "moved",
            Self::Stopped => "stopped",
            Self::Failed => "failed",
            Self::Skipped => "skipped",
        })
    }
}

impl Step {
    /// A step that has yet to begin.
    pub fn queued(units: BTreeSet<UnitName>, from: MachineId, to: Option<MachineId>) -> Self {
        Self {
            units,
            from,
            to,
            stage: Stage::Queued,
            order: MoveOrder::StartFirst,
            detail: String::new(),
            broken: BTreeSet::new(),
            cut_short: BTreeSet::new(),
        }
    }

    /// The same step at another stage.
    pub fn at(self, stage: Stage, detail: impl Into<String>) -> Self {
        Self { stage, detail: detail.into(), ..self }
    }

    /// All that has not gone as asked, in words. It is empty if there is nothing to say.
    pub fn remarks(&self) -> String {
        let mut remarks = Vec::new();
        if !self.detail.is_empty() {
            remarks.push(self.detail.clone());
        }
        for job in &self.cut_short {
            remarks.push(format!("the run of {job} was cut short"));
        }
        remarks.join("; ")
    }

    /// Whether the step leaves or reaches the machine.
    pub fn touches(&self, machine: &MachineId) -> bool {
        self.from == *machine || self.to.as_ref() == Some(machine)
    }
}

/// A step is shown as a sentence that says what is happening, or has happened.
impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.units.iter().map(UnitName::as_str).collect();
        let units = names.join(" ");
        let from = self.from.short();
        let to = self.to.as_ref().map_or("", MachineId::short);
        let stops_first = self.order == MoveOrder::StopFirst;
        match self.stage {
            Stage::Queued => write!(f, "Queued {units} on {from}")?,
            Stage::Finishing => write!(f, "Letting {units} finish on {from}")?,
            Stage::Preparing => write!(f, "Preparing {units} on {to}")?,
            Stage::Starting if stops_first => {
                write!(f, "Stopping {units} on {from} before starting on {to}")?;
            }
            Stage::Stopping if stops_first && self.to.is_some() => {
                write!(f, "Started {units} on {to}")?;
            }
            Stage::Starting => write!(f, "Starting {units} on {to}")?,
            Stage::Stopping => write!(f, "Stopping {units} on {from}")?,
            Stage::Undoing => write!(f, "Taking {units} back from {to}")?,
            Stage::Moved => write!(f, "Moved {units} from {from} to {to}")?,
            Stage::Stopped => write!(f, "Stopped {units} on {from}")?,
            Stage::Failed => write!(f, "Cannot move {units} from {from}")?,
            Stage::Skipped => write!(f, "Skipped {units}")?,
        }
        let remarks = self.remarks();
        if !remarks.is_empty() {
            write!(f, ": {remarks}")?;
        }
        Ok(())
    }
}
