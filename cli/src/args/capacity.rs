//! The arguments of `capacity`, `check` and `headroom`.

use clap::Args;
use fleet_model::FailureDomain;

use super::common::{Format, Simulation};

/// The arguments of `capacity`.
#[derive(Args)]
pub(crate) struct Capacity {
    /// A unit file, or the name of a stored unit or template
    #[arg(value_name = "UNIT_FILE")]
    pub unit: String,
    #[command(flatten)]
    pub format: Format,
    #[command(flatten)]
    pub simulation: Simulation,
}

/// The arguments of `check`.
#[derive(Args)]
pub(crate) struct Check {
    /// Lose together the machines that share a value of this metadata key
    #[arg(long, value_name = "KEY", default_value = "machine")]
    pub by: FailureDomain,
    #[command(flatten)]
    pub format: Format,
    #[command(flatten)]
    pub simulation: Simulation,
}

/// The arguments of `headroom`.
#[derive(Args)]
pub(crate) struct Headroom {
    /// Any one machine, all that share a value of a metadata key, or none
    #[arg(value_name = "machine|KEY|off")]
    pub by: Option<String>,
    #[command(flatten)]
    pub format: Format,
    #[command(flatten)]
    pub simulation: Simulation,
}
