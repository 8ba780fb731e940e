//! An operation's own record, and the writes by which the leader advances it.

use std::fmt;
use std::num::NonZeroU32;
use std::time::Duration;

use super::request::Request;
use super::step::Step;
use crate::machine::id::MachineId;
use crate::unit::intent::Nonce;

const DEFAULT_MAX_IN_FLIGHT: NonZeroU32 = NonZeroU32::new(3).unwrap();
const DEFAULT_READY_TIMEOUT: Duration = Duration::from_secs(300);

/// A request that has been accepted. Its steps are stored apart from it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Operation {
    pub request: Request,
    pub pace: Pace,
    /// The nonce tells the command that made it from another with the same request.
    pub nonce: Nonce,
    /// This is in seconds since 1970, by the clock of the daemon that took the request. It is only
    /// shown, and decides nothing.
    pub created: u64,
    /// This is how many steps it began with. It waits until they are all stored.
    pub planned: u32,
    /// An operator has asked for it to stop.
    pub cancelled: bool,
    /// The outcome is absent until it has ended.
    pub outcome: Option<Outcome>,
}

/// How fast an operation goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pace {
    /// This many steps may be under way at once.
    pub max_in_flight: NonZeroU32,
    /// A new copy has this long to get ready, and a running job to finish.
    pub ready_timeout: Duration,
}

impl Operation {
    /// Its state, in one word.
    pub fn state(&self) -> String {
        match &self.outcome {
            Some(outcome) => outcome.verdict.to_string(),
            None if self.cancelled => "cancelling".into(),
            None => "running".into(),
        }
    }
}

impl Default for Pace {
    fn default() -> Self {
        Self { max_in_flight: DEFAULT_MAX_IN_FLIGHT, ready_timeout: DEFAULT_READY_TIMEOUT }
    }
}

/// How an operation has ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    pub verdict: Verdict,
    /// These say what went wrong that no step tells.
    pub problems: Vec<String>,
}

/// An operation's end, in a word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Done,
    Failed,
    Cancelled,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Done => "done",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
        })
    }
}

/// One of the leader's writes for an operation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OperationUpdate {
    /// The step at this place in the order is new, or has changed.
    Step(u32, Step),
    /// The machine has no regular unit left, so its globals are to stop.
    Drained(MachineId),
    /// The operation has ended.
    End(Outcome),
}

impl fmt::Display for OperationUpdate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Step(_, step) => step.fmt(f),
            Self::Drained(machine) => write!(f, "stopping the globals on {}", machine.short()),
            Self::End(Outcome { verdict, problems }) => {
                verdict.fmt(f)?;
                for problem in problems {
                    write!(f, "; {problem}")?;
                }
                Ok(())
            }
        }
    }
}
