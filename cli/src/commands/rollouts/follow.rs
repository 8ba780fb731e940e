//! Following a rollout to its end, and then the children that it sets rolling.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use fleet_client::decode::StackStatus;
use fleet_client::{Client, Subscription, decode};
use fleet_model::stack::{Catalog, Purpose, Rollout, Stack, StackName, Stacks, State};
use fleet_proto::v1::ListStacksResponse;
use tokio::time::sleep_until;

use crate::args::Format;
use crate::exit::Exit;
use crate::output::rollout_progress::{ProgressPrinter, find_rollout};
use crate::output::rollouts;
use crate::output::{Stream, complain, describe, describe_client_error, json, runs};

/// A wait that is shorter than this is not worth a line.
const BRIEF_WAIT: Duration = Duration::from_secs(3);

/// Prints what happens after the state `followed`. It succeeds if the rollout ends as `goal` and
/// no child has failed, or if the rollout comes to wait for promotion.
pub(crate) async fn follow(
    client: &Client,
    name: &StackName,
    followed: &Rollout,
    goal: State,
    format: Format,
) -> Result<Exit> {
    // With --json, standard output is kept for the document.
    let stream = if format.json { Stream::Stderr } else { Stream::Stdout };
    let mut printer = ProgressPrinter::new(name, followed, stream);
    let mut subscription = Subscription::new(client);
    loop {
        let listing = next_listing(client, name, &mut subscription, &mut printer).await;
        let stacks = listing.map_err(|error| {
            let error = describe(&error);
            anyhow!(
                "{error}. That has not stopped the rollout; see `fleetctl rollout status {name}`"
            )
        })?;
        printer.update(&stacks);
        let Some(exit) = judge(&stacks, name, followed, goal)? else { continue };
        if let Some(rollout) = find_rollout(&stacks, name, followed) {
            show_failed_runs(client, rollout).await;
        }

        if format.json {
            // A deletion takes the stack's record with it, so its last state is made up here.
            let deleted = Rollout { state: State::Done, ..followed.clone() };
            let last = find_rollout(&stacks, name, followed).unwrap_or(&deleted);
            json::print(&rollouts::rollout_json(last));
        }
        return Ok(exit);
    }
}

/// Prints the output of the runs that the rollout's problems name. The problems do not hold it,
/// because they can be read by those who may see no logs.
async fn show_failed_runs(client: &Client, rollout: &Rollout) {
    if !rollout.problems.iter().any(|problem| problem.contains(": run ")) {
        return;
    }
    match client.list_runs(None).await.and_then(|listing| decode::runs(listing.runs)) {
        Ok(all) => {
            for listed in all {
                let sentence = format!("{}: {}", listed.job, listed.run);
                if rollout.problems.iter().any(|problem| problem.contains(&sentence)) {
                    runs::print_output(Stream::Stderr, &listed);
                }
            }
        }
        Err(error) => complain!("WARNING: the job's output cannot be shown: {error}"),
    }
}

/// Waits for the next change. If that takes a while, it prints what the rollout is waiting for.
async fn next_listing(
    client: &Client,
    name: &StackName,
    subscription: &mut Subscription<'_, ListStacksResponse>,
    printer: &mut ProgressPrinter<'_>,
) -> Result<Stacks> {
    let listing = loop {
        let has_news = printer.has_unprinted_obstacle() && !subscription.is_reconnecting();
        let on_retry = |error: &_| printer.spinner.set_message(&describe_client_error(error));
        tokio::select! {
            listing = subscription.next(|| client.follow_stacks(name), on_retry) => break listing?,
            () = sleep_until(printer.obstacle_since() + BRIEF_WAIT), if has_news => {}
        }
        // During an outage, what was last heard may no longer be true.
        if !subscription.is_reconnecting() {
            printer.print_obstacle();
        }
    };
    // A record that cannot be read is not one that has been deleted.
    if !listing.stacks.contains_key(name.as_str()) {
        let key_suffix = format!("/{name} ");
        if let Some(damage) = listing.unreadable.iter().find(|line| line.contains(&key_suffix)) {
            bail!("{damage}");
        }
    }
    Ok(decode::stacks(listing.stacks)?)
}

/// How the command ends, or `None` while there is more to wait for.
fn judge(
    stacks: &Stacks,
    name: &StackName,
    followed: &Rollout,
    goal: State,
) -> Result<Option<Exit>> {
    let Some(rollout) = find_rollout(stacks, name, followed) else {
        if followed.purpose == Purpose::Delete && !stacks.contains_key(name) {
            return Ok(Some(Exit::SUCCESS));
        }
        bail!("{name} has been deleted, or has had many rollouts since");
    };
    Ok(match rollout.state {
        State::Rolling if rollout.awaits_promotion() => Some(Exit::SUCCESS),
        state if state.is_live() => None,
        State::Done if rollout.purpose.declares() => judge_children(stacks, name),
        state => Some(Exit::success_if(state == goal)),
    })
}

/// Reports each descendant that is behind its parent, and fails if one has tried to follow and
/// could not. It gives `None`, and prints nothing, while any is still on its way.
pub(super) fn judge_children(stacks: &Stacks, name: &StackName) -> Option<Exit> {
    if Catalog::descendants(stacks, name).any(|(_, stack)| is_on_its_way(stacks, stack)) {
        return None;
    }
    let descendants =
        Catalog::descendants(stacks, name).filter_map(|(child, _)| StackStatus::of(stacks, child));
    let mut exit = Exit::SUCCESS;
    for status in descendants.filter(|status| status.is_behind) {
        let child = &status.name;
        let detail = status.detail();
        if has_failed_to_follow(&status.stack) {
            complain!(
                "Error: the child {child} is {detail}. To try again: `fleetctl rollout retry {child}`"
            );
            exit = Exit::FAILURE;
        } else {
            complain!(
                "WARNING: the child {child} is {detail}; see `fleetctl rollout status {child}`"
            );
        }
    }
    Some(exit)
}

/// Whether a child is following its parent, or soon will, with no operator's help.
fn is_on_its_way(stacks: &Stacks, child: &Stack) -> bool {
    if child.is_following() && !child.rollout.awaits_promotion() {
        return true;
    }
    let parent = child.parent.as_ref().and_then(|parent| stacks.get(parent));
    let is_due = parent.is_some_and(|parent| child.is_due(parent));
    // Siblings follow one at a time, so one that awaits promotion holds up the rest.
    let is_following_sibling = |other: &Stack| other.parent == child.parent && other.is_following();
    is_due && !stacks.values().any(is_following_sibling)
}

fn has_failed_to_follow(child: &Stack) -> bool {
    let Rollout { purpose, state, .. } = child.rollout;
    let has_failed = matches!(state, State::Stalled | State::RolledBack);
    child.follow_error.is_some() || (purpose == Purpose::Follow && has_failed)
}
