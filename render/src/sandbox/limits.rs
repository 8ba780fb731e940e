//! How much memory, time and output one child may use.

use std::time::Duration;

pub(super) const MIB: u64 = 1024 * 1024;

/// The child's heap and stack together.
pub(super) const MEMORY_BYTES: u64 = 80 * MIB;
/// The stack of the thread that does the work.
pub(super) const STACK_BYTES: u64 = 8 * MIB;
/// The encoded reply.
pub(super) const REPLY_BYTES: u64 = 4 * MIB;
/// This is what ends a slow template, since it does not depend on how busy the host is.
pub(super) const CPU_SECONDS: u64 = 5;
/// This ends a child that is stuck. It leaves time for one that gets a small share of a CPU.
pub(super) const DEADLINE: Duration = Duration::from_secs(60);
