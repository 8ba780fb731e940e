//! Everything that the agent keeps on disk.

pub(crate) mod adoption;
pub(crate) mod boot_units;
pub(crate) mod disk;
pub(crate) mod last_assignments;
mod state_store;
mod timer_stamps;
mod unit_files;
pub(crate) mod unit_text;
pub(crate) mod versioned;

pub(crate) use state_store::StateStore;
pub(crate) use timer_stamps::TimerStamps;
pub(crate) use unit_files::{StagedFile, StagingArea, UnitFiles};
