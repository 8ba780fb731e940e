//! Renders a unit's live files in the sandbox. The messages are JSON.

use std::io;

use fleet_model::stack::Progress;
use fleet_model::{LiveInput, LiveOutput, render_live_files};

use crate::sandbox::{self, Failure};

/// The hidden subcommand with which the program is started as the child.
pub(crate) const SUBCOMMAND: &str = "render-live-files";

/// The child has given no answer. This says why, and names the file if that is to blame.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NoAnswer(String);

/// Has a child render the files.
pub async fn render(input: &LiveInput) -> Result<LiveOutput, NoAnswer> {
    let garbled = |error: serde_json::Error| NoAnswer(error.to_string());
    let request = serde_json::to_vec(input).map_err(garbled)?;
    match sandbox::run(SUBCOMMAND, &request).await {
        Ok(reply) => serde_json::from_slice(&reply).map_err(garbled),
        Err(Failure::Host(why)) => Err(NoAnswer(why)),
        Err(Failure::Input { place, fault }) => {
            Err(NoAnswer(format!("{}: {fault}", place.unwrap_or("a live file".into()))))
        }
    }
}

/// What the child does.
pub(crate) fn answer(request: &[u8], progress: Progress) -> io::Result<Vec<u8>> {
    Ok(serde_json::to_vec(&render_live_files(serde_json::from_slice(request)?, progress))?)
}
