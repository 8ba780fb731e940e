//! Drains, moves and rebalances: a request, and the steps that the leader takes for it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::num::NonZeroU32;
use std::time::Duration;

use crate::{Machine, MachineId, Nonce, UnitName};

/// Counts up from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OperationId(pub u64);

impl fmt::Display for OperationId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Request {
    /// With `force`, what cannot move is stopped.
    Drain { machines: BTreeSet<MachineId>, force: bool },
    /// With `leave_data`, stateful units are moved too, and start without their data.
    Move {
        units: BTreeSet<UnitName>,
        to: Destination,
        exclude: BTreeSet<MachineId>,
        leave_data: bool,
    },
    /// With `fenced`, fenced units are moved too.
    Rebalance { max_moves: Option<u32>, fenced: bool },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Destination {
    Elsewhere,
    Machine(MachineId),
    Metadata { key: String, value: String },
}

impl Destination {
    pub fn includes(&self, machine: &Machine) -> bool {
        match self {
            Self::Elsewhere => true,
            Self::Machine(id) => machine.id == *id,
            Self::Metadata { key, value } => machine.metadata.get(key) == Some(value),
        }
    }
}

/// The command that makes the request.
impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Drain { machines, force } => {
                f.write_str(if *force { "drain --force" } else { "drain" })?;
                machines.iter().try_for_each(|machine| write!(f, " {}", machine.short()))
            }
            Self::Move { units, to, exclude, leave_data } => {
                f.write_str(if *leave_data { "move --leave-data" } else { "move" })?;
                units.iter().try_for_each(|unit| write!(f, " {unit}"))?;
                match to {
                    Destination::Elsewhere => {}
                    Destination::Machine(machine) => write!(f, " --to {}", machine.short())?,
                    Destination::Metadata { key, value } => write!(f, " --to {key}={value}")?,
                }
                exclude.iter().try_for_each(|machine| write!(f, " --exclude {}", machine.short()))
            }
            Self::Rebalance { max_moves, fenced } => {
                f.write_str(if *fenced { "rebalance --fenced" } else { "rebalance" })?;
                max_moves.iter().try_for_each(|most| write!(f, " --max-moves {most}"))
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pace {
    pub max_in_flight: NonZeroU32,
    /// How long a new copy has to get ready, and a running job to finish.
    pub ready_timeout: Duration,
}

impl Default for Pace {
    fn default() -> Self {
        const A_FEW: NonZeroU32 = NonZeroU32::new(3).unwrap();
        Self { max_in_flight: A_FEW, ready_timeout: Duration::from_secs(300) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Operation {
    pub request: Request,
    pub pace: Pace,
    /// Tells the command that made it from another with the same request.
    pub nonce: Nonce,
    /// In seconds since 1970, by the clock of the daemon that took the request. Only for show.
    pub created: u64,
    /// How many steps it began with. It waits until they are all stored.
    pub planned: u32,
    pub cancelled: bool,
    pub outcome: Option<Outcome>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    pub verdict: Verdict,
    /// What went wrong that no step tells.
    pub problems: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Done,
    Failed,
    Cancelled,
}

/// An operation's steps, by their place in its order.
pub type Steps = BTreeMap<u32, Step>;

/// The move of one `MachineOf` group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    pub units: BTreeSet<UnitName>,
    pub from: MachineId,
    /// Absent if no machine would do, or the group is to be stopped.
    pub to: Option<MachineId>,
    pub stage: Stage,
    /// Why it has not gone as asked.
    pub detail: String,
    /// Members that had failed before they moved. Their new copies need do no better.
    pub broken: BTreeSet<UnitName>,
    /// Jobs that were still running when their time was up, and were stopped.
    pub cut_short: BTreeSet<UnitName>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Queued,
    /// The group's timers and paths are paused, and its running jobs are given time to finish.
    Finishing,
    /// The new copy is getting ready.
    Starting,
    /// The old copy is stopping.
    Stopping,
    /// The new copy is being taken back.
    Undoing,
    Moved,
    /// It could not move, and was stopped: by force, or because its data is on the machine.
    Stopped,
    Failed,
    /// There was no more need or wish for it.
    Skipped,
}

impl Stage {
    pub fn is_in_flight(self) -> bool {
        matches!(self, Self::Finishing | Self::Starting | Self::Stopping | Self::Undoing)
    }

    pub fn is_final(self) -> bool {
        self >= Self::Moved
    }
}

impl Step {
    pub fn queued(units: BTreeSet<UnitName>, from: MachineId, to: Option<MachineId>) -> Self {
        Self {
            units,
            from,
            to,
            stage: Stage::Queued,
            detail: String::new(),
            broken: BTreeSet::new(),
            cut_short: BTreeSet::new(),
        }
    }

    pub fn at(self, stage: Stage, detail: impl Into<String>) -> Self {
        Self { stage, detail: detail.into(), ..self }
    }

    /// All that has not gone as asked, in words. It is empty if there is nothing to say.
    pub fn remarks(&self) -> String {
        let detail = Some(self.detail.clone()).filter(|detail| !detail.is_empty());
        let cut_short = self.cut_short.iter().map(|job| format!("the run of {job} was cut short"));
        detail.into_iter().chain(cut_short).collect::<Vec<_>>().join("; ")
    }

    pub fn touches(&self, machine: &MachineId) -> bool {
        self.from == *machine || self.to.as_ref() == Some(machine)
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// What is happening, or has, as a sentence.
impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = self.units.iter().map(UnitName::as_str).collect::<Vec<_>>().join(" ");
        let (from, to) = (self.from.short(), self.to.as_ref().map_or("", MachineId::short));
        match self.stage {
            Stage::Queued => write!(f, "Queued {units} on {from}"),
            Stage::Finishing => write!(f, "Letting {units} finish on {from}"),
            Stage::Starting => write!(f, "Starting {units} on {to}"),
            Stage::Stopping => write!(f, "Stopping {units} on {from}"),
            Stage::Undoing => write!(f, "Taking {units} back from {to}"),
            Stage::Moved => write!(f, "Moved {units} from {from} to {to}"),
            Stage::Stopped => write!(f, "Stopped {units} on {from}"),
            Stage::Failed => write!(f, "Cannot move {units} from {from}"),
            Stage::Skipped => write!(f, "Skipped {units}"),
        }?;
        let remarks = self.remarks();
        if remarks.is_empty() { Ok(()) } else { write!(f, ": {remarks}") }
    }
}

/// One of the leader's writes for an operation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OperationUpdate {
    Step(u32, Step),
    /// The machine has no regular unit left, so its globals are to stop.
    Drained(MachineId),
    End(Outcome),
}

impl fmt::Display for OperationUpdate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Step(_, step) => step.fmt(f),
            Self::Drained(machine) => write!(f, "stopping the globals on {}", machine.short()),
            Self::End(Outcome { verdict, problems }) => {
                verdict.fmt(f)?;
                problems.iter().try_for_each(|problem| write!(f, "; {problem}"))
            }
        }
    }
}
