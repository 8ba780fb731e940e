//! All that the leader decides one job's next step from.

use std::collections::BTreeMap;

use super::record::Job;
use crate::machine::id::MachineId;
use crate::unit::record::Unit;
use crate::unit::status::UnitStatus;

#[derive(Clone, Debug, Default)]
pub struct JobFacts<'a> {
    /// The unit, if it is loaded or launched. It may have stopped being a job.
    pub unit: Option<Unit>,
    pub stored: Option<&'a Job>,
    /// The highest number in its history, which outlasts its record.
    pub last_number: u64,
    /// The job is stored, or a stack has removed it and may declare it again.
    pub may_run_again: bool,
    /// The machine that it is placed on.
    pub home: Option<&'a MachineId>,
    /// It has no other assignment, and no operation is moving it.
    pub is_settled: bool,
    pub statuses: BTreeMap<&'a MachineId, &'a UnitStatus>,
    pub site: SiteState,
}

/// What has become of the machine that has been given the job's active run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SiteState {
    /// It has the job, or is away and may come back with it. So it is too if there is no such run.
    #[default]
    Expected,
    /// It is alive, and the job has been taken off it.
    Withdrawn,
    /// It has left, or is judged lost.
    Gone,
}
