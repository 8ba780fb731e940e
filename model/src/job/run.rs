//! A run: one attempt at a job, from when it is due until it has ended.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::time::WallTime;
use crate::machine::id::MachineId;
use crate::unit::intent::Nonce;
use crate::unit::version::Version;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Run {
    /// A job's runs count up from 1, and a retry has a number of its own.
    pub number: u64,
    pub cause: RunCause,
    /// It is 1 unless this is a retry.
    pub attempt: u32,
    /// The job's version, without its secrets.
    pub version: Version,
    /// The `run` of the unit's intent when this became due. `stop` and `restart` change that.
    pub intent_run: Nonce,
    /// It does not begin before this time.
    pub due: WallTime,
    /// The machine that has been told to start it. No other machine ever is.
    pub site: Option<RunSite>,
    pub started: Option<WallTime>,
    /// Why it is to be stopped, if it is.
    pub cancellation: Option<String>,
    pub end: Option<RunEnd>,
}

/// What has made a run due. A retry has the cause of the first attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunCause {
    /// This slot of the job's schedule has come.
    Slot(WallTime),
    /// The job has been started, and its version has yet to succeed.
    Version,
    /// `fleetctl run` has asked for it, under this nonce.
    Command(Nonce),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RunSite {
    pub machine: MachineId,
    /// The machine knows the run by this, as the `run` of its assignment.
    pub nonce: Nonce,
}

/// How a run has ended. Agents store this too, so its stored names are fixed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunEnd {
    pub outcome: RunOutcome,
    pub at: WallTime,
    pub exit: Option<ProcessExit>,
    /// Why it has not succeeded. Otherwise this is empty.
    pub detail: String,
    pub output: RunOutput,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunOutcome {
    Succeeded,
    Failed,
    /// Nobody has seen it end, so it may have done any part of its work, or all of it.
    Lost,
    Cancelled,
    /// The record stands for slots that have had no run.
    Skipped,
}

/// How a process has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProcessExit {
    Code(u8),
    Signal(u8),
}

/// The last lines that a run has printed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunOutput {
    pub tail: String,
    /// Whether that is exactly what the journal has.
    pub is_whole: bool,
}

impl RunOutput {
    pub const MAX_LINES: usize = 20;
    pub const MAX_BYTES: usize = 2048;

    /// Keeps as much of the end of `printed` as the limits allow.
    pub fn of(printed: &[u8]) -> Self {
        let text = String::from_utf8_lossy(printed);
        let lines = text.split_inclusive('\n').rev().take(Self::MAX_LINES);
        let length = lines.map(str::len).sum::<usize>().min(Self::MAX_BYTES);
        let tail = (text.len() - length..).find_map(|start| text.get(start..)).unwrap_or_default();
        Self { tail: tail.to_owned(), is_whole: tail.as_bytes() == printed }
    }
}

impl RunEnd {
    /// An end with no exit status and no output.
    pub fn new(outcome: RunOutcome, at: WallTime, detail: impl Into<String>) -> Self {
        Self { outcome, at, exit: None, detail: detail.into(), output: RunOutput::default() }
    }
}

impl RunOutcome {
    /// Whether `Retries=` applies, and someone should be told.
    pub fn is_bad(self) -> bool {
        matches!(self, Self::Failed | Self::Lost)
    }

    pub fn word(self) -> &'static str {
        match self {
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Lost => "lost",
            Self::Cancelled => "cancelled",
            Self::Skipped => "skipped",
        }
    }
}

impl ProcessExit {
    /// The status that a shell would give.
    pub fn status(self) -> u8 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => signal.saturating_add(128),
        }
    }
}

impl Run {
    pub fn outcome(&self) -> Option<RunOutcome> {
        self.end.as_ref().map(|end| end.outcome)
    }

    pub fn machine(&self) -> Option<&MachineId> {
        self.site.as_ref().map(|site| &site.machine)
    }

    /// How long it took, if it has both started and ended.
    pub fn duration(&self) -> Option<std::time::Duration> {
        Some(self.end.as_ref()?.at.since(self.started?))
    }

    pub fn slot(&self) -> Option<WallTime> {
        match self.cause {
            RunCause::Slot(slot) => Some(slot),
            RunCause::Version | RunCause::Command(_) => None,
        }
    }

    /// The state in a word, as listings give it.
    pub fn state(&self) -> &'static str {
        match self.outcome() {
            Some(outcome) => outcome.word(),
            None if self.cancellation.is_some() => "cancelling",
            None if self.started.is_some() => "running",
            None => "pending",
        }
    }

    /// The same run, for those who need no output or may see none.
    pub fn without_output(&self) -> Self {
        let end = self.end.clone().map(|end| RunEnd { output: RunOutput::default(), ..end });
        Self { end, ..self.clone() }
    }
}

/// A run is shown as a sentence, such as "run 7 on 2c250b5a failed: it timed out".
impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "run {}", self.number)?;
        if let Some(machine) = self.machine() {
            write!(f, " on {}", machine.short())?;
        }
        let Some(end) = &self.end else { return write!(f, " is {}", self.state()) };
        match end.outcome {
            RunOutcome::Succeeded => f.write_str(" succeeded"),
            RunOutcome::Failed => write!(f, " failed: {}", end.detail),
            other => write!(f, " was {}: {}", other.word(), end.detail),
        }
    }
}
