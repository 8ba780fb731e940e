//! Why a child gave no reply, and whose fault that is.

use super::limits::{CPU_SECONDS, DEADLINE, MEMORY_BYTES, MIB, REPLY_BYTES, STACK_BYTES};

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
