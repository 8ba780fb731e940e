//! `rollout`, `ignore`, `unignore` and `restart --rolling`, and starting and following a rollout
//! for any command that needs one.

mod control;
mod follow;
mod start;
mod status;

use anyhow::Result;
pub(super) use control::{ignore, unignore};
use fleet_client::Client;
pub(super) use follow::follow;
pub(super) use start::{Difference, preview, request_for, restart, send, start};
pub(super) use status::{list, stack_name};

use crate::args::rollouts::RolloutCommand;
use crate::exit::Exit;

/// Runs a subcommand of `rollout`.
pub(super) async fn rollout(client: Client, command: &RolloutCommand) -> Result<Exit> {
    match command {
        RolloutCommand::Status(args) => status::status(client, args).await,
        RolloutCommand::History(args) => status::history(&client, args).await,
        RolloutCommand::Pause(args) => control::pause(&client, args).await,
        RolloutCommand::Resume(args) => control::resume(client, args).await,
        RolloutCommand::Promote(args) => control::promote(client, args).await,
        RolloutCommand::Undo(args) => control::undo(client, args).await,
        RolloutCommand::Retry(args) => control::retry(client, args).await,
    }
}
