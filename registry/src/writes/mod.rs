//! Storing what commands have decided.
//!
//! Most writes take `seen`, the records that the decision was made from, and are stored only if
//! what matters of those is unchanged. On a conflict the caller reads and decides again.

mod cluster;
mod console_sessions;
mod credentials;
mod enrolments;
pub(crate) mod files;
pub(crate) mod import;
pub(crate) mod jobs;
mod machines;
pub(crate) mod operations;
mod purge;
mod rotation;
pub(crate) mod secrets;
pub(crate) mod stacks;
pub(crate) mod units;
