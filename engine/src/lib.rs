//! The leader: an election, and one small controller for each of the leader's duties.
//!
//! Every daemon that may lead calls [`run`]. The one that wins watches all records, and its loop in
//! `leader` passes each change to the `controllers`. They decide nothing themselves. They give the
//! `scheduler` crate its input, and store what that decides.

mod controllers;
mod election;
mod leader;
mod settings;
mod standby;

pub use election::run;
pub use settings::EngineSettings;
