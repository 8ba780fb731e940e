//! One file for each family of commands.

mod inspect;
mod lifecycle;
mod list;

use std::process::ExitCode;

use anyhow::Result;
use fleet_proto::v1::command::Verb;

use crate::args::{Cli, Command, Wait};
use crate::client::Client;

pub(crate) async fn run(cli: Cli) -> Result<ExitCode> {
    let client = &mut Client::new(&cli.connection)?;
    let succeeded = match &cli.command {
        Command::Submit(args) => {
            lifecycle::activate(client, Verb::Submit, args, &Wait::default()).await
        }
        Command::Load(args) => {
            lifecycle::activate(client, Verb::Load, &args.submit, &args.wait).await
        }
        Command::Start(args) => {
            lifecycle::activate(client, Verb::Start, &args.submit, &args.wait).await
        }
        Command::Restart(args) => lifecycle::restart(client, args).await,
        Command::Stop(args) => lifecycle::withdraw(client, Verb::Stop, args).await,
        Command::Unload(args) => lifecycle::withdraw(client, Verb::Unload, args).await,
        Command::Destroy(args) => lifecycle::withdraw(client, Verb::Destroy, args).await,
        Command::Cat(args) => inspect::cat(client, args).await,
        Command::Explain(args) => inspect::explain(client, args).await,
        Command::ListMachines(args) => list::machines(client, args).await,
        Command::ListUnits(args) => list::states(client, args).await,
        Command::ListUnitFiles(args) => list::units(client, args).await,
    };
    Ok(if succeeded? { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
