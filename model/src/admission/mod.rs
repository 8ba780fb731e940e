//! Which units may run on a machine. The scheduler and the agent both ask here, so they cannot
//! disagree.
//!
//! [`feasibility`] judges one unit against the machine alone, [`occupancy`] against the units that
//! are there already, and [`admit`] decides for all of a machine's units in their order.

pub(crate) mod admit;
mod feasibility;
pub(crate) mod obstacle;
pub(crate) mod occupancy;
