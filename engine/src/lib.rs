//! Decides where regular units run: a pure planner, and the leader's loop around it.

mod leader;
mod planner;
mod roll_call;

pub use leader::run;
pub use planner::{Plan, explain, plan};
