//! Making a run due: for a slot of the schedule, or for a version that has yet to succeed.

use fleet_model::{
    Job, Run, RunCause, RunEnd, RunOutcome, Schedule, Stretch, Unit, VersionProgress, WallTime,
};

use super::pass::JobPass;

/// How many skipped slots are counted. A clock that steps can skip millions.
const MAX_COUNTED: usize = 1000;

pub(super) const COULD_NOT_RUN: &str = "the cluster could not run it then";

impl JobPass<'_> {
    /// Gives an idle job a run if it is due one, and says whether it has.
    pub fn make_run_due(&mut self) -> bool {
        let Some(unit) = self.unit() else { return false };
        if self.job.active.is_some() || self.job.is_temporary {
            return false;
        }

        if let Some(schedule) = Job::schedule_of(unit) {
            self.job.active = self.run_for_latest_slot(unit, schedule);
        } else if self.job.version_progress(unit) == Some(VersionProgress::UnderWay) {
            self.job.answered = unit.intent.request;
            self.job.active = Some(self.job.new_run(unit, RunCause::Version, self.now));
        }
        self.job.active.is_some()
    }

    /// After an outage many slots are due, and only the latest gets a run.
    fn run_for_latest_slot(&mut self, unit: &Unit, schedule: &Schedule) -> Option<Run> {
        let latest = self.job.slots.due_by(schedule, self.now)?.last;
        if let Some(missed) = self.job.slots.due_by(schedule, WallTime(latest.0 - 1)) {
            self.record_skipped(unit, schedule, missed, COULD_NOT_RUN);
        }
        self.job.slots.serve(schedule, Stretch { first: latest, last: latest });
        Some(self.job.new_run(unit, RunCause::Slot(latest), self.now))
    }

    /// Passes over the slots that came while a run was under way. It ended at that time.
    pub fn skip_slots_during(&mut self, number: u64, ended_at: WallTime) {
        let Some(unit) = self.unit() else { return };
        let Some(schedule) = Job::schedule_of(unit) else { return };
        // The end is by the machine's clock, which may be ahead.
        if let Some(slots) = self.job.slots.due_by(schedule, ended_at.min(self.now)) {
            self.record_skipped(unit, schedule, slots, &format!("run {number} had not ended"));
            self.job.slots.serve(schedule, slots);
        }
    }

    /// One record stands for them all, so that they push few runs out of the history.
    fn record_skipped(&mut self, unit: &Unit, schedule: &Schedule, slots: Stretch, why: &str) {
        let all = std::iter::successors(Some(slots.first), |slot| schedule.next_after(*slot));
        let detail = match all.take_while(|slot| *slot <= slots.last).take(MAX_COUNTED + 1).count()
        {
            1 => why.to_owned(),
            count @ ..=MAX_COUNTED => format!("{count} slots up to {}, as {why}", slots.last),
            _ => format!("over {MAX_COUNTED} slots up to {}, as {why}", slots.last),
        };
        let run = self.job.new_run(unit, RunCause::Slot(slots.first), self.now);
        let end = RunEnd::new(RunOutcome::Skipped, self.now, detail);
        self.ended.push(Run { end: Some(end), ..run });
    }
}
