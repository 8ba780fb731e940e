//! What fleetctl says of itself: help, version, completions and manual pages.

use std::path::Path;

use anyhow::{Context, Result};
use clap_complete::Shell;
use serde_json::json;

use crate::args::{Format, VERSION};
use crate::argv::grammar;
use crate::output::{self, json, say};

pub(crate) fn help() -> Result<bool> {
    output::print(format_args!("{}", grammar().render_help()));
    Ok(true)
}

pub(crate) fn version(format: &Format) -> Result<bool> {
    match format.json {
        true => json::print(&json!({"version": VERSION})),
        false => say!("fleetctl version {VERSION}"),
    }
    Ok(true)
}

pub(crate) fn completions(shell: Shell) -> Result<bool> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut grammar(), "fleetctl", &mut script);
    output::print(format_args!("{}", String::from_utf8(script)?));
    Ok(true)
}

pub(crate) fn pages(folder: &Path) -> Result<bool> {
    let written =
        std::fs::create_dir_all(folder).and_then(|()| clap_mangen::generate_to(grammar(), folder));
    written.with_context(|| format!("cannot write to {}", folder.display()))?;
    Ok(true)
}
