//! Seeing and steering rollouts: the rollout commands, stack list, ignore and unignore.

use anyhow::{Context, Result};
use fleet_model::UnitName;
use fleet_model::stack::{Rollout, Stack, StackName, Stacks, State};
use fleet_proto::v1::ListStacksResponse;
use fleet_proto::v1::control_rollout_request::Control;
use fleet_proto::v1::roll_request::{self, Order};

use super::apply::{begin, request};
use super::{list, watch};
use crate::args::{History, Listing, Retry, RolloutStatus, Steer, Subject, Undo, Units, Wait};
use crate::client::Client;
use crate::output::rollouts::{self, Entry};
use crate::output::table::{Field, Table};
use crate::output::{self, complain, json, say};
use crate::sources::Argument;
use crate::stack_file::{is_stack_file, load};

const STACK_FIELDS: &[Field<Entry>] = &[
    ("name", |entry, _| entry.name.to_string()),
    ("parent", |entry, _| entry.stack.parent.as_ref().map(ToString::to_string).unwrap_or_default()),
    ("current", |entry, _| entry.stack.current.map(|id| id.to_string()).unwrap_or_default()),
    ("latest", |entry, _| entry.stack.rollout.revision.to_string()),
    ("state", |entry, _| entry.stack.rollout.status().into()),
    ("progress", |entry, _| rollouts::progress(&entry.stack.rollout)),
    ("detail", |entry, _| entry.detail()),
];

/// A rollout, and whether its revision is the current one.
const HISTORY_FIELDS: &[Field<(Rollout, bool)>] = &[
    ("revision", |(rollout, _), _| rollout.revision.to_string()),
    ("created", |(rollout, _), _| output::time(rollout.created)),
    ("purpose", |(rollout, _), _| rollout.purpose.to_string()),
    ("state", |(rollout, _), _| rollout.status().into()),
    ("current", |(_, is_current), _| is_current.to_string()),
    ("detail", |(rollout, _), _| [&*rollout.problems, &rollout.warnings].concat().join("; ")),
];

pub(super) fn read(response: ListStacksResponse) -> Result<Stacks> {
    response
        .stacks
        .into_iter()
        .map(|(name, stack)| Ok((name.parse()?, Stack::try_from(stack)?)))
        .collect()
}

/// What a word on the command line names: a stack, its file, or else a unit.
pub(super) async fn subject(client: &Client, word: &str) -> Result<StackName> {
    if is_stack_file(word) {
        return Ok(load(word, &[]).await?.outline.name);
    }
    let as_unit = Argument::parse(word).map(|unit| StackName::of(&unit.name));
    let Ok(as_given) = word.parse::<StackName>() else { return as_unit };
    let known = client.stacks(None).await?.stacks;
    Ok(as_unit
        .ok()
        .filter(|unit| !known.contains_key(word) && known.contains_key(unit.as_str()))
        .unwrap_or(as_given))
}

async fn find(client: &Client, word: &str) -> Result<(Entry, Stacks)> {
    let name = subject(client, word).await?;
    let kin = read(client.stacks(Some(&name)).await?)?;
    Ok((Entry::of(&kin, &name).with_context(|| format!("there is no stack {name}"))?, kin))
}

pub(crate) async fn list(
    client: &Client,
    args: &Listing,
    is_shown: fn(&StackName) -> bool,
) -> Result<bool> {
    let table = Table::new(STACK_FIELDS, "name,parent,current,latest,state,detail", args)?;
    let mut response = client.stacks(None).await?;
    let (unreadable, stacks) = (std::mem::take(&mut response.unreadable), read(response)?);
    let rows: Vec<_> = stacks
        .keys()
        .filter(|name| is_shown(name))
        .filter_map(|name| Entry::of(&stacks, name))
        .collect();
    Ok(list::show(&table, &rows, Entry::json, &unreadable))
}

pub(crate) async fn status(client: &mut Client, args: &RolloutStatus) -> Result<bool> {
    let Some(word) = &args.name else { return list(client, &args.listing, |_| true).await };
    client.limit_to(args.timeout);
    let ((entry, kin), as_json) = (find(client, word).await?, args.listing.format.json);
    if args.follow {
        let from_the_start = rollouts::unbegun(&entry.stack.rollout);
        return watch::follow(client, &entry.name, &from_the_start, State::Done, as_json).await;
    }
    if as_json {
        json::print(&entry.json())
    } else {
        entry.show(&kin)
    }
    Ok(true)
}

pub(crate) async fn history(client: &Client, args: &History) -> Result<bool> {
    let table =
        Table::new(HISTORY_FIELDS, "revision,created,purpose,state,current,detail", &args.listing)?;
    let stack = find(client, &args.subject.name).await?.0.stack;
    let rows: Vec<_> = stack
        .rollouts()
        .map(|rollout| (rollout.clone(), stack.current == Some(rollout.revision)))
        .collect();
    let json = |(rollout, is_current): &(Rollout, bool)| {
        let mut json = rollouts::rollout_json(rollout);
        json["current"] = (*is_current).into();
        json
    };
    Ok(list::show(&table, &rows, json, &[]))
}

pub(crate) async fn pause(client: &Client, args: &Subject) -> Result<bool> {
    let name = subject(client, &args.name).await?;
    let rollout = client.control_rollout(&name, Control::Pause).await?.rollout;
    say!(
        "{} is paused. No more instances begin until `fleetctl rollout resume {name}`",
        rollouts::title(&name, &rollout)
    );
    Ok(true)
}

pub(crate) async fn steer(client: &mut Client, args: &Steer, control: Control) -> Result<bool> {
    let name = subject(client, &args.subject.name).await?;
    act(client, &name, control, &args.wait, false).await
}

async fn act(
    client: &mut Client,
    name: &StackName,
    control: Control,
    wait: &Wait,
    as_json: bool,
) -> Result<bool> {
    client.limit_to(wait.limit());
    let rollout = client.control_rollout(name, control).await?.rollout;
    let follows = wait.blocks() && rollout.state == State::Rolling;
    match as_json {
        true if follows => {}
        true => json::print(&rollouts::rollout_json(&rollout)),
        false if control == Control::Promote => {
            say!("{} is promoted, and is {}", rollouts::title(name, &rollout), rollout.status())
        }
        false => say!("{}", rollouts::standing(name, &rollout)),
    }
    let goal = if rollout.back { State::RolledBack } else { State::Done };
    if follows { watch::follow(client, name, &rollout, goal, as_json).await } else { Ok(true) }
}

pub(crate) async fn undo(client: &mut Client, args: &Undo) -> Result<bool> {
    let (Entry { name, stack, .. }, rolling) =
        (find(client, &args.subject.name).await?.0, &args.rolling);
    if !stack.rollout.state.is_open() || args.to.is_some() {
        let mut request =
            request(Order::Undo(roll_request::Undo { name: name.to_string(), to: args.to }));
        request.supersede = args.to.is_some();
        return begin(client, request, rolling).await;
    }
    if rolling.dry_run {
        say!("{} would put back what it has changed", rollouts::title(&name, &stack.rollout));
        return Ok(true);
    }
    if !rolling.pacing.settings().is_empty() {
        complain!("WARNING: a rollout that is under way goes back at its own pace");
    }
    act(client, &name, Control::Reverse, &rolling.wait, rolling.format.json).await
}

pub(crate) async fn retry(client: &mut Client, args: &Retry) -> Result<bool> {
    let Entry { name, stack, .. } = find(client, &args.subject.name).await?.0;
    let mut request = request(Order::Retry(name.to_string()));
    request.supersede = stack.rollout.state == State::Stalled && stack.rollout.purpose.declares();
    begin(client, request, &args.rolling).await
}

pub(crate) async fn ignore(client: &Client, args: &Units, ignored: bool) -> Result<bool> {
    let names: Vec<UnitName> =
        Argument::parse_all(&args.units)?.into_iter().map(|unit| unit.name).collect();
    client.set_ignored(names.iter().map(ToString::to_string).collect(), ignored).await?;
    let now = if ignored {
        "ignored by rollouts"
    } else {
        "no longer ignored; the next apply updates it"
    };
    names.iter().for_each(|name| say!("Unit {name} is {now}"));
    Ok(true)
}
