//! Waiting for units to reach a state.

use std::collections::BTreeMap;

use std::time::Duration;

use anyhow::{Context, Result};
use fleet_client::{Client, Subscription};
use fleet_proto::v1::progress::Stage;
use fleet_proto::v1::{Outcome, Progress, State};
use tokio::time::{Instant, sleep_until};

use crate::exit::Exit;
use crate::output::format::{self, Length};
use crate::output::{Spinner, complain, describe_client_error};

/// How long a unit may go without a place, unless `--timeout` says otherwise.
const UNPLACED_TIMEOUT: Duration = Duration::from_secs(30);
/// How long an active unit may fail its health check, unless `--timeout` says otherwise.
const UNHEALTHY_TIMEOUT: Duration = Duration::from_secs(90);

/// Waits until no machine has these units, which have been destroyed.
pub(crate) async fn wait_until_destroyed(client: &Client, names: &[String]) -> Result<Exit> {
    if names.is_empty() {
        return Ok(Exit::SUCCESS);
    }
    let outcome = |name: &String| Outcome { name: name.clone(), ..Outcome::default() };
    let outcomes: Vec<_> = names.iter().map(outcome).collect();
    Waiter::new(client, &outcomes, State::Inactive, IfUnplaced::Wait).run(|_, _| {}).await
}

/// What to do about a unit that is on no machine.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum IfUnplaced {
    Wait,
    /// Such a unit needs no stopping.
    Succeed,
}

/// Follows units until each has reached a state, has failed to, or has taken too long.
pub(super) struct Waiter<'a> {
    client: &'a Client,
    target: State,
    if_unplaced: IfUnplaced,
    pending: BTreeMap<&'a str, Pending<'a>>,
    exit: Exit,
}

/// A unit that is still being waited for.
struct Pending<'a> {
    outcome: &'a Outcome,
    /// The last report of it. Only what differs from this is printed.
    last: Progress,
    /// When to give up on this unit alone.
    deadline: Option<Instant>,
}

impl<'a> Waiter<'a> {
    /// Prepares to wait for the unit of each outcome.
    pub fn new(
        client: &'a Client,
        outcomes: &'a [Outcome],
        target: State,
        if_unplaced: IfUnplaced,
    ) -> Self {
        let mut pending = BTreeMap::new();
        for outcome in outcomes {
            let last = Progress::default();
            let deadline = unit_deadline(client, &last);
            pending.insert(outcome.name.as_str(), Pending { outcome, last, deadline });
        }
        Self { client, target, if_unplaced, pending, exit: Exit::SUCCESS }
    }

    /// Calls `on_reached` for each unit that gets there, or for each machine of a global that does.
    /// It fails unless all do.
    pub async fn run(mut self, mut on_reached: impl FnMut(&Outcome, &Progress)) -> Result<Exit> {
        let mut subscription = Subscription::new(self.client);
        let spinner = Spinner::start();
        while !self.pending.is_empty() {
            let report = self.next_report(&mut subscription, &spinner).await;
            match report.context("the request stands, but its outcome is unknown")? {
                Some(progress) => {
                    if !spinner.is_visible() {
                        self.print_noteworthy(&progress);
                    }
                    self.update(progress, &mut on_reached);
                }
                None => self.give_up_on_overdue(),
            }
        }
        Ok(self.exit)
    }

    /// fleetd's next report, or `None` if a deadline comes first.
    async fn next_report(
        &mut self,
        subscription: &mut Subscription<'_, Progress>,
        spinner: &Spinner,
    ) -> Result<Option<Progress>, fleet_client::Error> {
        let Some((name, first)) = self.pending.first_key_value() else { return Ok(None) };
        let show = |detail: &str| {
            spinner.set_message(&format!("{} to go; {name}: {detail}", self.pending.len()));
        };
        show(&first.last.detail);

        let open = || {
            let names = self.pending.keys().map(|&name| name.to_owned()).collect();
            self.client.follow_units(names, self.target)
        };
        let mut outage = None;
        let on_retry = |error: &_| show(outage.insert(describe_client_error(error)));
        let unit_deadlines = self.pending.values().filter_map(|unit| unit.deadline);
        let deadline = unit_deadlines.chain(self.client.deadline()).min();
        let report = tokio::select! {
            biased;
            () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {
                Ok(None)
            }
            message = subscription.next(open, on_retry) => match message {
                // The client can notice the command's deadline just before the timer above does.
                Err(_) if self.client.is_past_deadline() => Ok(None),
                message => message.map(Some),
            },
        };

        // If we give up on a unit during an outage, the outage is the reason to give.
        if let Some(outage) = outage {
            for unit in self.pending.values_mut() {
                unit.last.detail.clone_from(&outage);
            }
        }
        report
    }

    /// A log shows what a long wait is for, as the spinner would.
    fn print_noteworthy(&self, progress: &Progress) {
        let Progress { name, detail, noteworthy, .. } = progress;
        let is_news =
            self.pending.get(name.as_str()).is_some_and(|unit| unit.last.detail != *detail);
        if *noteworthy && is_news {
            complain!("Unit {name}{} is {detail}", on_machine(progress));
        }
    }

    /// Prints what is new in a report, and ends the wait for its unit if it is final.
    fn update(&mut self, progress: Progress, on_reached: &mut impl FnMut(&Outcome, &Progress)) {
        let Some(unit) = self.pending.remove(progress.name.as_str()) else { return };
        let Pending { outcome, last, .. } = &unit;
        let Progress { name, detail, refusals, copies, .. } = &progress;

        for refusal in refusals.iter().filter(|refusal| !last.refusals.contains(refusal)) {
            complain!("Unit {name}: {refusal}");
        }
        // A global has a copy on each machine, and those are reported in place of the whole.
        for copy in copies.iter().filter(|copy| !last.copies.contains(copy)) {
            match copy.stage() {
                Stage::Reached => on_reached(outcome, copy),
                _ => complain!("Unit {name} failed{}: {}", on_machine(copy), copy.detail),
            }
        }

        match progress.stage() {
            Stage::Reached => {
                if copies.is_empty() {
                    on_reached(outcome, &progress);
                }
            }
            Stage::Failed => {
                self.exit = Exit::FAILURE;
                if copies.is_empty() {
                    complain!("Unit {name} failed{}: {detail}", on_machine(&progress));
                }
            }
            Stage::Unplaced if self.if_unplaced == IfUnplaced::Succeed => {
                complain!("Unit {name} is on no live machine, and will not start on one");
            }
            Stage::Unplaced => {
                if last.stage != progress.stage || last.detail != *detail {
                    complain!("Unit {name} cannot be placed yet: {detail}");
                }
                self.keep_waiting(unit, progress);
            }
            Stage::Pending | Stage::Unhealthy | Stage::Unspecified => {
                self.keep_waiting(unit, progress);
            }
        }
    }

    /// A clock that is running goes on, so that a stream of reports cannot put the deadline off.
    /// It starts again only for a unit that has just become active and awaits its health check.
    fn keep_waiting(&mut self, unit: Pending<'a>, progress: Progress) {
        let has_become_unhealthy =
            progress.stage() == Stage::Unhealthy && unit.last.stage != progress.stage;
        let deadline = match (unit_deadline(self.client, &progress), unit.deadline) {
            (Some(_), Some(running)) if !has_become_unhealthy => Some(running),
            (fresh, _) => fresh,
        };
        let outcome = unit.outcome;
        self.pending.insert(&outcome.name, Pending { outcome, last: progress, deadline });
    }

    fn give_up_on_overdue(&mut self) {
        let is_command_overdue = self.client.is_past_deadline();
        let now = Instant::now();
        self.pending.retain(|name, Pending { last, deadline, .. }| {
            let is_overdue = is_command_overdue || deadline.is_some_and(|deadline| deadline <= now);
            if is_overdue {
                self.exit = Exit::FAILURE;
                let detail = format::non_empty(&last.detail).unwrap_or("no answer");
                complain!(
                    "Gave up waiting for {name}{} ({detail}). The request stands; see `fleetctl explain {name}`",
                    on_machine(last)
                );
            }
            !is_overdue
        });
    }
}

/// When to give up on a unit that is in this state from now on. There is no such limit if the user
/// has set one, or while a machine is at work on the unit, which may take any time to start.
fn unit_deadline(client: &Client, progress: &Progress) -> Option<Instant> {
    if client.deadline().is_some() {
        return None;
    }
    match progress.stage() {
        Stage::Pending if progress.machine.is_some() => None,
        Stage::Unhealthy => Some(Instant::now() + UNHEALTHY_TIMEOUT),
        _ => Some(Instant::now() + UNPLACED_TIMEOUT),
    }
}

/// Words such as " on 2c250b5a.../10.0.0.1", or none if the unit has no machine.
fn on_machine(progress: &Progress) -> String {
    match &progress.machine {
        Some(machine) => format!(" on {}", format::machine(machine, Length::Short)),
        None => String::new(),
    }
}
