//! The commands that begin a rollout: apply, diff, scale, restart --rolling and stack delete.

use anyhow::{Context, Result, bail, ensure};
use fleet_model::check;
use fleet_model::stack::{Revision, Rollout, StackName, State};
use fleet_proto::v1::RollRequest;
use fleet_proto::v1::roll_request::{self, EarlierValues, Order};

use super::watch;
use crate::args::{Apply, Delete, Diff, Input, Restart, Rolling, Scale, Wait};
use crate::client::Client;
use crate::output::diff::Changes;
use crate::output::{complain, json, problems, rollouts, say};
use crate::sources::{Argument, SystemdRefusals, review_for_systemd};
use crate::stack_file::{is_stack_file, load};

pub(crate) async fn apply(client: &mut Client, args: &Apply) -> Result<bool> {
    let request = RollRequest { supersede: args.supersede, ..read(&args.input).await? };
    begin(client, request, &args.rolling).await
}

pub(crate) async fn diff(client: &Client, args: &Diff) -> Result<bool> {
    let request = RollRequest { dry_run: true, ..read(&args.input).await? };
    send(client, request, &Wait::default(), args.format.json).await
}

pub(crate) async fn scale(client: &mut Client, args: &Scale) -> Result<bool> {
    let argument = Argument::parse(&args.template)?;
    let is_stored = !client.units([&argument.name]).await?.is_empty();
    let contents = if is_stored { None } else { unit_text(&argument)? };
    let scale =
        roll_request::Scale { template: argument.name.to_string(), count: args.count, contents };
    begin(client, request(Order::Scale(scale)), &args.rolling).await
}

/// One rollout for each template or lone unit, in turn, stopping at the first failure.
pub(crate) async fn restart(client: &mut Client, args: &Restart) -> Result<bool> {
    let wait = &args.named.wait;
    client.limit_to(wait.limit());
    let mut batches: Vec<(StackName, Vec<String>)> = Vec::new();
    for Argument { name, .. } in Argument::parse_all(&args.named.units)? {
        match batches.iter_mut().find(|(subject, _)| *subject == StackName::of(&name)) {
            Some((_, units)) => units.push(name.to_string()),
            None => batches.push((StackName::of(&name), vec![name.to_string()])),
        }
    }
    ensure!(!batches.is_empty(), "name a unit, or a template such as web@.service");
    let orders =
        batches.into_iter().map(|(_, units)| Order::Restart(roll_request::Restart { units }));
    let requests: Vec<_> = orders
        .map(|order| RollRequest { policy: args.pacing.settings(), ..request(order) })
        .collect();
    for later in &requests[1..] {
        client.roll(RollRequest { dry_run: true, ..later.clone() }).await?;
    }
    for request in requests {
        if !send(client, request, wait, false).await? {
            return Ok(false);
        }
    }
    Ok(true)
}

pub(crate) async fn delete(client: &mut Client, args: &Delete) -> Result<bool> {
    let name = super::rollout::subject(client, &args.name).await?.to_string();
    begin(
        client,
        request(Order::Delete(roll_request::Delete { name, cascade: args.cascade })),
        &args.rolling,
    )
    .await
}

pub(super) fn request(order: Order) -> RollRequest {
    RollRequest { order: Some(order), ..RollRequest::default() }
}

async fn read(input: &Input) -> Result<RollRequest> {
    let Input { file, set, adopt, reuse_values, reset_values } = input;
    let earlier_values = match (reuse_values, reset_values) {
        (true, _) => EarlierValues::Keep,
        (_, true) => EarlierValues::Drop,
        _ => EarlierValues::Unspecified,
    };
    if is_stack_file(file) {
        let source = load(file, set).await?.source;
        return Ok(RollRequest {
            adopt: *adopt,
            earlier_values: earlier_values.into(),
            ..request(Order::Apply(source.into()))
        });
    }
    ensure!(
        set.is_empty() && !adopt && earlier_values == EarlierValues::Unspecified,
        "--set, --reuse-values, --reset-values and --adopt are for stack files, which end in .toml"
    );
    let argument = Argument::parse(file)?;
    let contents = unit_text(&argument)?;
    let contents = contents.with_context(|| {
        format!(
            "there is no file {}; give a unit file, or a stack file that ends in .toml",
            argument.path.display()
        )
    })?;
    Ok(request(Order::Update(roll_request::Update { name: argument.name.to_string(), contents })))
}

/// The local file, if there is one, once its problems have been shown.
fn unit_text(argument: &Argument) -> Result<Option<String>> {
    let Some(text) = argument.local_text()? else { return Ok(None) };
    let checked = check(&argument.name, &text.contents);
    let advice = review_for_systemd(&argument.name, &text.contents, SystemdRefusals::Warn);
    checked.problems.iter().chain(&advice).for_each(|problem| problems::show(problem, &text));
    if checked.spec.is_none() {
        bail!("{} cannot be used; nothing was changed", text.origin);
    }
    Ok(Some(text.contents))
}

pub(super) async fn begin(
    client: &mut Client,
    request: RollRequest,
    rolling: &Rolling,
) -> Result<bool> {
    client.limit_to(rolling.wait.limit());
    let request =
        RollRequest { dry_run: rolling.dry_run, policy: rolling.pacing.settings(), ..request };
    send(client, request, &rolling.wait, rolling.format.json).await
}

async fn send(client: &Client, request: RollRequest, wait: &Wait, as_json: bool) -> Result<bool> {
    let (dry_run, restarts) = (request.dry_run, matches!(request.order, Some(Order::Restart(_))));
    let response = client.roll(request).await?;
    response.warnings.iter().for_each(|warning| complain!("WARNING: {warning}"));
    let (name, revision): (StackName, Revision) =
        (response.name.parse()?, response.revision.unwrap_or_default().try_into()?);
    let children = response
        .children
        .into_iter()
        .map(|(child, revision)| Ok((child.parse()?, revision.try_into()?)));
    let children = children.collect::<Result<Vec<_>>>()?;
    let changes = Changes {
        variables: &response.variables,
        children: &children,
        name: &name,
        revision: &revision,
        ignored: &response.ignored,
        unfinished: &response.unfinished,
        restarts,
    };
    let rollout = response.rollout.map(Rollout::try_from).transpose()?;
    match (&rollout, as_json) {
        (_, true) if dry_run => json::print(&changes.json()),
        (None, true) => json::print(&rollouts::no_rollout_json()),
        (_, false) if dry_run => changes.show(),
        (None, false) => say!("Nothing to do for {name}: {}", changes.summary()),
        (Some(rollout), true) if !wait.blocks() => json::print(&rollouts::rollout_json(rollout)),
        (Some(rollout), false) => {
            say!("{}: {}", rollouts::title(&name, rollout), changes.summary())
        }
        (Some(_), true) => {}
    }
    match rollout {
        _ if dry_run || !wait.blocks() => Ok(true),
        _ if !super::lifecycle::await_destroyed(client, &response.destroyed).await? => Ok(false),
        Some(rollout) => watch::follow(client, &name, &rollout, State::Done, as_json).await,
        // Repeating a command must not make a child's failure pass for success.
        None if revision.source.is_some() => {
            let kin = super::rollout::read(client.stacks(Some(&name)).await?)?;
            Ok(watch::judge_children(&kin, &name).unwrap_or(true))
        }
        None => Ok(true),
    }
}
