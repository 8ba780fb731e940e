//! Every decision that the leader makes, as pure functions of plain values.

mod placement;
pub mod rollout;

pub use placement::{
    Capacity, InvalidRequest, Limit, Loss, Plan, Proposal, capacity, check, explain, plan, propose,
    reserved, settle,
};
