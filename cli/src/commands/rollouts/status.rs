//! `rollout status` and `rollout history`, and finding the stack that a word names.

use anyhow::{Context, Result};
use fleet_client::decode::StackStatus;
use fleet_client::{Client, decode};
use fleet_model::stack::{Rollout, StackName, Stacks, State};
use serde_json::Value;

use super::follow::follow;
use crate::args::Listing;
use crate::args::rollouts::{History, RolloutStatus};
use crate::exit::Exit;
use crate::input::{UnitArg, stack_file};
use crate::output::format::Length;
use crate::output::rollout_progress::initial_state;
use crate::output::rollouts;
use crate::output::table::{Field, Table, field};
use crate::output::{format, json};

const STACK_FIELDS: &[Field<StackStatus>] = &[
    field("name", |status, _| status.name.to_string()),
    field("parent", |status, _| format::or_empty(status.stack.parent.as_ref())),
    field("current", |status, _| format::or_empty(status.stack.current)),
    field("latest", |status, _| status.stack.rollout.revision.to_string()),
    field("state", |status, _| status.stack.rollout.status().into()),
    field("progress", |status, _| rollouts::progress(&status.stack.rollout)),
    field("detail", |status, _| status.detail()),
];

const HISTORY_FIELDS: &[Field<HistoryEntry>] = &[
    field("revision", |entry, _| entry.rollout.revision.to_string()),
    field("created", |entry, _| format::time(entry.rollout.created)),
    field("purpose", |entry, _| entry.rollout.purpose.to_string()),
    field("state", |entry, _| entry.rollout.status().into()),
    field("current", |entry, _| entry.is_current.to_string()),
    field("detail", |entry, _| entry.detail()),
    field("author", |entry, _| entry.rollout.note.author.clone()),
    field("commit", |entry, length| match length {
        Length::Short => entry.rollout.note.short_commit(),
        Length::Full => entry.rollout.note.commit.clone(),
    }),
    field("message", |entry, _| entry.rollout.note.message.clone()),
];

/// One row of `rollout history`.
struct HistoryEntry {
    rollout: Rollout,
    /// Whether its revision is the stack's current one.
    is_current: bool,
}

impl HistoryEntry {
    fn detail(&self) -> String {
        [self.rollout.problems.as_slice(), &self.rollout.warnings].concat().join("; ")
    }

    fn json(&self) -> Value {
        let mut value = rollouts::rollout_json(&self.rollout);
        value["current"] = self.is_current.into();
        value
    }
}

/// A stack that a word on the command line names.
pub(super) struct FoundStack {
    pub status: StackStatus,
    /// The stack, its parent and its descendants.
    pub related: Stacks,
}

/// What a word on the command line names: a stack, its file, or else a unit or a template that was
/// rolled out without a stack.
pub(crate) async fn stack_name(client: &Client, word: &str) -> Result<StackName> {
    if stack_file::is_stack_file(word) {
        return Ok(stack_file::load(word, &[]).await?.outline.name);
    }
    let as_unit = UnitArg::parse(word).map(|unit| StackName::of(&unit.name));
    let Ok(as_stack) = word.parse::<StackName>() else { return as_unit };
    // `web` may be a stack, or short for `web.service`. The stack wins if both or neither exist.
    let known = client.list_stacks(None).await?.stacks;
    match as_unit {
        Ok(unit) if !known.contains_key(word) && known.contains_key(unit.as_str()) => Ok(unit),
        _ => Ok(as_stack),
    }
}

/// Fetches the stack that the word names. It is an error if there is none.
pub(super) async fn find_stack(client: &Client, word: &str) -> Result<FoundStack> {
    let name = stack_name(client, word).await?;
    let related = decode::stacks(client.list_stacks(Some(&name)).await?.stacks)?;
    let status =
        StackStatus::of(&related, &name).with_context(|| format!("there is no stack {name}"))?;
    Ok(FoundStack { status, related })
}

/// Lists the stacks that `is_shown` chooses, each with its latest rollout.
pub(crate) async fn list(
    client: &Client,
    args: &Listing,
    is_shown: fn(&StackName) -> bool,
) -> Result<Exit> {
    let table = Table::new(STACK_FIELDS, "name,parent,current,latest,state,detail", args)?;
    let listing = client.list_stacks(None).await?;
    let stacks = decode::stacks(listing.stacks)?;
    let shown = stacks.keys().filter(|name| is_shown(name));
    let rows: Vec<_> = shown.filter_map(|name| StackStatus::of(&stacks, name)).collect();
    Ok(table.print(&rows, rollouts::status_json, &listing.unreadable))
}

/// Shows or follows one rollout, or with no name lists the latest of each.
pub(super) async fn status(mut client: Client, args: &RolloutStatus) -> Result<Exit> {
    let Some(word) = &args.name else { return list(&client, &args.listing, |_| true).await };
    let format = args.listing.format;
    client.set_time_limit(args.timeout);
    let FoundStack { status, related } = find_stack(&client, word).await?;
    if args.follow {
        // What has happened so far is printed too.
        let from_the_start = initial_state(&status.stack.rollout);
        return follow(&client, &status.name, &from_the_start, State::Done, format).await;
    }
    if format.json {
        json::print(&rollouts::status_json(&status));
    } else {
        rollouts::print_status(&status, &related);
    }
    Ok(Exit::SUCCESS)
}

/// Lists the rollouts that a stack remembers.
pub(super) async fn history(client: &Client, args: &History) -> Result<Exit> {
    let stack = find_stack(client, &args.subject.name).await?.status.stack;
    let mut default_fields = "revision,created,purpose,state,current,detail".to_owned();
    if stack.rollouts().any(|it| !it.note.commit.is_empty() || !it.note.message.is_empty()) {
        default_fields += ",commit,message";
    }
    let table = Table::new(HISTORY_FIELDS, &default_fields, &args.listing)?;
    let entries = stack.rollouts().map(|rollout| HistoryEntry {
        rollout: rollout.clone(),
        is_current: stack.current == Some(rollout.revision),
    });
    Ok(table.print(&entries.collect::<Vec<_>>(), HistoryEntry::json, &[]))
}
