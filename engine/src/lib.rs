//! Decides what runs where: a pure planner, pure rollouts, and the leader's loop around them.

mod child_renders;
mod gathering;
mod leader;
mod observer;
mod planner;
mod roll_call;
pub mod rollout;
mod stopwatch;

pub use leader::{Settings, run};
pub use planner::{
    Capacity, InvalidRequest, Limit, Loss, Plan, Proposal, capacity, check, explain, plan, propose,
    reserved, settle,
};
