//! Waiting for units to reach a state.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, anyhow};
use fleet_proto::v1::progress::Stage;
use fleet_proto::v1::{Outcome, Progress, State};
use tokio::time::{Instant, sleep, sleep_until};
use tonic::Streaming;

use crate::client::{Client, Unavailable};
use crate::output::terminal::Spinner;
use crate::output::{complain, machine};

/// How long a unit may go without a place, unless `--timeout` says otherwise.
const UNPLACED_PATIENCE: Duration = Duration::from_secs(30);
/// How long an active unit may fail its health check, unless `--timeout` says otherwise.
const UNHEALTHY_PATIENCE: Duration = Duration::from_secs(90);
/// How long fleetd may be out of reach, as when it restarts, before the wait fails.
pub(crate) const OUTAGE_PATIENCE: Duration = Duration::from_secs(30);
pub(crate) const RECONNECT_PAUSE: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Unplaced {
    Wait,
    /// A unit that is on no machine needs no stopping.
    IsDone,
}

struct Open<'a> {
    outcome: &'a Outcome,
    last: Progress,
    give_up: Option<Instant>,
}

pub(crate) struct Waiter<'a> {
    client: &'a Client,
    target: State,
    unplaced: Unplaced,
    open: BTreeMap<&'a str, Open<'a>>,
    all_reached: bool,
}

impl<'a> Waiter<'a> {
    pub fn new(
        client: &'a Client,
        units: &[&'a Outcome],
        target: State,
        unplaced: Unplaced,
    ) -> Self {
        let mut waiter =
            Self { client, target, unplaced, open: BTreeMap::new(), all_reached: true };
        for &outcome in units {
            let give_up = waiter.patience(&Progress::default());
            waiter.open.insert(&outcome.name, Open { outcome, last: Progress::default(), give_up });
        }
        waiter
    }

    /// Calls `reached` for each unit that gets there, or each machine of a global that does. Says
    /// whether all did.
    pub async fn run(mut self, mut reached: impl FnMut(&Outcome, &Progress)) -> Result<bool> {
        let client = self.client;
        let mut stream = None;
        let mut outage = None;
        let spinner = Spinner::start();
        while let Some((name, Open { last, .. })) = self.open.first_key_value() {
            spinner.show(format!("{} to go; {name}: {}", self.open.len(), last.detail));
            let deadlines = self.open.values().filter_map(|unit| unit.give_up);
            let deadline = deadlines.chain(client.deadline).min();
            let message = tokio::select! {
                biased;
                () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {
                    self.give_up_on_overdue();
                    continue;
                }
                message = self.next(&mut stream) => message,
            };
            match message {
                Ok(progress) => {
                    outage = None;
                    self.take_in(progress, &mut reached);
                }
                Err(error)
                    if error.is::<Unavailable>()
                        && outage.get_or_insert_with(Instant::now).elapsed() < OUTAGE_PATIENCE =>
                {
                    self.open.values_mut().for_each(|unit| unit.last.detail = error.to_string());
                    stream = None;
                    sleep(RECONNECT_PAUSE).await;
                }
                Err(error) => {
                    return Err(error.context("the request stands, but its outcome is unknown"));
                }
            }
        }
        Ok(self.all_reached)
    }

    async fn next(&self, stream: &mut Option<Streaming<Progress>>) -> Result<Progress> {
        let stream = match stream {
            Some(stream) => stream,
            None => {
                let names = self.open.keys().map(|&name| name.to_owned()).collect();
                stream.insert(self.client.follow(names, self.target).await?)
            }
        };
        let message = stream.message().await.map_err(|status| self.client.explain(&status))?;
        message.ok_or_else(|| anyhow!("fleetd stopped reporting"))
    }

    /// A machine that is at work on the unit has no limit but the user's.
    fn patience(&self, progress: &Progress) -> Option<Instant> {
        let at_work = progress.machine.is_some() && progress.stage() == Stage::Pending;
        let usual = match progress.stage() {
            Stage::Unhealthy => UNHEALTHY_PATIENCE,
            _ => UNPLACED_PATIENCE,
        };
        (!at_work && self.client.deadline.is_none()).then(|| Instant::now() + usual)
    }

    fn take_in(&mut self, progress: Progress, reached: &mut impl FnMut(&Outcome, &Progress)) {
        let Some(Open { outcome, last, give_up }) = self.open.remove(progress.name.as_str()) else {
            return;
        };
        let Progress { name, detail, refusals, .. } = &progress;
        for refusal in refusals.iter().filter(|refusal| !last.refusals.contains(refusal)) {
            complain!("Unit {name}: {refusal}");
        }
        for copy in progress.copies.iter().filter(|copy| !last.copies.contains(copy)) {
            match copy.stage() {
                Stage::Reached => reached(outcome, copy),
                _ => complain!("Unit {name} failed{}: {}", place(copy), copy.detail),
            }
        }
        match progress.stage() {
            Stage::Reached | Stage::Failed if !progress.copies.is_empty() => {
                return self.all_reached &= progress.stage() == Stage::Reached;
            }
            Stage::Reached => return reached(outcome, &progress),
            Stage::Failed => {
                self.all_reached = false;
                return complain!("Unit {name} failed{}: {detail}", place(&progress));
            }
            Stage::Unplaced if self.unplaced == Unplaced::IsDone => {
                return complain!("Unit {name} is on no live machine, and will not start on one");
            }
            Stage::Unplaced if (last.stage, &last.detail) != (progress.stage, detail) => {
                complain!("Unit {name} cannot be placed yet: {detail}");
            }
            _ => {}
        }
        let give_up = give_up
            .filter(|_| progress.stage() != Stage::Unhealthy || last.stage == progress.stage);
        let give_up = self.patience(&progress).map(|fresh| give_up.unwrap_or(fresh));
        self.open.insert(&outcome.name, Open { outcome, last: progress, give_up });
    }

    fn give_up_on_overdue(&mut self) {
        let passed = |deadline: Option<Instant>| deadline.is_some_and(|at| at <= Instant::now());
        let timed_out = passed(self.client.deadline);
        let (overdue, open) = (std::mem::take(&mut self.open).into_iter())
            .partition::<BTreeMap<_, _>, _>(|(_, unit)| timed_out || passed(unit.give_up));
        self.open = open;
        for (name, Open { last, .. }) in overdue {
            self.all_reached = false;
            let detail = if last.detail.is_empty() { "no answer" } else { &last.detail };
            complain!(
                "Gave up waiting for {name}{} ({detail}). The request stands; see `fleetctl explain {name}`",
                place(&last)
            );
        }
    }
}

fn place(progress: &Progress) -> String {
    progress.machine.as_ref().map(|at| format!(" on {}", machine(at, false))).unwrap_or_default()
}
