//! Following a run, and its retries, to the end.

use std::time::Duration;

use anyhow::{Context, Result};
use fleet_client::decode::{self, ListedRun};
use fleet_client::{Client, Subscription};
use fleet_model::{Nonce, RunCause, UnitName};
use fleet_proto::v1::CancelRunRequest;
use tokio::time::{Instant, sleep_until};

use super::interrupt::Interrupts;
use super::output::{OutputRelay, Sink};
use crate::output::complain;

/// How long a run may go without a machine, unless `--timeout` says otherwise.
const UNPLACED_TIMEOUT: Duration = Duration::from_secs(30);
/// The journal is followed only once a run has lasted this long. Most commands are over by then.
const LIVE_OUTPUT_DELAY: Duration = Duration::from_millis(200);
/// How long to wait before the journal is asked again, after that has failed.
const LIVE_OUTPUT_PAUSE: Duration = Duration::from_secs(2);

/// What the runs of one command share.
pub(super) struct Follower<'a> {
    pub client: &'a Client,
    pub interrupts: &'a Interrupts,
    pub timeout: Option<Duration>,
}

/// Why fleetctl cancels a run.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Cause {
    Interrupt,
    Timeout,
}

/// What has been seen of the attempts for one request.
struct Attempts<'a> {
    follower: &'a Follower<'a>,
    job: &'a UnitName,
    request: Nonce,
    sink: &'a Sink,
    relay: OutputRelay<'a>,
    active: Option<ListedRun>,
    /// The number of the last attempt whose output has been printed in full.
    last_finished: u64,
    give_up_at: Option<Instant>,
    ask_journal_at: Option<Instant>,
}

impl Follower<'_> {
    /// Prints the output of each attempt that was asked for under `request`, and returns the last.
    pub async fn follow(&self, job: &UnitName, request: Nonce, sink: &Sink) -> Result<ListedRun> {
        let attempts = Attempts {
            follower: self,
            job,
            request,
            sink,
            relay: OutputRelay::new(self.client, job, sink),
            active: None,
            last_finished: 0,
            give_up_at: self.timeout.map(|timeout| Instant::now() + timeout),
            ask_journal_at: None,
        };
        let last = attempts.follow().await;
        last.with_context(|| format!("the run may go on; see `fleetctl runs {job}`"))
    }
}

impl Attempts<'_> {
    async fn follow(mut self) -> Result<ListedRun> {
        let Follower { client, interrupts, .. } = *self.follower;
        let job = self.job;
        let mut subscription = Subscription::new(client);
        let mut is_cancelled = false;
        loop {
            tokio::select! {
                listing = subscription.next(|| client.follow_runs(job), |_| {}) => {
                    if let Some(last) = self.update(decode::runs(listing?.runs)?).await? {
                        return Ok(last);
                    }
                }
                outcome = self.relay.relay_next(), if self.relay.is_open() => {
                    self.ask_journal_at = pause_after(&outcome);
                }
                () = until(self.ask_journal_at) => self.ask_journal().await,
                () = interrupts.reach(1), if !is_cancelled => {
                    is_cancelled = true;
                    self.cancel(Cause::Interrupt).await?;
                }
                () = until(self.give_up_at), if !is_cancelled => {
                    is_cancelled = true;
                    self.cancel(Cause::Timeout).await?;
                }
            }
        }
    }

    /// Takes in the job's runs. It returns the last attempt once that has ended.
    async fn update(&mut self, mut runs: Vec<ListedRun>) -> Result<Option<ListedRun>> {
        runs.retain(|it| it.run.cause == RunCause::Command(self.request));
        runs.sort_by_key(|it| it.run.number);
        let latest = runs.last().cloned().context("its record is gone")?;

        runs.retain(|it| it.run.number > self.last_finished);
        for ListedRun { job, run, .. } in &runs {
            let Some(end) = &run.end else { continue };
            let next_relay = OutputRelay::new(self.follower.client, self.job, self.sink);
            std::mem::replace(&mut self.relay, next_relay).finish(run, end).await;
            self.last_finished = run.number;
            self.ask_journal_at = None;
            if run.number < latest.run.number {
                complain!("{}{job}: {run}; trying again", self.sink.prefix);
            }
        }
        // A retry is stored together with the end of the attempt before it.
        if latest.run.end.is_some() {
            return Ok(Some(latest));
        }
        self.note_active(latest);
        Ok(None)
    }

    /// Says what the run has begun to wait for, and sets the times that follow from its state.
    fn note_active(&mut self, latest: ListedRun) {
        let ListedRun { job, run, obstacle, is_unplaced } = &latest;
        let before = self.active.as_ref();
        if !obstacle.is_empty() && before.is_none_or(|before| before.obstacle != *obstacle) {
            complain!("{}{job} is waiting: {obstacle}", self.sink.prefix);
        }
        if self.follower.timeout.is_none() {
            let limit = self.give_up_at.unwrap_or_else(|| Instant::now() + UNPLACED_TIMEOUT);
            self.give_up_at = is_unplaced.then_some(limit);
        }
        if run.started.is_some() && before.is_none_or(|before| before.run.started != run.started) {
            self.ask_journal_at = Some(Instant::now() + LIVE_OUTPUT_DELAY);
        }
        self.active = Some(latest);
    }

    async fn ask_journal(&mut self) {
        self.ask_journal_at = match &self.active {
            Some(active) => pause_after(&self.relay.open(&active.run).await),
            None => None,
        };
    }

    async fn cancel(&self, cause: Cause) -> Result<()> {
        let remark = match (cause, self.follower.timeout) {
            (Cause::Interrupt, _) => "interrupt again to leave at once",
            (Cause::Timeout, Some(_)) => "its time is up",
            (Cause::Timeout, None) => "no machine has taken it, and --timeout would wait longer",
        };
        complain!("{}Cancelling {}; {remark}", self.sink.prefix, self.job);
        let request = CancelRunRequest {
            name: self.job.to_string(),
            request: Some(self.request.0),
            timed_out: cause == Cause::Timeout,
        };
        self.follower.client.cancel_run(request).await?;
        Ok(())
    }
}

async fn until(time: Option<Instant>) {
    match time {
        Some(time) => sleep_until(time).await,
        None => std::future::pending().await,
    }
}

/// Live output that has failed is only tried again. What stays missing is named when the run has ended.
fn pause_after(outcome: &Result<()>) -> Option<Instant> {
    outcome.is_err().then(|| Instant::now() + LIVE_OUTPUT_PAUSE)
}
