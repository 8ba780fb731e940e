//! One controller for each of the leader's duties.
//!
//! A controller holds the little state that its duty needs between passes. To add a duty, put its
//! decisions in the `scheduler` crate and its controller here, and call that from the leader's loop.
//! Housekeeping is only about etcd, so its controller is the registry's `Housekeeper`.

mod child_renders;
pub(crate) mod endpoints;
pub(crate) mod jobs;
pub(crate) mod liveness;
pub(crate) mod monitor;
pub(crate) mod placement;
mod rollout_metrics;
pub(crate) mod rollouts;
