//! Following a rollout to its end, and then the children that it sets rolling.

use std::time::Duration;

use anyhow::{Result, bail};
use fleet_model::stack::{Catalog, Purpose, Rollout, Stack, StackName, Stacks, State};
use fleet_proto::v1::ListStacksResponse;
use tokio::time::sleep;
use tonic::Streaming;

use super::rollout::read;
use crate::client::Client;
use crate::output::rollouts::{self, Entry, Narrator};
use crate::output::{complain, json};
use crate::wait::RECONNECT_PAUSE;

/// A wait that is shorter than this is not worth a line.
const BRIEF: Duration = Duration::from_secs(3);

/// Says whether it ended as `goal`, and no child has failed. Waiting for promotion is no failure.
pub(super) async fn follow(
    client: &Client,
    name: &StackName,
    begun: &Rollout,
    goal: State,
    as_json: bool,
) -> Result<bool> {
    let (mut stream, mut outage) = (None, None);
    let mut narrator = Narrator::new(name, begun, as_json);
    loop {
        let listing = tokio::select! {
            listing = next(client, name, &mut stream) => listing,
            () = sleep(BRIEF), if narrator.has_obstacle() => {
                narrator.tell_obstacle();
                continue;
            }
        };
        let kin = match listing {
            Ok(kin) => kin,
            Err(error) if client.may_recover(&error, &mut outage) => {
                narrator.spinner.show(error.to_string());
                stream = None;
                sleep(RECONNECT_PAUSE).await;
                continue;
            }
            Err(error) => {
                bail!(
                    "{error:#}. That has not stopped the rollout; see `fleetctl rollout status {name}`"
                )
            }
        };
        outage = None;
        narrator.tell(&kin);
        let ours = kin
            .get(name)
            .and_then(|stack| stack.rollouts().find(|rollout| rollout.nonce == begun.nonce));
        let succeeded = match ours {
            None if begun.purpose == Purpose::Delete && !kin.contains_key(name) => true,
            None => bail!("{name} has been deleted, or has had many rollouts since"),
            Some(rollout) if rollout.state == State::Rolling && rollout.awaits_promotion() => true,
            Some(rollout) if rollout.state.is_live() => continue,
            Some(Rollout { state: State::Done, purpose, .. }) if purpose.declares() => {
                match judge_children(&kin, name) {
                    Some(have_followed) => have_followed,
                    None => continue,
                }
            }
            Some(rollout) => rollout.state == goal,
        };
        if as_json {
            let deleted = Rollout { state: State::Done, ..begun.clone() };
            json::print(&rollouts::rollout_json(ours.unwrap_or(&deleted)));
        }
        return Ok(succeeded);
    }
}

async fn next(
    client: &Client,
    name: &StackName,
    stream: &mut Option<Streaming<ListStacksResponse>>,
) -> Result<Stacks> {
    let stream = match stream {
        Some(stream) => stream,
        None => stream.insert(client.follow_stacks(name).await?),
    };
    let listing = client.next(stream).await?;
    // A record that cannot be read is not one that has been deleted.
    if !listing.stacks.contains_key(name.as_str())
        && let Some(damage) =
            listing.unreadable.iter().find(|line| line.contains(&format!("/{name} ")))
    {
        bail!("{damage}");
    }
    read(listing)
}

/// Whether none has failed to follow, or `None` while any is on its way.
pub(super) fn judge_children(kin: &Stacks, name: &StackName) -> Option<bool> {
    let descendants: Vec<_> =
        Catalog::descendants(kin, name).filter_map(|(child, _)| Entry::of(kin, child)).collect();

    let is_held_up = |stack: &Stack| {
        kin.values().any(|sibling| sibling.parent == stack.parent && sibling.is_following())
    };
    let is_on_its_way = |Entry { stack, .. }: &Entry| {
        let is_due = stack
            .parent
            .as_ref()
            .and_then(|parent| kin.get(parent))
            .is_some_and(|parent| stack.is_due(parent));
        (is_due && !is_held_up(stack))
            || (stack.is_following() && !stack.rollout.awaits_promotion())
    };
    if descendants.iter().any(is_on_its_way) {
        return None;
    }
    let mut have_followed = true;
    for entry @ Entry { name: child, stack, .. } in
        descendants.iter().filter(|entry| entry.is_behind)
    {
        let Rollout { purpose, state, .. } = stack.rollout;
        if stack.trouble.is_some()
            || (purpose == Purpose::Follow && matches!(state, State::Stalled | State::RolledBack))
        {
            complain!(
                "Error: the child {child} is {}. To try again: `fleetctl rollout retry {child}`",
                entry.detail()
            );
            have_followed = false;
        } else {
            complain!(
                "WARNING: the child {child} is {}; see `fleetctl rollout status {child}`",
                entry.detail()
            );
        }
    }
    Some(have_followed)
}
