//! The leader's side of a rollout: one pass takes one open rollout as far as it can safely go.
//!
//! `pass.rs` defines the state of a pass, and most other files add methods to it. Each file calls
//! only those that come after it in this list:
//!
//! | File | Decides |
//! |---|---|
//! | `lifecycle.rs` | which groups advance, and what a failure leads to |
//! | `finish.rs` | what the stack records when the rollout ends |
//! | `progress.rs` | the steps of one group, and whether it is finished or blocked |
//! | `in_flight.rs` | whether an update that has begun has succeeded or failed |
//! | `window.rs` | which updates begin now |
//! | `surge.rs` | whether a spare instance must serve first |
//! | `canaries.rs` | whether the canaries have passed |
//! | `group.rs` | a group's instances and limits |
//! | `staging.rs` | how a global is given to one machine at a time |
//! | `writes.rs` | the records that take an instance to its target |
//! | `instances.rs` | the state of each instance |
//! | `action.rs` | what an instance's records need |
//! | `readiness.rs` | what the machines' reports say of a unit |

mod action;
mod blocked_global;
mod canaries;
mod finish;
mod group;
mod in_flight;
mod instances;
mod lifecycle;
mod pass;
mod progress;
mod readiness;
mod staging;
mod surge;
mod window;
mod writes;

pub(super) use lifecycle::advance_rollout;
