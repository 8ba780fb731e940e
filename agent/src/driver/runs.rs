//! Starting a job's run, and noticing that it has ended.

use fleet_model::{ProcessExit, RunEnd, RunOutcome, RunReport, Unit, UnitName, WallTime};

use super::context::Driver;
use super::error::StepError;
use crate::manager::{BusError, Manager};
use crate::state::RunResult;

impl<M: Manager> Driver<'_, M> {
    /// A start that fails ends the run. The leader decides whether there is another.
    pub(super) async fn start_run(&mut self, wanted: &Unit) -> Result<(), StepError> {
        let error = match self.start(wanted).await {
            outcome @ (Ok(()) | Err(StepError::Bus(BusError::Lost(_)))) => return outcome,
            Err(error) => error,
        };
        let now = WallTime::now();
        let end = RunEnd::new(RunOutcome::Failed, now, error.to_string());
        let run = RunReport { nonce: wanted.intent.run, started: now, end: Some(end) };
        self.runs.end(self.host, &wanted.spec.name, run);
        Ok(())
    }

    /// Closes each run that has ended. This comes before the diff, whose steps would erase the result.
    pub async fn close_ended_runs(&mut self) -> Result<(), BusError> {
        let open = self.host.runs.iter().filter(|(name, _)| !self.runs.is_closing(name));
        let ended = open.filter_map(|(name, run)| {
            let result = self.host.result_of_run(name)?;
            Some((name.clone(), run.clone(), result))
        });
        for (name, run, result) in Vec::from_iter(ended) {
            let end = self.describe_end(&name, result).await?;
            let spec = self.host.installed.get(&name).map(|unit| &*unit.spec);
            self.runs.close(&name, spec, run, end);
        }
        Ok(())
    }

    async fn describe_end(&self, name: &UnitName, result: RunResult) -> Result<RunEnd, BusError> {
        let (outcome, exit, detail) = match result {
            RunResult::Succeeded => {
                (RunOutcome::Succeeded, Some(ProcessExit::Code(0)), String::new())
            }
            RunResult::Failed(cause) => {
                // A main process that has ended well is not what has failed.
                let exit = self.systemd.main_exit(name).await?.filter(|exit| exit.status() != 0);
                (RunOutcome::Failed, exit, cause)
            }
            RunResult::Interrupted => (
                RunOutcome::Lost,
                None,
                "it was cut short, as by a reboot or a stop of fleetd".into(),
            ),
        };
        Ok(RunEnd { exit, ..RunEnd::new(outcome, WallTime::now(), detail) })
    }
}
