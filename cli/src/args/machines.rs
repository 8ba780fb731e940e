//! The arguments of `metadata`, `cordon`, `uncordon` and `remove-machine`.

use std::time::Duration;

use clap::{Args, Subcommand};
use fleet_model::parse_duration;

use super::common::{Format, Simulation};

/// The subcommands of `metadata`.
#[derive(Subcommand)]
pub(crate) enum MetadataCommand {
    /// Print a machine's metadata, or one key's value
    Get {
        machine: String,
        key: Option<String>,
        #[command(flatten)]
        format: Format,
    },
    /// Override keys. Units that stop matching leave the machine
    Set {
        machine: String,
        #[arg(value_name = "KEY=VALUE", required = true)]
        pairs: Vec<String>,
    },
    /// Remove keys, configured ones too. Units that stop matching leave the machine
    Unset {
        machine: String,
        #[arg(value_name = "KEY", required = true)]
        keys: Vec<String>,
    },
}

/// The arguments of `cordon` and `uncordon`.
#[derive(Args)]
pub(crate) struct Cordon {
    /// A hostname, an ID or the start of one
    #[arg(value_name = "MACHINE", required = true)]
    pub machines: Vec<String>,
    #[command(flatten)]
    pub format: Format,
    #[command(flatten)]
    pub simulation: Simulation,
}

/// The arguments of `remove-machine`.
#[derive(Args)]
pub(crate) struct RemoveMachine {
    /// A hostname, an ID or the start of one
    pub machine: String,
    /// Do not drain it. It goes on running its units, beside their replacements
    #[arg(long)]
    pub force: bool,
    /// Stop waiting for the drain after this long. It goes on, and the machine is not removed
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub timeout: Option<Duration>,
}
