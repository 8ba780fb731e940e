//! Every decision that the leader makes, as pure functions of plain values.
//!
//! Nothing here does I/O or is async. Where time matters, the caller passes it in. The `engine` crate
//! feeds these functions from the registry, and stores what they decide.
//!
//! - [`plan`] decides where regular units run, and advances moves and drains.
//! - [`rollout`] advances the rollouts of stacks.
//! - [`endpoints`] decides which instances of services are published, and when one may stop.
//! - [`jobs`] decides when a job's run begins, and how it has ended.
//! - [`liveness`] decides when a machine that has vanished is given up, and [`postponement`] when
//!   that must wait.
//! - [`invalidation`], [`incremental`] and [`debounce`] decide what to plan again, and when.
//! - [`effects`] says what a dry run would change.
//! - [`monitor`] counts units by state, and picks the incidents that go into the history.

pub mod debounce;
pub mod effects;
pub mod endpoints;
pub mod incremental;
pub mod invalidation;
pub mod jobs;
pub mod liveness;
pub mod monitor;
mod placement;
pub mod postponement;
pub mod rollout;
pub mod step_timeouts;

pub use placement::{
    Capacity, InvalidRequest, Limit, Loss, Plan, Proposal, capacity, check, explain, plan, propose,
    reserved, settle,
};
