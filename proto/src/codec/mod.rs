//! Converts the values that are both stored in the registry and sent to workers.

mod machines;
mod units;

pub use machines::*;
pub use units::*;
