//! The arguments of `status` and `journal`.

use clap::Args;
use fleet_model::WallTime;

use super::common::Format;
use super::filter::UnitFilter;
use super::since::parse_since;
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
#[command(mut_arg("units", |units| units.required_unless_present("stack")))]
pub(crate) struct Journal {
    #[command(flatten)]
    pub filter: UnitFilter,
    /// How many recent lines to print [default: 10, or with --since, all up to 10000]
    #[arg(long, short = 'n', value_name = "N")]
    pub lines: Option<u32>,
    /// Only lines since then: 10m, "2h ago", today, 14:30 or "2026-03-01 14:30"
    #[arg(long, value_name = "TIME", value_parser = parse_since, allow_hyphen_values = true)]
    pub since: Option<WallTime>,
    /// Only lines that match. Case is ignored unless it has a capital letter
    #[arg(long, value_name = "REGEX")]
    pub grep: Option<String>,
    /// Go on printing new lines
    #[arg(long, short = 'f')]
    pub follow: bool,
    /// By SSH, run journalctl through sudo
    #[arg(long)]
    pub sudo: bool,
    /// short or cat. For one unit on its present machines, any of journalctl's modes
    #[arg(long, value_name = "MODE", default_value = "short", conflicts_with = "json")]
    pub output: String,
    #[command(flatten)]
    pub target: Target,
    #[command(flatten)]
    pub format: Format,
}
