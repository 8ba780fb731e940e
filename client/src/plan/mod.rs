//! What a revision does to each unit, as fleetctl and the console show it.

mod input_diff;
mod units;

pub use input_diff::{InputDiff, InputDiffs};
pub use units::{Action, FileDiff, Plan, text_diff};
