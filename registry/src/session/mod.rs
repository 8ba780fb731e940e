//! A machine's side of the registry: its session, and what its agent reads and writes under that.
//!
//! A session is one etcd lease. The machine's presence, its reports, its locks and its leadership
//! all hang on that lease, so they end together.

pub(crate) mod assignments;
pub(crate) mod endpoints;
mod heartbeat;
pub(crate) mod link;
mod locks;
mod registration;
pub(crate) mod renewer;
pub(crate) mod report_writer;
mod reports;
mod rewind;
