//! `rollout pause`, `resume`, `promote`, `undo` and `retry`, and `ignore` and `unignore`.

use anyhow::Result;
use fleet_client::Client;
use fleet_client::decode::StackStatus;
use fleet_model::stack::{StackName, State};
use fleet_proto::v1::RollRequest;
use fleet_proto::v1::control_rollout_request::Control;
use fleet_proto::v1::roll_request::{self, Order};

use super::follow::follow;
use super::start::{request_for, start};
use super::status::{find_stack, stack_name};
use crate::args::rollouts::{Ignore, Proceed, Retry, RolloutName, Undo};
use crate::args::{Format, Wait};
use crate::exit::Exit;
use crate::input::UnitArg;
use crate::output::rollouts;
use crate::output::{complain, json, say};

/// Has a rollout begin no more instances.
pub(super) async fn pause(client: &Client, args: &RolloutName) -> Result<Exit> {
    let name = stack_name(client, &args.name).await?;
    let rollout = client.control_rollout(&name, Control::Pause).await?.rollout;
    let title = rollouts::title(&name, &rollout);
    say!("{title} is paused. No more instances begin until `fleetctl rollout resume {name}`");
    Ok(Exit::SUCCESS)
}

/// Goes on with a paused or stalled rollout.
pub(super) async fn resume(client: Client, args: &Proceed) -> Result<Exit> {
    let name = stack_name(&client, &args.subject.name).await?;
    control_and_follow(client, &name, Control::Resume, &args.wait, Format::TEXT).await
}

/// Lets a rollout go on past its canaries.
pub(super) async fn promote(client: Client, args: &Proceed) -> Result<Exit> {
    let name = stack_name(&client, &args.subject.name).await?;
    control_and_follow(client, &name, Control::Promote, &args.wait, Format::TEXT).await
}

/// Reverses the rollout that is under way, or else starts one to an earlier revision.
pub(super) async fn undo(client: Client, args: &Undo) -> Result<Exit> {
    let StackStatus { name, stack, .. } = find_stack(&client, &args.subject.name).await?.status;
    let options = &args.options;
    if args.to.is_some() || !stack.rollout.state.is_open() {
        let order = Order::Undo(roll_request::Undo { name: name.to_string(), to: args.to });
        let request = RollRequest { supersede: args.to.is_some(), ..request_for(order) };
        return start(client, request, options).await;
    }
    if options.dry_run {
        say!("{} would put back what it has changed", rollouts::title(&name, &stack.rollout));
        return Ok(Exit::SUCCESS);
    }
    if !options.pacing.policy().is_empty() {
        complain!("WARNING: a rollout that is under way goes back at its own pace");
    }
    control_and_follow(client, &name, Control::Reverse, &options.wait, options.format).await
}

/// Makes a stack's last change again, in place of that change's rollout if it has stalled.
pub(super) async fn retry(client: Client, args: &Retry) -> Result<Exit> {
    let StackStatus { name, stack, .. } = find_stack(&client, &args.subject.name).await?.status;
    let supersede = stack.rollout.state == State::Stalled && stack.rollout.purpose.declares();
    let request = RollRequest { supersede, ..request_for(Order::Retry(name.to_string())) };
    start(client, request, &args.options).await
}

/// Acts on a rollout, and unless told not to, follows it if it is then rolling.
async fn control_and_follow(
    mut client: Client,
    name: &StackName,
    control: Control,
    wait: &Wait,
    format: Format,
) -> Result<Exit> {
    client.set_time_limit(wait.limit());
    let rollout = client.control_rollout(name, control).await?.rollout;
    let will_follow = wait.blocks() && rollout.state == State::Rolling;
    if format.json {
        // There is one document, so it is printed either now or when the rollout has ended.
        if !will_follow {
            json::print(&rollouts::rollout_json(&rollout));
        }
    } else if control == Control::Promote {
        say!("{} is promoted, and is {}", rollouts::title(name, &rollout), rollout.status());
    } else {
        say!("{}", rollouts::state_sentence(name, &rollout));
    }
    if !will_follow {
        return Ok(Exit::SUCCESS);
    }
    let goal = if rollout.back { State::RolledBack } else { State::Done };
    follow(&client, name, &rollout, goal, format).await
}

/// Has rollouts skip units.
pub(crate) async fn ignore(client: &Client, args: &Ignore) -> Result<Exit> {
    let names = UnitArg::parse_names(&args.units)?;
    client.set_ignored(&names, true).await?;
    for name in names {
        say!("Unit {name} is ignored by rollouts");
    }
    Ok(Exit::SUCCESS)
}

/// Lets the next rollout update units again.
pub(crate) async fn unignore(client: &Client, args: &Ignore) -> Result<Exit> {
    let names = UnitArg::parse_names(&args.units)?;
    client.set_ignored(&names, false).await?;
    for name in names {
        say!("Unit {name} is no longer ignored; the next apply updates it");
    }
    Ok(Exit::SUCCESS)
}
