//! What fleetctl says of itself: its help, `version`, `completions` and `man`.

use anyhow::{Context, Result};
use serde_json::json;

use crate::args::manual::{Completions, Man};
use crate::args::{Format, VERSION};
use crate::argv::grammar;
use crate::exit::Exit;
use crate::output::{self, json, say};

/// Prints the help, for a command line with no command.
pub(super) fn help() -> Result<Exit> {
    output::print(grammar().render_help().to_string().as_str());
    Ok(Exit::SUCCESS)
}

/// Prints the version.
pub(super) fn version(format: Format) -> Result<Exit> {
    if format.json {
        json::print(&json!({"version": VERSION}));
    } else {
        say!("fleetctl version {VERSION}");
    }
    Ok(Exit::SUCCESS)
}

/// Prints a shell's completion script.
pub(super) fn completions(args: &Completions) -> Result<Exit> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut grammar(), "fleetctl", &mut script);
    output::print(String::from_utf8(script)?.as_str());
    Ok(Exit::SUCCESS)
}

/// Writes a manual page for each command.
pub(super) fn pages(Man { folder }: &Man) -> Result<Exit> {
    let cannot_write = || format!("cannot write to {}", folder.display());
    std::fs::create_dir_all(folder).with_context(cannot_write)?;
    clap_mangen::generate_to(grammar(), folder).with_context(cannot_write)?;
    Ok(Exit::SUCCESS)
}
