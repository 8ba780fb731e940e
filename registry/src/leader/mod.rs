//! The election, and the writes that only the leader may make.
//!
//! Being elected is not taken for permission. Each of these writes checks in etcd that its author
//! still leads, so a leader that was paused or cut off can store nothing.

mod describe;
pub(crate) mod election;
mod endpoints;
pub(crate) mod heartbeats;
pub(crate) mod housekeeping;
mod jobs;
mod plans;
mod rollouts;
pub(crate) mod roster;
