//! Prepare, then touch: getting a unit's new version ready while the old one still runs.
//!
//! Each preparation is a task beside the agent's loop, so a slow one holds up no other unit, and
//! one that fails has disturbed nothing. The diff decides which units need one.

mod preparer;
mod tasks;

pub(crate) use preparer::{FileStager, InputPreparer, PrepareError, Prepared};
#[cfg(test)]
pub(crate) use preparer::{Preparation, Preparer, Tell};
pub(crate) use tasks::Preparations;
