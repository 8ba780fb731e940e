//! What the machine should hold and what it does hold, as plain values. Nothing here does I/O.

mod boot;
mod checkpoint;
mod crash_loop;
mod desired;
mod discovery;
mod fences;
mod health_restarts;
mod host;
mod installed_units;
mod move_after;
mod replacement;
mod runs;
mod unit;

pub(crate) use boot::BootUnits;
pub(crate) use checkpoint::{ReloadState, StartState, UnitCheckpoint};
pub(crate) use desired::DesiredUnits;
pub(crate) use discovery::{LiveFilesState, Withdrawal};
pub(crate) use fences::FenceState;
pub(crate) use host::{HostState, PreparationState, StepFailure};
pub(crate) use move_after::{Failures, MoveVerdict};
pub(crate) use replacement::{Predecessor, can_preload, can_take_over_links};
pub(crate) use runs::RunResult;
#[cfg(test)]
pub(crate) use unit::MIN_ACTIVE_TIME;
pub(crate) use unit::{Health, InstalledUnit, REMOVAL_DELAY, RunHistory};
