//! Jobs, their runs, and what machines report of them.

use fleet_model::{
    Job, JobReport, MachineId, Nonce, ProcessExit, Run, RunCause, RunEnd, RunOutcome, RunOutput,
    RunReport, RunSite, Slots, Stretch, Version, WallTime,
};

use crate::fields::{Malformed, format_optional, meaning, number, parse_optional};
use crate::v1 as pb;
use crate::v1::run::Cause;
use crate::v1::run_end::{Exit, Outcome};

const OUTCOMES: [(RunOutcome, Outcome); 5] = [
    (RunOutcome::Succeeded, Outcome::Succeeded),
    (RunOutcome::Failed, Outcome::Failed),
    (RunOutcome::Lost, Outcome::Lost),
    (RunOutcome::Cancelled, Outcome::Cancelled),
    (RunOutcome::Skipped, Outcome::Skipped),
];

fn decode_version(bytes: &[u8]) -> Result<Version, Malformed> {
    Version::try_from(bytes).map_err(Malformed::new)
}

impl From<&RunEnd> for pb::RunEnd {
    fn from(end: &RunEnd) -> Self {
        Self {
            outcome: number(&OUTCOMES, end.outcome),
            at: end.at.0,
            exit: end.exit.map(|exit| match exit {
                ProcessExit::Code(code) => Exit::Code(code.into()),
                ProcessExit::Signal(signal) => Exit::Signal(signal.into()),
            }),
            detail: end.detail.clone(),
            output: end.output.tail.clone(),
            whole_output: end.output.is_whole,
        }
    }
}

impl TryFrom<pb::RunEnd> for RunEnd {
    type Error = Malformed;

    fn try_from(end: pb::RunEnd) -> Result<Self, Malformed> {
        let exit = end.exit.map(|exit| match exit {
            Exit::Code(code) => code.try_into().map(ProcessExit::Code),
            Exit::Signal(signal) => signal.try_into().map(ProcessExit::Signal),
        });
        // A worker sends this, and the leader stores it for good, so the limits are applied again.
        let kept = RunOutput::of(end.output.as_bytes());
        Ok(Self {
            outcome: meaning(&OUTCOMES, end.outcome)?,
            at: WallTime(end.at),
            exit: exit.transpose().map_err(Malformed::new)?,
            detail: end.detail.chars().take(RunOutput::MAX_BYTES).collect(),
            output: RunOutput { is_whole: kept.is_whole && end.whole_output, ..kept },
        })
    }
}

impl From<&Run> for pb::Run {
    fn from(run: &Run) -> Self {
        Self {
            number: run.number,
            cause: match run.cause {
                RunCause::Slot(slot) => Some(Cause::Slot(slot.0)),
                RunCause::Command(request) => Some(Cause::Request(request.0)),
                RunCause::Version => None,
            },
            attempt: run.attempt,
            version: run.version.to_bytes(),
            intent_run: run.intent_run.0,
            due: run.due.0,
            machine: format_optional(run.machine()),
            nonce: run.site.as_ref().map_or(0, |site| site.nonce.0),
            started: run.started.map(|time| time.0),
            cancellation: run.cancellation.clone(),
            end: run.end.as_ref().map(Into::into),
        }
    }
}

impl TryFrom<pb::Run> for Run {
    type Error = Malformed;

    fn try_from(run: pb::Run) -> Result<Self, Malformed> {
        let machine = parse_optional::<MachineId>(&run.machine)?;
        Ok(Self {
            number: run.number,
            cause: match run.cause {
                Some(Cause::Slot(slot)) => RunCause::Slot(WallTime(slot)),
                Some(Cause::Request(request)) => RunCause::Command(Nonce(request)),
                None => RunCause::Version,
            },
            attempt: run.attempt,
            version: decode_version(&run.version)?,
            intent_run: Nonce(run.intent_run),
            due: WallTime(run.due),
            site: machine.map(|machine| RunSite { machine, nonce: Nonce(run.nonce) }),
            started: run.started.map(WallTime),
            cancellation: run.cancellation,
            end: run.end.map(TryInto::try_into).transpose()?,
        })
    }
}

impl From<&Job> for pb::Job {
    fn from(job: &Job) -> Self {
        let stretch = |it: &Stretch| pb::job::Stretch { first: it.first.0, last: it.last.0 };
        Self {
            nonce: job.nonce.0,
            active: job.active.as_ref().map(Into::into),
            last: job.last.as_ref().map(Into::into),
            count: job.count,
            last_success: job.last_success.map(|time| time.0),
            schedule: job.slots.schedule.clone(),
            cursor: job.slots.cursor.0,
            served: job.slots.served.iter().map(stretch).collect(),
            succeeded: job.succeeded.iter().map(|version| version.to_bytes()).collect(),
            answered: job.answered.0,
            temporary: job.is_temporary,
        }
    }
}

impl TryFrom<pb::Job> for Job {
    type Error = Malformed;

    fn try_from(job: pb::Job) -> Result<Self, Malformed> {
        let stretch =
            |it: pb::job::Stretch| Stretch { first: WallTime(it.first), last: WallTime(it.last) };
        let succeeded = job.succeeded.iter().map(|bytes| decode_version(bytes));
        Ok(Self {
            nonce: Nonce(job.nonce),
            active: job.active.map(TryInto::try_into).transpose()?,
            last: job.last.map(TryInto::try_into).transpose()?,
            count: job.count,
            last_success: job.last_success.map(WallTime),
            slots: Slots {
                schedule: job.schedule,
                cursor: WallTime(job.cursor),
                served: job.served.into_iter().map(stretch).collect(),
            },
            succeeded: succeeded.collect::<Result<_, _>>()?,
            answered: Nonce(job.answered),
            is_temporary: job.temporary,
        })
    }
}

impl From<&JobReport> for pb::JobReport {
    fn from(report: &JobReport) -> Self {
        let latest = report.latest.as_ref().map(|run| pb::job_report::Latest {
            nonce: run.nonce.0,
            started: run.started.0,
            end: run.end.as_ref().map(Into::into),
        });
        Self { acknowledged: report.acknowledged.map(|nonce| nonce.0), latest }
    }
}

impl TryFrom<pb::JobReport> for JobReport {
    type Error = Malformed;

    fn try_from(report: pb::JobReport) -> Result<Self, Malformed> {
        let latest = report.latest.map(|run| -> Result<_, Malformed> {
            let end = run.end.map(TryInto::try_into).transpose()?;
            Ok(RunReport { nonce: Nonce(run.nonce), started: WallTime(run.started), end })
        });
        Ok(Self { acknowledged: report.acknowledged.map(Nonce), latest: latest.transpose()? })
    }
}
