//! The command line of the commands that secure, watch and recover a cluster.

use std::path::PathBuf;

use clap::{Args, Subcommand};

use super::{Format, examples};

#[derive(Subcommand)]
pub(crate) enum Production {
    /// Save all units, placements, stacks and settings to a file
    #[command(after_help = examples!("backup /var/backups/fleet.jsonl", "backup - | gzip >fleet.jsonl.gz"))]
    Backup {
        /// Or - for standard output
        file: PathBuf,
    },
    /// Put a backup into a cluster whose etcd is empty or rewound
    #[command(after_help = examples!("restore --dry-run fleet.jsonl", "restore fleet.jsonl"))]
    Restore(Restore),
    /// Have machines follow an etcd that has gone back in time. Units may be stopped
    #[command(after_help = examples!("accept-rewind"))]
    AcceptRewind,
}

#[derive(Args)]
pub(crate) struct Restore {
    /// Or - for standard input
    pub file: PathBuf,
    /// Check it, say what it would disturb, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Go on though running units would be stopped or restarted
    #[arg(long)]
    pub force: bool,
    #[command(flatten)]
    pub format: Format,
}
