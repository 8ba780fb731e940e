//! The arguments of `drain`, `move` and `rebalance`.

use std::num::NonZeroU32;
use std::time::Duration;

use clap::Args;
use fleet_model::parse_duration;

use super::common::{Format, Simulation, Wait};

/// What every command that begins an operation takes.
#[derive(Args, Default)]
pub(crate) struct MoveOptions {
    /// How many groups may be moving at once [default: 3]
    #[arg(long, value_name = "N", value_parser = parse_positive)]
    pub max_in_flight: Option<NonZeroU32>,
    /// How long a new copy has to get ready before its move is undone [default: 5m]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub ready_timeout: Option<Duration>,
    #[command(flatten)]
    pub wait: Wait,
    #[command(flatten)]
    pub format: Format,
    #[command(flatten)]
    pub simulation: Simulation,
}

/// The arguments of `drain`.
#[derive(Args)]
pub(crate) struct Drain {
    /// A hostname, an ID or the start of one
    #[arg(value_name = "MACHINE", required = true)]
    pub machines: Vec<String>,
    /// Stop what cannot move. It starts again when it has a place
    #[arg(long)]
    pub force: bool,
    #[command(flatten)]
    pub options: MoveOptions,
}

/// The arguments of `move`.
#[derive(Args)]
pub(crate) struct Move {
    /// Names of units; .service is implied
    #[arg(value_name = "UNIT", required = true)]
    pub units: Vec<String>,
    /// To this machine, or to the best with this metadata
    #[arg(long, value_name = "MACHINE|KEY=VALUE")]
    pub to: Option<String>,
    /// Not to these machines
    #[arg(long, value_name = "MACHINE", num_args = 1.., value_delimiter = ',')]
    pub exclude: Vec<String>,
    /// Also move stateful units. Their data stays behind, and they start without it
    #[arg(long)]
    pub leave_data: bool,
    #[command(flatten)]
    pub options: MoveOptions,
}

/// The arguments of `rebalance`.
#[derive(Args)]
pub(crate) struct Rebalance {
    /// Make no more than so many moves
    #[arg(long, value_name = "N")]
    pub max_moves: Option<u32>,
    /// Count an uneven use of CPU N times as much as that of any other resource
    #[arg(long, value_name = "N", value_parser = parse_positive)]
    pub cpu_weight: Option<NonZeroU32>,
    /// Also move fenced units, which are down while they move
    #[arg(long)]
    pub fenced: bool,
    #[command(flatten)]
    pub options: MoveOptions,
}

fn parse_positive(text: &str) -> Result<NonZeroU32, String> {
    text.parse().map_err(|_| format!("give a whole number from 1 to {}", u32::MAX))
}
