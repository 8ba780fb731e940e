//! The planner, which decides the machine that each unit runs on.
//!
//! [`plan`] takes the cluster as a value, and returns the writes that the leader should store, each
//! with its reason. It reads no clock and does no I/O, so one cluster always gives one plan.
//!
//! Moving a unit restarts it, so the planner is conservative. It keeps every assignment that still
//! holds, and finds machines for the units that have none. It moves a placed unit only when an
//! operator asks, or when `Replaces=` or the machine itself turns the unit away.
//!
//! # The stages of a plan
//!
//! `planner.rs` runs these in order. Each works on the `PlanState` of `state.rs`.
//!
//! 1. `keep.rs` enters the stored assignments that still hold, and `surge.rs` adds the second
//!    copies of units that are changing machines.
//! 2. `pending.rs` places the units that have no machine, beginning with those that have lost one:
//!    - `queue.rs` forms them into groups and puts those in order;
//!    - `feasibility.rs` says whether a group can run on a machine;
//!    - `score.rs` says which feasible machine is best;
//!    - `select.rs` picks the machine, and words the reason;
//!    - `headroom.rs` holds back groups that would use the room that is kept for a failure.
//! 3. `deschedule.rs` moves the units that have been replaced or refused. Stages 2 and 3 repeat
//!    until neither has anything to do.
//! 4. `operation/` advances drains, moves and rebalances. That can free room, so stage 2 runs again.
//! 5. `wait_reasons.rs` says why each remaining unit has no machine.
//! 6. `updates.rs` compares the result with what is stored, and returns the difference.
//!
//! `equivalence.rs` and `ranking.rs` are shortcuts that make stage 2 fast for many similar units.
//! `margin.rs` is one that spares `headroom.rs` most of its simulations.
//!
//! # Questions that reuse the stages
//!
//! | File | Question |
//! |---|---|
//! | `explain.rs` | What keeps this unit off each machine? |
//! | `capacity.rs` | How many more copies of this unit fit? |
//! | `loss.rs` | What would be left without a machine after a failure? |
//! | `propose.rs`, `rebalance/` | Which steps would a drain, a move or a rebalance take? |
//!
//! # Terms
//!
//! - A *regular* unit runs on one machine. A *global* runs on every machine that admits it, so the
//!   planner never places one, but must predict where it runs.
//! - A *group* is a set of regular units that `MachineOf=` joins. It is placed and moved as a whole.
//!   The unit that has the option is a *follower*, and the unit that it names is its *target*.
//! - *Siblings* are instances of one template.
//! - A *bound* unit may run on one machine only, because of its data or of `OnMachineLoss=wait`.
//! - A *settled* machine is one that nothing has changed on. The leader leaves its units out of the
//!   cluster's maps, so they take up their room but cost a plan almost no time.

mod capacity;
mod deschedule;
mod equivalence;
mod error;
mod explain;
mod failure;
mod feasibility;
mod group;
mod headroom;
mod host;
mod keep;
mod loss;
mod margin;
mod operation;
mod pending;
mod plan;
mod planner;
mod preference;
mod propose;
mod queue;
mod ranking;
mod rebalance;
mod rejection;
mod score;
mod select;
mod spread;
mod state;
mod surge;
mod totals;
mod updates;
mod wait_reasons;
mod weights;

pub use capacity::{Capacity, Limit, capacity};
pub use error::InvalidRequest;
pub use explain::explain;
pub use loss::{Loss, check};
pub(crate) use margin::due_loss_margins;
pub use plan::Plan;
pub use planner::{plan, reserved, settle};
pub use propose::{Proposal, propose};
