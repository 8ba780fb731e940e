//! The commands, with one module for each family. Their arguments are in `args/`, in a file of the
//! same name, unless the shared flags are all that they take.
//!
//! The crate's own documentation gives the steps for adding a command.

mod access;
mod apply;
mod artifacts;
mod backup;
mod capacity;
mod doctor;
mod events;
mod exec;
mod import;
mod jobs;
mod journal;
mod lint;
mod listing;
mod logs;
mod machines;
mod maintenance;
mod manual;
mod moves;
mod operations;
mod rollouts;
mod rotation;
mod secrets;
mod services;
mod ssh;
mod stacks;
mod top;
mod ui;
mod units;

use anyhow::Result;

use crate::args::{Cli, Command};
use crate::connect;
use crate::exit::Exit;

/// Runs the command. One that can also work on a `--snapshot` file is given the connection flags
/// in place of a client, as it may need none.
pub(crate) async fn run(cli: &Cli) -> Result<Exit> {
    let connection = &cli.connection;
    let client = || connect::client(connection);
    let bulk_client = || connect::bulk_client(connection);
    let Some(command) = &cli.command else { return manual::help() };
    match command {
        Command::Submit(args) => units::submit(&client()?, args).await,
        Command::Load(args) => units::load(connection, args).await,
        Command::Start(args) => units::start(connection, args).await,
        Command::Restart(args) if args.rolling => rollouts::restart(client()?, args).await,
        Command::Restart(args) => units::restart(client()?, &args.targets).await,
        Command::Stop(args) => units::stop(client()?, args).await,
        Command::Unload(args) => units::unload(client()?, args).await,
        Command::Destroy(args) => units::destroy(client()?, args).await,
        Command::Cat(args) => units::cat(&client()?, args).await,
        Command::Explain(args) => units::explain(&client()?, args).await,

        Command::ListMachines(args) => listing::machines(&client()?, args).await,
        Command::ListUnits(args) => listing::units(&client()?, args).await,
        Command::ListUnitFiles(args) => listing::unit_files(&client()?, args).await,

        Command::Status(args) => logs::status(&client()?, connection, args).await,
        Command::Journal(args) => journal::journal(&client()?, connection, args).await,
        Command::Top(args) => top::top(&client()?, args).await,
        Command::Exec(args) => exec::exec(&client()?, args).await,

        Command::Ssh(args) => ssh::ssh(&client()?, connection, args).await,
        Command::FdForward(args) => ssh::fd_forward(args).await,

        Command::Metadata(command) => machines::metadata(&client()?, command).await,
        Command::Cordon(args) => machines::cordon(connection, args).await,
        Command::Uncordon(args) => machines::uncordon(connection, args).await,
        Command::RemoveMachine(args) => machines::remove(&bulk_client()?, connection, args).await,

        Command::Drain(args) => moves::drain(connection, args).await,
        Command::Move(args) => moves::move_units(connection, args).await,
        Command::Rebalance(args) => moves::rebalance(connection, args).await,

        Command::ListOperations(args) => operations::list(&client()?, args).await,
        Command::Operation(args) => operations::show(client()?, args).await,
        Command::Cancel(args) => operations::cancel(client()?, args).await,

        Command::Capacity(args) => capacity::capacity(connection, args).await,
        Command::Check(args) => capacity::check(connection, args).await,
        Command::Headroom(args) => capacity::headroom(connection, args).await,
        Command::Snapshot(args) => capacity::snapshot(connection, args).await,

        Command::Apply(args) => apply::apply(client()?, args).await,
        Command::Diff(args) => apply::diff(connection, args).await,
        Command::Scale(args) => stacks::scale(client()?, args).await,
        Command::Stack(command) => stacks::stack(client()?, command).await,
        Command::Run(args) => jobs::run(&client()?, args).await,
        Command::Runs(args) => jobs::runs(&client()?, args).await,
        Command::Jobs(args) => jobs::jobs(&client()?, args).await,
        Command::Services(args) => services::services(&client()?, args).await,
        Command::Secret(command) => secrets::secret(connection, command).await,
        Command::Artifact(command) => artifacts::artifact(command).await,

        Command::Rollout(command) => rollouts::rollout(client()?, command).await,
        Command::Ignore(args) => rollouts::ignore(&client()?, args).await,
        Command::Unignore(args) => rollouts::unignore(&client()?, args).await,

        Command::Events(args) => events::events(&client()?, args).await,
        Command::Doctor(format) => doctor::doctor(&bulk_client()?, *format).await,
        Command::Ui(args) => ui::ui(client()?, args).await,

        Command::JoinToken(args) => access::join_token(&client()?, args).await,
        Command::Credential(command) => access::credential(connection, command).await,
        Command::Rotate(command) => rotation::rotate(client()?, command).await,

        Command::Backup(args) => backup::backup(&bulk_client()?, args).await,
        Command::Restore(args) => backup::restore(&bulk_client()?, args).await,

        Command::AcceptRewind => maintenance::accept_rewind(&client()?).await,
        Command::ReclaimSpace => maintenance::reclaim_space(&bulk_client()?).await,

        Command::Lint(args) => lint::lint(args).await,
        Command::Import(args) => import::import(&client()?, connection, args).await,

        Command::Completions(args) => manual::completions(args),
        Command::Man(args) => manual::pages(args),
        Command::Version(format) => manual::version(*format),
    }
}
