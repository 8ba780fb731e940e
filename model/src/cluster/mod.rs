//! The whole cluster as one value: what the scheduler takes in and gives back.

pub(crate) mod assignment;
pub(crate) mod placement;
pub(crate) mod settled;
pub(crate) mod state;
