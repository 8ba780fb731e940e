//! Decides where regular units run: a pure planner, and the leader's loop around it.

mod leader;
mod planner;
mod roll_call;
mod stopwatch;

pub use leader::run;
pub use planner::{
    Capacity, InvalidRequest, Limit, Loss, Plan, Proposal, capacity, check, explain, plan, propose,
    reserved, settle,
};
