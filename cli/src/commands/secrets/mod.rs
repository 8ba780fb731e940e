//! `secret`, and `rotate secret-key`.

mod key;
mod list;
mod set;

use anyhow::Result;

use crate::args::Connection;
use crate::args::secrets::SecretCommand;
use crate::connect;
use crate::exit::Exit;
use crate::output::say;

pub(super) use key::rotate_key;

/// Runs a subcommand of `secret`.
pub(super) async fn secret(connection: &Connection, command: &SecretCommand) -> Result<Exit> {
    // Some of these wait for the other control hosts.
    let client = || connect::bulk_client(connection);
    match command {
        SecretCommand::Set(args) => set::set(client()?, args).await,
        SecretCommand::List(args) => list::list(&client()?, args).await,
        SecretCommand::Key(command) => key::key(connection, command).await,
        SecretCommand::Delete { name } => {
            client()?.delete_secret(&name.parse()?).await?;
            say!("Deleted the secret {name}");
            Ok(Exit::SUCCESS)
        }
        SecretCommand::Assign { name, stacks } => {
            client()?.assign_secret(&name.parse()?, stacks.clone()).await?;
            let owners = if stacks.is_empty() { "no stack".into() } else { stacks.join(", ") };
            say!("The secret {name} belongs to {owners}");
            Ok(Exit::SUCCESS)
        }
    }
}
