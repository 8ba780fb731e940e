//! Jobs: services that the cluster runs to their end, and of whose runs it keeps a record.
//!
//! A job is placed and loaded like any other unit, and is idle between runs. `scheduler/src/jobs`
//! decides when a run begins. `docs/design/jobs.md` follows one from beginning to end.

pub(crate) mod copy;
pub(crate) mod facts;
pub(crate) mod journal;
pub(crate) mod record;
pub(crate) mod report;
pub(crate) mod run;
pub(crate) mod schedule;
pub(crate) mod slots;
pub(crate) mod time;
