//! What the child does with a stack.

use std::io;

use fleet_model::stack::{self, InvalidStack, Progress, Source, Vars};
use fleet_proto::parse_vars;
use prost::Message;

use super::messages::{Reply, Request, Task};

/// A message may quote a value of any size, and the leader stores a child stack's error in etcd.
const MAX_MESSAGE_BYTES: usize = 8 * 1024;
/// This many of the longest warnings still fit in a reply.
const MAX_WARNINGS: usize = 200;

/// Decodes a request, does its task, and encodes the reply.
pub(crate) fn answer(request: &[u8], progress: Progress) -> io::Result<Vec<u8>> {
    let request = Request::decode(request)?;
    let task = request.task();
    let source = Source::try_from(request.source).map_err(io::Error::other)?;
    progress(&source.origin);
    let inherited = parse_vars(request.inherited).map_err(io::Error::other)?;

    let reply = match perform(task, &source, &inherited, progress) {
        Ok(reply) => reply,
        Err(InvalidStack(why)) => Reply { refusal: Some(shorten(why)), ..Reply::default() },
    };
    Ok(reply.encode_to_vec())
}

fn perform(
    task: Task,
    source: &Source,
    inherited: &Vars,
    progress: Progress,
) -> Result<Reply, InvalidStack> {
    let mut reply = Reply::default();
    match task {
        Task::Outline => reply.outline = source.outline()?.into(),
        Task::Render => {
            let mut rendered = stack::render(source, inherited, progress)?;
            rendered.warnings = shorten_all(rendered.warnings);
            reply.rendered = rendered.into();
        }
        Task::CheckWithoutParent => stack::check_without_parent(source, progress)?,
    }
    Ok(reply)
}

/// Limits both the number of warnings and the length of each.
fn shorten_all(warnings: Vec<String>) -> Vec<String> {
    let left_out = warnings.len().saturating_sub(MAX_WARNINGS);
    let mut shown: Vec<_> = warnings.into_iter().take(MAX_WARNINGS).map(shorten).collect();
    if left_out > 0 {
        shown.push(format!("{left_out} more warnings are not shown"));
    }
    shown
}

/// Cuts a long message at the first character boundary past the limit.
fn shorten(mut message: String) -> String {
    if let Some((cut, _)) = message.char_indices().find(|(at, _)| *at >= MAX_MESSAGE_BYTES) {
        message.truncate(cut);
        message.push('…');
    }
    message
}
