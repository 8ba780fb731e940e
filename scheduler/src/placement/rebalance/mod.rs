//! Evening out a cluster in few moves.
//!
//! A rebalance goes in rounds, which `rounds.rs` runs:
//!
//! 1. `search.rs` takes the moves with the highest gain, one by one.
//! 2. `anneal.rs` improves on that choice without adding to it.
//! 3. `order.rs` puts the moves in an order in which no machine is ever overcommitted.
//!
//! Rounds go on until one finds nothing, which is why a second rebalance finds nothing. `moves.rs`
//! has the rules for a single move, which all three steps share.

mod anneal;
mod load_model;
mod moves;
mod order;
mod rounds;
mod search;

pub(super) use rounds::rebalance;
pub(super) use search::Fenced;
