//! The agent's loop: wait for an event, diff, act, report.
//!
//! Each file adds one group of methods to [`Agent`], and calls only those of the files after it:
//! `tasks`, `event_loop`, `reconcile`, `assignments`, `agent`.

mod agent;
mod assignments;
mod event_loop;
mod inputs;
mod reconcile;
mod tasks;
mod trust;

#[cfg(test)]
mod tests;

pub use agent::Agent;
pub use event_loop::Departure;
pub use inputs::Exit;
