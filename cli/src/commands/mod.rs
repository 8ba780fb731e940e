//! One file for each family of commands.

mod access;
mod apply;
mod foresight;
mod import;
mod insight;
mod inspect;
mod lifecycle;
mod lint;
mod list;
mod logs;
mod manual;
mod metadata;
mod moves;
mod operations;
mod recovery;
mod remote;
mod rollout;
mod watch;

use std::process::ExitCode;

use anyhow::Result;
use fleet_model::stack::StackName;
use fleet_proto::v1::command::Verb;
use fleet_proto::v1::control_rollout_request::Control;

use crate::args::{
    Activate, Allocator, Cli, Command, Connection, Credential, Production, Rollout, Stack, Stacks,
    Submit, Wait,
};
use crate::client::Client;
use crate::output::complain;

pub(crate) const WRONG_COMMAND_LINE: u8 = 2;

pub(crate) async fn run(Cli { connection, command, .. }: Cli) -> Result<ExitCode> {
    let client = || Client::new(&connection);
    let Some(command) = &command else { return manual::help().map(exit_code) };
    let succeeded = match command {
        Command::Verify { .. }
        | Command::Submit(Submit { sign: true, .. })
        | Command::Load(Activate { submit: Submit { sign: true, .. }, .. })
        | Command::Start(Activate { submit: Submit { sign: true, .. }, .. }) => {
            complain!("WARNING: signing and verifying units is DEPRECATED, and nothing was done.");
            return Ok(WRONG_COMMAND_LINE.into());
        }
        Command::Submit(args) => {
            lifecycle::activate(&mut client()?, Verb::Submit, args, &Wait::default()).await
        }
        Command::Load(args) if args.what_if.is_asked()? => {
            foresight::activate(&connection, fleet_model::Verb::Load, args).await
        }
        Command::Start(args) if args.what_if.is_asked()? => {
            foresight::activate(&connection, fleet_model::Verb::Start, args).await
        }
        Command::Load(Activate { submit, wait, .. }) => {
            lifecycle::activate(&mut client()?, Verb::Load, submit, wait).await
        }
        Command::Start(Activate { submit, wait, .. }) => {
            lifecycle::activate(&mut client()?, Verb::Start, submit, wait).await
        }
        Command::Restart(args) if args.rolling => apply::restart(&mut client()?, args).await,
        Command::Restart(args) => lifecycle::restart(&mut client()?, &args.named).await,
        Command::Stop(args) => lifecycle::withdraw(&mut client()?, Verb::Stop, args).await,
        Command::Unload(args) => lifecycle::withdraw(&mut client()?, Verb::Unload, args).await,
        Command::Destroy(args) => lifecycle::withdraw(&mut client()?, Verb::Destroy, args).await,
        Command::Cat(args) => inspect::cat(&client()?, args).await,
        Command::Explain(args) => inspect::explain(&client()?, args).await,
        Command::ListMachines(args) => list::machines(&client()?, args).await,
        Command::ListUnits(args) => list::states(&client()?, args).await,
        Command::ListUnitFiles(args) => list::units(&client()?, args).await,
        Command::Metadata(args) => metadata::run(&client()?, args).await,
        Command::Allocator(command) => allocate(&connection, command).await,
        Command::Stacks(command) => roll(&mut client()?, command).await,
        Command::Production(command) => operate(&connection, command).await,
        Command::Import(args) => import::run(&client()?, &connection, args).await,
        Command::Status(args) => return logs::status(&client()?, &connection, args).await,
        Command::Journal(args) => return logs::journal(&client()?, &connection, args).await,
        Command::Ssh(args) => return remote::ssh(&client()?, &connection, args).await,
        Command::FdForward { socket } => remote::fd_forward(socket).await,
        Command::Lint(args) => lint::run(args).await,
        Command::Completions { shell } => manual::completions(*shell),
        Command::Man { folder } => manual::pages(folder),
        Command::Version(format) => manual::version(format),
    };
    succeeded.map(exit_code)
}

async fn allocate(connection: &Connection, command: &Allocator) -> Result<bool> {
    let client = || Client::new(connection);
    match command {
        Allocator::Cordon(args) => moves::cordon(connection, args, true).await,
        Allocator::Uncordon(args) => moves::cordon(connection, args, false).await,
        Allocator::Drain(args) => moves::drain(connection, args).await,
        Allocator::Move(args) => moves::relocate(connection, args).await,
        Allocator::Rebalance(args) => moves::rebalance(connection, args).await,
        Allocator::ListOperations(args) => operations::list(&client()?, args).await,
        Allocator::Operation(args) => operations::show(&mut client()?, args).await,
        Allocator::Cancel(args) => operations::cancel(&mut client()?, args).await,
        Allocator::Capacity(args) => foresight::capacity(connection, args).await,
        Allocator::Check(args) => foresight::check(connection, args).await,
        Allocator::Headroom(args) => foresight::headroom(connection, args).await,
        Allocator::Snapshot(what_if) => foresight::snapshot(connection, what_if).await,
    }
}

async fn roll(client: &mut Client, command: &Stacks) -> Result<bool> {
    match command {
        Stacks::Apply(args) => apply::apply(client, args).await,
        Stacks::Diff(args) => apply::diff(client, args).await,
        Stacks::Scale(args) => apply::scale(client, args).await,
        Stacks::Ignore(args) => rollout::ignore(client, args, true).await,
        Stacks::Unignore(args) => rollout::ignore(client, args, false).await,
        Stacks::Rollout(Rollout::Status(args)) => rollout::status(client, args).await,
        Stacks::Rollout(Rollout::Pause(args)) => rollout::pause(client, args).await,
        Stacks::Rollout(Rollout::Resume(args)) => {
            rollout::steer(client, args, Control::Resume).await
        }
        Stacks::Rollout(Rollout::Promote(args)) => {
            rollout::steer(client, args, Control::Promote).await
        }
        Stacks::Rollout(Rollout::Undo(args)) => rollout::undo(client, args).await,
        Stacks::Rollout(Rollout::Retry(args)) => rollout::retry(client, args).await,
        Stacks::Rollout(Rollout::History(args)) => rollout::history(client, args).await,
        Stacks::Stack(Stack::List(args)) => {
            rollout::list(client, args, StackName::is_declared).await
        }
        Stacks::Stack(Stack::Delete(args)) => apply::delete(client, args).await,
    }
}

async fn operate(connection: &Connection, command: &Production) -> Result<bool> {
    let client = Client::new(connection)?;
    match command {
        Production::Events(args) => insight::events(&client, args).await,
        Production::Doctor(format) => insight::doctor(&client.patient(), format).await,
        Production::Ui { port } => crate::ui::serve(client, *port).await,
        Production::JoinToken { control, expires } => {
            access::join_token(&client, *control, *expires).await
        }
        Production::RemoveMachine(args) => {
            access::remove_machine(&client.patient(), connection, args).await
        }
        Production::Credential(Credential::Issue(args)) => access::issue(&client, args).await,
        Production::Credential(Credential::List(args)) => access::list(&client, args).await,
        Production::Credential(Credential::Confirm { names }) => {
            access::confirm(&client, names).await
        }
        Production::Credential(Credential::Revoke { name }) => access::revoke(&client, name).await,
        Production::Backup { file } => recovery::backup(&client.patient(), file).await,
        Production::Restore(args) => recovery::restore(&client.patient(), args).await,
        Production::AcceptRewind => recovery::accept_rewind(&client).await,
        Production::ReclaimSpace => recovery::reclaim_space(&client.patient()).await,
    }
}

fn exit_code(succeeded: bool) -> ExitCode {
    if succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
