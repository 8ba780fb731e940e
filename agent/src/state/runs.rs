//! How a job's run has ended, from what the agent knows of its unit. This is pure.

use fleet_model::{Nonce, RunReport, UnitName};

use super::checkpoint::StartState;
use super::host::HostState;

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum RunResult {
    Succeeded,
    /// It has failed, for this reason.
    Failed(String),
    /// The agent has stopped it, or the machine has been restarted.
    Interrupted,
}

impl HostState {
    /// Whether the machine has begun that run of the job, or a later one. It never begins it again.
    pub fn has_begun_run(&self, name: &UnitName, nonce: Nonce) -> bool {
        self.runs.get(name).is_some_and(|latest| latest.nonce >= nonce)
    }

    /// The job's latest run, unless its end is known.
    pub fn open_run(&self, name: &UnitName) -> Option<&RunReport> {
        self.runs.get(name).filter(|run| run.end.is_none())
    }

    /// How the job's open run has ended, if it has.
    pub fn result_of_run(&self, name: &UnitName) -> Option<RunResult> {
        let run = self.open_run(name)?;
        let Some(unit) = self.installed.get(name) else { return Some(RunResult::Interrupted) };
        if unit.is_up() || unit.is_busy() || unit.checkpoint.is_start_pending {
            return None;
        }
        if unit.checkpoint.run != Some(run.nonce) {
            return Some(RunResult::Interrupted);
        }
        // systemd's own cause says more than the result of the start.
        Some(match (&unit.checkpoint.start, &unit.observed.failure_cause) {
            (StartState::NotYet, _) => RunResult::Interrupted,
            (StartState::StoppedWith(other, _), _) => {
                RunResult::Failed(format!("it depends on {other}, which was stopped"))
            }
            (_, Some(cause)) | (StartState::Failed(cause), None) => {
                RunResult::Failed(cause.clone())
            }
            (StartState::Started, None) => RunResult::Succeeded,
        })
    }
}
