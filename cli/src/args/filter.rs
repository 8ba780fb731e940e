//! The arguments that pick units, and the commands that only list what they pick.

use clap::{Args, ValueEnum};

use super::common::{Format, Listing};

/// Picks units by name, stack and machine.
#[derive(Args)]
pub(crate) struct UnitFilter {
    /// Names, templates such as api@ for their instances, or globs such as 'api*'
    #[arg(value_name = "UNIT")]
    pub units: Vec<String>,
    /// Only the units of this stack
    #[arg(long, value_name = "NAME")]
    pub stack: Option<String>,
}

/// The arguments of `list-units`.
#[derive(Args)]
pub(crate) struct ListUnits {
    #[command(flatten)]
    pub filter: UnitFilter,
    /// Only on this machine: a hostname, an ID or the start of one
    #[arg(long)]
    pub machine: Option<String>,
    /// Only those that have failed or are unhealthy
    #[arg(long)]
    pub failed: bool,
    #[command(flatten)]
    pub listing: Listing,
}

/// The arguments of `top`.
#[derive(Args)]
pub(crate) struct Top {
    #[command(flatten)]
    pub filter: UnitFilter,
    /// Only on this machine: a hostname, an ID or the start of one
    #[arg(long)]
    pub machine: Option<String>,
    /// What to put first
    #[arg(long, value_name = "KEY", default_value = "cpu")]
    pub sort: SortKey,
    /// Print one measurement, as is done when the output is no terminal
    #[arg(long)]
    pub once: bool,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum SortKey {
    Cpu,
    Memory,
    Name,
}
