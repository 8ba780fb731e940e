//! Groups of flags that commands of several families take.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use fleet_model::parse_duration;

/// Whether to print for people or for programs.
#[derive(Args, Clone, Copy, Default)]
pub(crate) struct Format {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

impl Format {
    /// Output for people.
    pub const TEXT: Self = Self { json: false };
}

/// The flags of a command that prints a table.
#[derive(Args)]
pub(crate) struct Listing {
    /// The columns to print, with commas between them
    #[arg(long, value_name = "LIST", conflicts_with = "json")]
    pub fields: Option<String>,
    /// Leave out the header
    #[arg(long)]
    pub no_legend: bool,
    /// Print IDs and hashes whole
    #[arg(long, short = 'l')]
    pub full: bool,
    #[command(flatten)]
    pub format: Format,
}

/// Whether, and for how long, a command waits for its request to be carried out.
#[derive(Args, Default)]
pub(crate) struct Wait {
    /// Store the request and return at once
    #[arg(long)]
    no_block: bool,
    /// Stop waiting after this long, as in 90s or 5m. The request stands
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    timeout: Option<Duration>,
    /// Like --timeout, in steps of 2 s. 0 sets no limit, and less is --no-block
    #[arg(long, value_name = "N", default_value = "0", allow_negative_numbers = true)]
    block_attempts: i32,
}

impl Wait {
    /// Waits for at most `timeout`, if there is one.
    pub fn at_most(timeout: Option<Duration>) -> Self {
        Self { timeout, ..Self::default() }
    }

    /// Whether the command waits at all.
    pub fn blocks(&self) -> bool {
        !self.no_block && self.block_attempts >= 0
    }

    /// The shorter of the limits that `--timeout` and `--block-attempts` set.
    pub fn limit(&self) -> Option<Duration> {
        const TIME_PER_ATTEMPT: Duration = Duration::from_secs(2);
        let by_attempts = match u32::try_from(self.block_attempts) {
            Ok(attempts @ 1..) => Some(TIME_PER_ATTEMPT * attempts),
            _ => None,
        };
        by_attempts.into_iter().chain(self.timeout).min()
    }
}

/// The flags that run a command on a copy of the cluster.
#[derive(Args, Default)]
#[command(next_help_heading = "What if")]
pub(crate) struct Simulation {
    /// Say what would happen, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Work on this file, with no cluster
    #[arg(long, value_name = "FILE")]
    pub snapshot: Option<PathBuf>,
    /// Write the cluster as it would then be, for the next --snapshot
    #[arg(long, value_name = "FILE")]
    pub save: Option<PathBuf>,
}

/// What a command that changes the cluster acts on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    /// It acts on the cluster itself.
    Live,
    /// It acts on a copy, and says what would happen.
    DryRun,
}

impl Simulation {
    /// `--save` alone is refused, as its user may well believe that nothing real will change.
    pub fn mode(&self) -> Result<Mode> {
        if self.dry_run || self.snapshot.is_some() {
            return Ok(Mode::DryRun);
        }
        ensure!(self.save.is_none(), "--save needs --dry-run or --snapshot; nothing was changed");
        Ok(Mode::Live)
    }
}
