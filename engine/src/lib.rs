//! Decides what runs where: a pure planner, pure rollouts, and the leader's loop around them.

mod child_renders;
mod gathering;
mod leader;
mod observer;
mod roll_call;
mod stopwatch;

pub use leader::{Settings, run};
