//! The pages, with a module for each section of the navigation.

pub(crate) mod checks;
pub(crate) mod events;
pub(crate) mod jobs;
pub(crate) mod machines;
pub(crate) mod overview;
mod rollout;
pub(crate) mod services;
pub(crate) mod stacks;
pub(crate) mod unit;
pub(crate) mod units;
