//! Starting a rollout, and `restart --rolling`.

use anyhow::{Result, ensure};
use fleet_client::plan::Plan;
use fleet_client::{Client, decode};
use fleet_model::UnitName;
use fleet_model::stack::{Rollout, StackName, State};
use fleet_proto::v1::RollRequest;
use fleet_proto::v1::roll_request::{self, Order};

use super::follow::{follow, judge_children};
use crate::args::rollouts::RolloutOptions;
use crate::args::units::Restart;
use crate::args::{Format, Wait};
use crate::commands::units::wait_until_destroyed;
use crate::exit::Exit;
use crate::input::UnitArg;
use crate::output::{complain, diff, json, rollouts, say};

/// A request with that order, and no options.
pub(crate) fn request_for(order: Order) -> RollRequest {
    RollRequest { order: Some(order), ..RollRequest::default() }
}

/// Sends the request with the options that the user gave. `--timeout` counts from here.
pub(crate) async fn start(
    mut client: Client,
    request: RollRequest,
    options: &RolloutOptions,
) -> Result<Exit> {
    client.set_time_limit(options.wait.limit());
    let request =
        RollRequest { dry_run: options.dry_run, policy: options.pacing.policy(), ..request };
    send(&client, request, &options.wait, options.format).await
}

/// Runs one rollout for each template or lone unit, in turn, and ends at the first failure.
pub(crate) async fn restart(mut client: Client, args: &Restart) -> Result<Exit> {
    let wait = &args.targets.wait;
    client.set_time_limit(wait.limit());
    let names = UnitArg::parse_names(&args.targets.units)?;
    ensure!(!names.is_empty(), "name a unit, or a template such as web@.service");

    let mut requests = Vec::new();
    for units in group_by_template(&names) {
        let order = Order::Restart(roll_request::Restart { units });
        requests.push(RollRequest { policy: args.pacing.policy(), ..request_for(order) });
    }
    // A mistake in a later request is found before the first has restarted anything.
    for later in &requests[1..] {
        client.roll(RollRequest { dry_run: true, ..later.clone() }).await?;
    }
    for request in requests {
        let exit = send(&client, request, wait, Format::TEXT).await?;
        if exit.is_failure() {
            return Ok(exit);
        }
    }
    Ok(Exit::SUCCESS)
}

/// The names, with each template's instances together, in the order of their first mention.
fn group_by_template(names: &[UnitName]) -> Vec<Vec<String>> {
    let mut groups: Vec<(StackName, Vec<String>)> = Vec::new();
    for name in names {
        let template = StackName::of(name);
        match groups.iter_mut().find(|(other, _)| *other == template) {
            Some((_, units)) => units.push(name.to_string()),
            None => groups.push((template, vec![name.to_string()])),
        }
    }
    groups.into_iter().map(|(_, units)| units).collect()
}

/// Sends the request as it is, prints the answer, and unless told not to, follows the rollout.
pub(crate) async fn send(
    client: &Client,
    request: RollRequest,
    wait: &Wait,
    format: Format,
) -> Result<Exit> {
    if request.dry_run {
        preview(client, request, format).await?;
        return Ok(Exit::SUCCESS);
    }
    let Answer { plan, rollout, destroyed } = Answer::to(client, request).await?;
    print_started(&plan, rollout.as_ref(), wait, format);
    if !wait.blocks() {
        return Ok(Exit::SUCCESS);
    }
    let exit = wait_until_destroyed(client, &destroyed).await?;
    if exit.is_failure() {
        return Ok(exit);
    }
    match rollout {
        Some(rollout) => follow(client, &plan.name, &rollout, State::Done, format).await,
        // Repeating a command must not make a child's failure pass for success.
        None if plan.revision.source.is_some() => {
            let related = decode::stacks(client.list_stacks(Some(&plan.name)).await?.stacks)?;
            Ok(judge_children(&related, &plan.name).unwrap_or(Exit::SUCCESS))
        }
        None => Ok(Exit::SUCCESS),
    }
}

/// Whether a request would begin a rollout.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Difference {
    None,
    Some,
}

/// Prints what the request would do.
pub(crate) async fn preview(
    client: &Client,
    request: RollRequest,
    format: Format,
) -> Result<Difference> {
    let answer = Answer::to(client, RollRequest { dry_run: true, ..request }).await?;
    if format.json {
        json::print(&diff::plan_json(&answer.plan));
    } else {
        diff::print_plan(&answer.plan);
    }
    Ok(if answer.rollout.is_some() { Difference::Some } else { Difference::None })
}

/// fleetd's answer to a request for a rollout.
struct Answer {
    plan: Plan,
    /// There is none if there is nothing to do.
    rollout: Option<Rollout>,
    /// The units that were deleted with no rollout, as etcd was full. They may still be stopping.
    destroyed: Vec<String>,
}

impl Answer {
    /// Sends the request, and prints the warnings.
    async fn to(client: &Client, request: RollRequest) -> Result<Self> {
        let restarts = matches!(request.order, Some(Order::Restart(_)));
        let has_message = !request.message.trim().is_empty();
        let mut response = client.roll(request).await?;
        for warning in &response.warnings {
            complain!("WARNING: {warning}");
        }
        let rollout = response.rollout.take().map(Rollout::try_from).transpose()?;
        if has_message && rollout.as_ref().is_some_and(|it| it.note.message.is_empty()) {
            complain!("WARNING: this fleetd is too old to record --message");
        }
        let destroyed = std::mem::take(&mut response.destroyed);
        Ok(Self { plan: Plan { restarts, ..Plan::decode(response)? }, rollout, destroyed })
    }
}

fn print_started(plan: &Plan, rollout: Option<&Rollout>, wait: &Wait, format: Format) {
    let name = &plan.name;
    match rollout {
        None if format.json => json::print(&rollouts::no_rollout_json()),
        None => say!("Nothing to do for {name}: {}", plan.summary()),
        // There is one document, and it is printed when the rollout has ended.
        Some(_) if format.json && wait.blocks() => {}
        Some(rollout) if format.json => json::print(&rollouts::rollout_json(rollout)),
        Some(rollout) => say!("{}: {}", rollouts::title(name, rollout), plan.summary()),
    }
}
