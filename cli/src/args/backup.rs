//! The arguments of `backup` and `restore`.

use std::path::PathBuf;

use clap::Args;

use super::common::Format;

/// The arguments of `backup`.
#[derive(Args)]
pub(crate) struct Backup {
    /// Or - for standard output
    pub file: PathBuf,
}

/// The arguments of `restore`.
#[derive(Args)]
pub(crate) struct Restore {
    /// Or - for standard input
    pub file: PathBuf,
    /// Check it, say what it would disturb, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Go on though running units would be, or may be, stopped or restarted
    #[arg(long)]
    pub force: bool,
    #[command(flatten)]
    pub format: Format,
}
