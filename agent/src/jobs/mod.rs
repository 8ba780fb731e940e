//! The runs of jobs on this machine: noting that one has begun, and how it has ended.

mod history;
mod output;
mod runs;

pub(crate) use runs::Runs;
