//! Runs one piece of work in a child process that has limits.
//!
//! The request goes to the child's standard input, and the reply comes from its standard output.
//! On standard error the child names each file before it works on it, so that the parent knows
//! which one to blame if the child dies.

mod child;
mod parent;

use std::time::Duration;

pub(crate) use child::serve;
pub(crate) use parent::run;

const MIB: u64 = 1024 * 1024;

/// The child's heap and stack together.
const MEMORY_BYTES: u64 = 80 * MIB;
const STACK_BYTES: u64 = 8 * MIB;
const REPLY_BYTES: u64 = 4 * MIB;
/// This is what ends a slow template, since it does not depend on how busy the host is.
const CPU_SECONDS: u64 = 5;
/// This ends a child that is stuck. It leaves time for one that gets a small share of a CPU.
const DEADLINE: Duration = Duration::from_secs(60);

/// Starts a line of standard error that names what the child is working on.
const PLACE_PREFIX: &str = "working on: ";

/// Why the child gave no reply.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Failure {
    /// The input is at fault, so another try would end the same way.
    Input {
        /// The file that the child was working on, if it had named one.
        place: Option<String>,
        fault: Fault,
    },
    /// The host is at fault, as when it cannot start a process. Another try may succeed.
    Host(String),
}

/// What the input did to the child.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Fault {
    #[error("rendering needs more than the limit of {} MiB of memory", MEMORY_BYTES / MIB)]
    Memory,
    #[error(
        "rendering needs more than the limit of {} MiB of stack; something is nested too deeply, \
         or refers to itself",
        STACK_BYTES / MIB
    )]
    Stack,
    #[error("rendering needs more than the limit of {CPU_SECONDS} s of CPU time")]
    Cpu,
    #[error("rendering did not finish within the limit of {} s", DEADLINE.as_secs())]
    Deadline,
    #[error("rendering gives more than the limit of {} MiB of output", REPLY_BYTES / MIB)]
    Output,
    #[error("rendering crashed: {0}")]
    Crash(String),
}
