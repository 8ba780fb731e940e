//! Taking a job's active run to its end: giving it to a machine, following that machine's reports,
//! and trying again.

use std::time::Duration;

use fleet_model::{
    Nonce, Phase, Run, RunCause, RunEnd, RunOutcome, RunSite, SiteState, Unit, UnitStatus,
    VersionProgress,
};

use super::due::COULD_NOT_RUN;
use super::pass::JobPass;

/// The pause before the first retry. Each further one waits twice as long, up to the second of these.
const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

/// How many versions a job remembers having succeeded with.
const MAX_SUCCEEDED: usize = 100;

impl JobPass<'_> {
    pub fn advance_active_run(&mut self) {
        let Some(mut run) = self.job.active.take() else { return };
        if run.cancellation.is_none() {
            run.cancellation = self.why_unwanted(&run).map(str::to_owned);
        }
        // A command that is repeated during the run is answered by it, and does not cause another.
        if let Some(unit) = self.unit()
            && run.cause == RunCause::Version
            && run.cancellation.is_none()
            && is_version_of(&run, unit)
        {
            self.job.answered = unit.intent.request;
        }

        let end = match run.site.clone() {
            Some(site) => self.follow(&mut run, &site),
            None => self.give_to_machine(&mut run),
        };
        match end {
            Some(end) if end.outcome == RunOutcome::Skipped => {
                self.ended.push(Run { end: Some(end), ..run });
            }
            Some(end) => self.finish(run, end),
            None => self.job.active = Some(run),
        }
    }

    fn why_unwanted(&self, run: &Run) -> Option<&'static str> {
        if self.facts.unit.is_none() {
            return Some("the job was unloaded");
        }
        // A run that has started is left to finish, whatever takes the job's place.
        let is_pending = run.started.is_none();
        let Some(unit) = self.unit() else {
            return is_pending.then_some("the unit is no longer a job");
        };

        // To stop a scheduled job only suspends it.
        let is_scheduled = unit.spec.job().is_some_and(|job| job.schedule.is_some());
        if run.intent_run != unit.intent.run && (!is_scheduled || run.site.is_none()) {
            return Some("the job was stopped");
        }
        let is_needed = is_version_of(run, unit)
            && self.job.version_progress(unit) != Some(VersionProgress::Done);
        (run.cause == RunCause::Version && is_pending && !is_needed)
            .then_some("another version has taken its place")
    }

    /// The run goes to the job's machine once that has the job ready to start. So a run is lost only
    /// if it may really have started.
    fn give_to_machine(&mut self, run: &mut Run) -> Option<RunEnd> {
        if let Some(why) = &run.cancellation {
            return Some(RunEnd::new(RunOutcome::Cancelled, self.now, why));
        }
        // The clock may have stepped back since the pause began.
        if run.due > self.now + LONGEST_PAUSE {
            run.due = self.now;
        }
        let unit = self.unit()?;
        let machine = self.facts.home.filter(|_| self.facts.is_settled && run.due <= self.now)?;
        let status = self.facts.statuses.get(machine)?;
        // Someone may have started it by hand, or a lost machine may have come back with it.
        let is_running = self.facts.statuses.values().any(|status| status.is_running_job);
        if status.request != unit.intent.request || is_running {
            return None;
        }

        run.version = unit.spec.file.version_without_secrets();
        if status.phase == Phase::Failed && !status.is_failed_run {
            let detail = format!("on {}, {}", machine.short(), status.detail);
            return Some(RunEnd::new(RunOutcome::Failed, self.now, detail));
        }
        if is_ready_to_start(unit, status) {
            if self.is_for_stale_slot(run, unit) {
                return Some(RunEnd::new(RunOutcome::Skipped, self.now, COULD_NOT_RUN));
            }
            // Nonces follow the clock, so that they go on growing after a restore from a backup. A
            // machine can then tell an old run from a new one.
            self.job.nonce = Nonce(self.now.0.max(self.job.nonce.0.saturating_add(1)));
            run.site = Some(RunSite { machine: machine.clone(), nonce: self.job.nonce });
        }
        None
    }

    /// Whether the run has waited until a later slot has come, which then runs in its place.
    fn is_for_stale_slot(&self, run: &Run, unit: &Unit) -> bool {
        let is_first_try_at_slot = run.slot().is_some() && run.attempt == 1;
        is_first_try_at_slot && self.job.next_slot(unit).is_some_and(|next| next <= self.now)
    }

    /// Takes in what the run's machine reports, and says how the run has ended if it has.
    fn follow(&mut self, run: &mut Run, site: &RunSite) -> Option<RunEnd> {
        let status = self.facts.statuses.get(&site.machine);
        let report = status.and_then(|status| status.job.as_ref());
        let latest = report.and_then(|report| report.latest.as_ref());
        let reported = latest.filter(|latest| latest.nonce == site.nonce);
        run.started = reported.map(|it| it.started).or(run.started);

        let end = match reported.and_then(|it| it.end.clone()) {
            Some(end) => Some(end),
            None if self.facts.site == SiteState::Gone => {
                // Nobody can confirm that it has stopped, so this is not a cancellation.
                self.stop_on(site);
                return Some(RunEnd::new(RunOutcome::Lost, self.now, "its machine was lost"));
            }
            None => self.end_without_report(site, status.copied(), reported.is_some()),
        };
        let is_cut_off = end.as_ref().is_some_and(|end| end.outcome == RunOutcome::Lost);
        if run.cancellation.is_some() || is_cut_off {
            self.stop_on(site);
        }
        match (end?, &run.cancellation) {
            (end, Some(why)) if is_cut_off => {
                Some(RunEnd { outcome: RunOutcome::Cancelled, detail: why.clone(), ..end })
            }
            (end, _) => Some(end),
        }
    }

    /// The end of a run that its live machine will never report on.
    fn end_without_report(
        &self,
        site: &RunSite,
        status: Option<&UnitStatus>,
        has_begun: bool,
    ) -> Option<RunEnd> {
        let report = status.and_then(|status| status.job.as_ref());
        let latest = report.and_then(|report| report.latest.as_ref());
        let acknowledged = report.and_then(|report| report.acknowledged);

        let detail = if self.facts.site == SiteState::Withdrawn {
            "the job was taken off its machine"
        } else if latest.is_some_and(|latest| latest.nonce > site.nonce) {
            "the cluster was restored to a time before its end"
        } else if !has_begun && self.job.nonce != site.nonce && acknowledged == Some(self.job.nonce)
        {
            "it was stopped before it had started"
        } else {
            return None;
        };
        Some(RunEnd::new(RunOutcome::Lost, self.now, detail))
    }

    /// A machine stops whatever it has started under another nonce than its assignment's.
    fn stop_on(&mut self, site: &RunSite) {
        if self.job.nonce == site.nonce {
            self.job.nonce = Nonce(site.nonce.0.saturating_add(1));
        }
    }

    fn finish(&mut self, run: Run, end: RunEnd) {
        let RunEnd { outcome, at, .. } = end;
        let run = Run { end: Some(end), ..run };
        self.job.last = Some(run.without_output());
        self.ended.push(run.clone());
        if outcome == RunOutcome::Succeeded {
            self.note_success(&run);
            self.job.last_success = Some(at);
        }

        if outcome.is_bad() {
            self.job.active = self.retry_of(&run);
        }
        // The time after a machine's loss is an outage, which is made up for.
        if self.job.active.is_none() && outcome != RunOutcome::Lost {
            self.skip_slots_during(run.number, at);
        }
    }

    fn note_success(&mut self, run: &Run) {
        let succeeded = &mut self.job.succeeded;
        if run.slot().is_none() && !succeeded.contains(&run.version) {
            succeeded.push(run.version);
            let excess = succeeded.len().saturating_sub(MAX_SUCCEEDED);
            succeeded.drain(..excess);
        }
    }

    fn retry_of(&mut self, run: &Run) -> Option<Run> {
        let unit = self.unit()?;
        let is_wanted = run.cancellation.is_none() && run.intent_run == unit.intent.run;
        let is_superseded = run.cause == RunCause::Version && !is_version_of(run, unit);
        if run.attempt > unit.spec.job()?.retries || !is_wanted || is_superseded {
            return None;
        }
        let doublings = 2_u32.saturating_pow(run.attempt.saturating_sub(1));
        let pause = FIRST_PAUSE.saturating_mul(doublings).min(LONGEST_PAUSE);
        let retry = self.job.new_run(unit, run.cause, self.now + pause);
        Some(Run { attempt: run.attempt + 1, ..retry })
    }
}

fn is_version_of(run: &Run, unit: &Unit) -> bool {
    run.version == unit.spec.file.version_without_secrets()
}

fn is_ready_to_start(unit: &Unit, status: &UnitStatus) -> bool {
    let installed = status.installed.as_ref().map(|(version, _)| *version);
    installed == Some(unit.spec.version()) && (status.is_ready() || status.is_failed_run)
}
