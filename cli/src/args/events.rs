//! The arguments of `events`.

use clap::Args;

use super::common::Format;

/// The arguments of `events`.
#[derive(Args)]
pub(crate) struct Events {
    /// Only those of this unit, or of this template's instances
    pub unit: Option<String>,
    /// Only those of this machine: a hostname, an ID or the start of one
    #[arg(long)]
    pub machine: Option<String>,
    /// Only what this credential or local user has done
    #[arg(long, value_name = "NAME")]
    pub user: Option<String>,
    /// How many recent ones to print
    #[arg(long, value_name = "N", default_value = "100")]
    pub lines: u32,
    /// Go on printing new ones. With --json, each is then a line
    #[arg(long, short = 'f')]
    pub follow: bool,
    #[command(flatten)]
    pub format: Format,
}
