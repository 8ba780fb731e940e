//! The fourth stage of a plan: advancing drains, moves and rebalances.
//!
//! An operation is a stored list of steps, and each step moves one group. A plan takes every step as
//! far as the machines' reports allow. All progress is in the records, so a new leader simply carries
//! on.
//!
//! ```text
//! Queued -> (Finishing) -> (Preparing) -> Starting -> Stopping -> Moved
//!                               |            |
//!                               +------------+------> Undoing --> Failed or Skipped
//! ```
//!
//! A step is *in flight* between `Queued` and its end. A group moves in one of two ways:
//!
//! - If all its members may overlap, it *surges*. It stays placed where it is, while a second copy
//!   starts on the new machine. If that fails, nothing has been disturbed.
//! - Otherwise it *stops first*. It is placed on the new machine at once, and its old place is kept
//!   as a fallback.
//!
//! | File | Job |
//! |---|---|
//! | `advance.rs` | Goes through the operations and their steps. |
//! | `begin.rs` | Decides whether a queued step may begin, and begins it. |
//! | `in_flight.rs` | Takes a step in flight to its next stage. |
//! | `drain.rs` | Ends a drain, once its steps are over. |
//! | `jobs.rs` | Lets running jobs finish before their units leave. |
//! | `prepare.rs` | Has the new machine fetch a group's inputs before anything is started or stopped. |
//! | `route.rs` | Says which units a step takes, and where to. |
//! | `stop.rs` | Says when a group is stopped in order to move, or because it cannot. |
//! | `pass.rs` | Holds what these share during one plan. |

mod advance;
mod begin;
mod drain;
mod in_flight;
mod jobs;
mod pass;
mod prepare;
pub(super) mod route;
pub(super) mod stop;

pub(super) use advance::advance_operations;
