//! Reads and renders stack files in the sandbox.

pub(crate) mod child;
mod messages;

use std::fmt::Display;

use fleet_model::stack::{InvalidStack, Outline, Rendered, Source, StackError, Vars};
use fleet_proto::vars_as_json;
use prost::Message;

use crate::sandbox::{self, Failure};
use messages::{Reply, Request, Task};

/// The hidden subcommand with which the program is started as the child.
pub(crate) const SUBCOMMAND: &str = "render-stack";

/// Reads a stack's name, parent and list of files. TOML alone can exhaust a stack or memory.
pub async fn outline(source: &Source) -> Result<Outline, StackError> {
    let reply = ask(Task::Outline, source, &Vars::new()).await?;
    reply.outline.try_into().map_err(|error| unavailable(source, error))
}

/// Renders a stack with the variables that it inherits from its parent.
pub async fn render(source: &Source, inherited: &Vars) -> Result<Rendered, StackError> {
    let reply = ask(Task::Render, source, inherited).await?;
    reply.rendered.try_into().map_err(|error| unavailable(source, error))
}

/// Checks as much of a child stack as does not depend on its parent's variables.
pub async fn check_without_parent(source: &Source) -> Result<(), StackError> {
    ask(Task::CheckWithoutParent, source, &Vars::new()).await?;
    Ok(())
}

/// Has a child do the task, and returns its reply unless that is a refusal.
async fn ask(task: Task, source: &Source, inherited: &Vars) -> Result<Reply, StackError> {
    // A request to the API may be many times the limit, so it is refused before it is copied.
    source.check_size()?;
    let request = Request {
        task: task.into(),
        source: source.clone().into(),
        inherited: vars_as_json(inherited),
    };
    let reply = match sandbox::run(SUBCOMMAND, &request.encode_to_vec()).await {
        Ok(reply) => Reply::decode(&reply[..]).map_err(|error| unavailable(source, error))?,
        Err(Failure::Host(why)) => return Err(unavailable(source, why)),
        Err(Failure::Input { place, fault }) => {
            let place = place.as_ref().unwrap_or(&source.origin);
            return Err(InvalidStack(format!("{place}: {fault}")).into());
        }
    };
    match reply.refusal {
        Some(why) => Err(InvalidStack(why).into()),
        None => Ok(reply),
    }
}

fn unavailable(source: &Source, why: impl Display) -> StackError {
    StackError::Unavailable(format!("cannot render {} just now: {why}", source.origin))
}
