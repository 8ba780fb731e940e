//! The arguments of `status` and `journal`.

use clap::Args;

use super::common::Format;
use super::ssh::SshPort;

/// Which machines to ask, and how to reach them.
#[derive(Args)]
pub(crate) struct Target {
    /// Only on this machine, as for a global: a hostname, an ID or the start of one
    #[arg(long)]
    pub machine: Option<String>,
    /// Go by SSH, though the API could answer
    #[arg(long)]
    pub ssh: bool,
    #[command(flatten)]
    pub port: SshPort,
}

/// The arguments of `status`.
#[derive(Args)]
pub(crate) struct Status {
    #[arg(value_name = "UNIT")]
    pub units: Vec<String>,
    #[command(flatten)]
    pub target: Target,
    #[command(flatten)]
    pub format: Format,
}

/// The arguments of `journal`.
#[derive(Args)]
pub(crate) struct Journal {
    pub unit: String,
    /// How many recent lines to print
    #[arg(long, value_name = "N", default_value = "10")]
    pub lines: u32,
    /// Go on printing new lines
    #[arg(long, short = 'f')]
    pub follow: bool,
    /// By SSH, run journalctl through sudo
    #[arg(long)]
    pub sudo: bool,
    /// journalctl's output mode
    #[arg(long, value_name = "MODE", default_value = "short", conflicts_with = "json")]
    pub output: String,
    #[command(flatten)]
    pub target: Target,
    #[command(flatten)]
    pub format: Format,
}
