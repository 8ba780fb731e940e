//! The arguments of `operation` and `cancel`.

use std::time::Duration;

use clap::Args;
use fleet_model::parse_duration;

use super::common::{Format, Wait};

/// The arguments of `operation`.
#[derive(Args)]
pub(crate) struct Show {
    pub id: u64,
    /// Report until it ends, and exit as its command would have
    #[arg(long, short = 'f')]
    pub follow: bool,
    /// Stop following after this long
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, requires = "follow")]
    pub timeout: Option<Duration>,
    #[command(flatten)]
    pub format: Format,
}

/// The arguments of `cancel`.
#[derive(Args)]
pub(crate) struct Cancel {
    pub id: u64,
    #[command(flatten)]
    pub wait: Wait,
}
